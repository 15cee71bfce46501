"""Defaults that several packages need."""

FORMAT = 3  # of all that is stored: see store/migrations.py
STORAGE = "sqlite:///studies/studies.db"
PROGRAM = "nas_runner.worker.main"  # the module that runs jobs
TRIALS = 20
EPOCHS = 30
PRUNER = "adaptive-halving"
AUTO = "auto"  # the space that stands for the bundled families that suit the data
FROM_SCRIPT = "script"  # as the sampler or the pruner of a study whose script brings its own
