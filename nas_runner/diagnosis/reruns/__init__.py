"""Run a trial's steps again, to tell what was slow: by itself during a search, or for `diagnose --replay`."""
