"""Every use of a private Optuna name, table or attribute. `tests/test_private_names.py` fails if one moves."""
