"""Defaults and choices that both the command line and the API need. Imports nothing, so `--help` is instant."""

STORAGE = "sqlite:///studies/studies.db"
PROGRAM = "nas_runner.worker.main"
TRIALS = 20
EPOCHS = 30
SAMPLERS = ("tpe", "random", "qmc", "brute-force")
PRUNERS = ("median", "successive-halving", "hyperband", "none")
