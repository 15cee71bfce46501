"""Every argument of the commands, declared once. Imports nothing heavy, so that `--help` is instant."""
