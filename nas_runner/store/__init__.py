"""Tables beside Optuna's, a study's files, and DataFrames out."""
