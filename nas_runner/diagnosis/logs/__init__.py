"""Read the times in a user's log, for `diagnose --log`."""
