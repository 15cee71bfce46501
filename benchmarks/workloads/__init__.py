"""Fixed searches. Each module gives `CONFIGS` (one a trial), `EPOCHS`, `BATCH_SIZE`, `data()`, `model(config)`,
and `TUNED`: the options of `compile` that someone who has timed `fit` on it would choose.
One with `FOLDS` is scored by cross-validation, and its `data()` gives no validation split.
"""

import importlib
import os
import shutil
from pathlib import Path

NAMES = ("conv1d", "fcn", "lstm", "mlp", "conv2d", "frozen", "folds")


def chosen():
    return importlib.import_module(f"{__name__}.{os.environ['WORKLOAD']}")


def write_space(name, folder):
    """As a user would have it: `space.py`, with the model in a neighbour."""
    shutil.copy(Path(__file__).parents[1] / "tools" / "space.py", folder)
    shutil.copy(Path(__file__).with_name(f"{name}.py"), folder / "workload.py")
