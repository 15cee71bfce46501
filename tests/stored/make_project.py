"""Write `format-N.tar.gz`: a project as this version leaves it. Run it once for each new format, and never again.

    python tests/stored/make_project.py EMPTY_FOLDER

The study stores that folder's path and the host's name, so choose ones that may be published.
"""

import json
import os
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import nas_runner
from nas_runner.store.migrations import FORMAT_VERSION

SPACE = """\
import os
import signal
import time

import keras


def build(trial, spec):
    units = trial.suggest_int("units", 2, 9)
    if trial.number == 1:
        raise ValueError("a trial that fails")
    inputs = keras.Input(spec.input_shape)
    x = keras.layers.Dropout(0.1)(keras.layers.Dense(units, "tanh")(inputs))
    model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(x))
    model.compile(keras.optimizers.Adam(0.1), spec.loss, metrics=spec.metrics)
    return model


def interrupt(epoch, logs):
    if "RUNNER" in os.environ and epoch == 2:
        time.sleep(6)  # so that a checkpoint is due
    if "RUNNER" in os.environ and epoch == 3:
        os.kill(int(os.environ["RUNNER"]), signal.SIGINT)
        time.sleep(60)


def fit_options(trial):
    return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)]}
"""


def write_table(name, seed, rows):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": random.normal(50, 9, rows).round(1), "town": random.choice(["Bonn", "Graz"], rows)})
    frame.assign(label=np.where(frame["size"] > 50, "large", "small")).to_csv(name, index=False)


def search_and_retrain(measure):
    Path("space.py").write_text(SPACE)
    write_table("train.csv", 0, 80)
    write_table("test.csv", 1, 12)
    options = {"data": "train.csv", "test_data": "test.csv", "metric": ["val_loss", measure], "workers": 1}
    nas_runner.search("space.py", study="s", trials=4, epochs=5, seed=0, **options)
    return nas_runner.retrain("s", top=2, seeds=1, ensemble=2)


def main():
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}.tar.gz")
    os.chdir(sys.argv[1])
    search_and_retrain("parameters")
    nas_runner.export("s", "best.keras")
    os.environ["RUNNER"] = str(os.getpid())
    with suppress(KeyboardInterrupt):
        nas_runner.resume("s", trials=6)
    expected = {
        "show": nas_runner.show("s"),
        "timings": nas_runner.timings("s")[["trial", "epoch", "seconds", "val_loss"]].to_dict("list"),
        "predictions": nas_runner.predict("best.keras", "test.csv").to_dict("list"),
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(archive, "x:gz") as tar:
        tar.add(".")


if __name__ == "__main__":
    main()
