"""What each `ssel` command does."""
