"""The run folder, and what follows from its records alone."""
