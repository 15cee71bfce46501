"""Read a search space's file without importing it."""
