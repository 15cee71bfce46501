"""Run scripts that were written for Optuna or KerasTuner, unedited."""
