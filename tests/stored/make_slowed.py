"""Write `format-N-slowed.tar.gz`: a study that slowed down, with its warnings and reruns. Run it once a format.

    python tests/stored/make_slowed.py EMPTY_FOLDER

The study stores that folder's path and the host's name, so choose ones that may be published.
"""

import json
import os
import sys
import tarfile
from pathlib import Path

import numpy as np

import nas_runner
from nas_runner.store.migrations import FORMAT_VERSION

SPACE = """\
import time

import keras

trained = []


class SlowerWithAge(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        time.sleep(0.12 if len(trained) >= 4 else 0.05)

    def on_train_end(self, logs=None):
        trained.append(True)


def build(trial, spec):
    inputs = keras.Input(spec.input_shape)
    hidden = keras.layers.Dense(trial.suggest_int("units", 2, 40))(inputs)
    model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(hidden))
    model.compile("sgd", spec.loss)
    return model


def fit_options(trial):
    return {"batch_size": 16, "callbacks": [SlowerWithAge()]}
"""


def main():
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}-slowed.tar.gz")
    os.chdir(sys.argv[1])
    Path("space.py").write_text(SPACE)
    np.savez("data.npz", x=np.random.default_rng(0).random((80, 3)), y=np.arange(80) % 2)
    options = {"trials": 7, "epochs": 4, "workers": 1, "pruner": "none", "isolation": "clear-session", "seed": 0}
    health = nas_runner.search("space.py", study="s", data="data.npz", **options)["health"]
    Path("expected.json").write_text(json.dumps({name: health[name] for name in ("reruns", "warnings")}, indent=1))
    with tarfile.open(archive, "x:gz") as tar:
        tar.add(".", filter=lambda member: None if "__pycache__" in member.name else member)


if __name__ == "__main__":
    main()
