"""Notice what goes wrong around a running search, and do something about it."""
