"""Searches whose time goes to their data. Each module is a space, and can also be run by plain Optuna."""
