"""A row's candidates, from the experiment's `search` and `sampling`."""
