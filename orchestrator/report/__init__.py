"""A run's records as a page, tables and figures."""
