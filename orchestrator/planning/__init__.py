"""From settings and datasets to trials with an identity."""
