"""Defaults that several packages need."""

STORAGE = "sqlite:///studies/studies.db"
PROGRAM = "nas_runner.worker.main"  # the module that runs jobs
TRIALS = 20
EPOCHS = 30
