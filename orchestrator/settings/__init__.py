"""Experiment files and overrides, as written."""
