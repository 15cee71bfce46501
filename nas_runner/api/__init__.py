"""The commands, as functions. Each returns what its command prints with `--json`, or a DataFrame for a table."""
