"""Fixed searches. Each module gives `CONFIGS` (one a trial), `EPOCHS`, `BATCH_SIZE`, `data()`, `model(config)`,
and `TUNED`: the options of `compile` that someone who has timed `fit` on it would choose.
"""

import importlib
import os

NAMES = ("conv1d", "fcn", "lstm", "mlp", "conv2d")


def chosen():
    return importlib.import_module(f"{__name__}.{os.environ['WORKLOAD']}")
