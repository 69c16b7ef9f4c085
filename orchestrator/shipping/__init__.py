"""A trial's model as one file, and its use."""
