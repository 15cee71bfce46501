"""The public functions. Each returns what its command prints with `--json`, or a DataFrame for a table.

They import their work only when they are called, so that `--help` and a trial's process do not pay for it.
"""
