"""Write `format-N-KIND.tar.gz` for each kind of study that `make_project.py` leaves out. Run it once a format.

    python tests/stored/make_kinds.py EMPTY_FOLDER

The studies store that folder's path and the host's name, so choose ones that may be published.
"""

import functools
import importlib
import json
import os
import sys
import tarfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import optuna

import nas_runner
from nas_runner.store.migrations import FORMAT_VERSION

COMMON = """\
import os
import signal
import time

import numpy as np

x = np.random.default_rng(0).normal(50, 9, (60, 3)).astype("float32")
y = (x[:, 0] > 50).astype(int)


def network(units, outputs=2, activation="softmax", loss="sparse_categorical_crossentropy"):
    import keras

    layers = [keras.Input((3,)), keras.layers.GaussianNoise(0.1), keras.layers.Dense(units, "tanh")]
    model = keras.Sequential([*layers, keras.layers.Dropout(0.3), keras.layers.Dense(outputs, activation)])
    model.compile(keras.optimizers.Adam(0.05), loss)
    return model


def interrupt(epoch, logs):
    if "RUNNER" in os.environ and epoch == 2:
        time.sleep(6)  # so that a checkpoint is due
    if "RUNNER" in os.environ and epoch == 3:
        os.kill(int(os.environ["RUNNER"]), signal.SIGINT)
        time.sleep(60)


def callbacks():
    import keras

    return [keras.callbacks.LambdaCallback(on_epoch_begin=interrupt), keras.callbacks.EarlyStopping(patience=9)]
"""
# A function of a module is pickled by its name, so the archive serves every version of Python.
PICKLED = """

def objective(data, spec, cached, errors, trial):
    model = network(trial.suggest_int("units", 2, 6), spec.outputs)
    history = model.fit(*data.train, validation_split=0.2, epochs=5, callbacks=callbacks())
    return history.history["val_loss"][-1]
"""
TUNER = """

import keras_tuner


def build_model(hp):
    return network(hp.Int("units", 2, 6))


tuner = keras_tuner.RandomSearch(build_model, "val_loss", max_trials=1, seed=0)
tuner.search(x / 50 - 1, y, validation_split=0.2, epochs=5, callbacks=callbacks())
"""
PIPELINE = """

import tensorflow as tf

import nas_runner


def train():
    return nas_runner.cached(tf.data.Dataset.from_tensor_slices((x[:48] / 50 - 1, y[:48])))


def validation():
    return tf.data.Dataset.from_tensor_slices((x[48:] / 50 - 1, y[48:]))


def load_data():
    return nas_runner.Data(train, validation)


def build(trial, spec):
    return network(trial.suggest_int("units", 2, 6))


def fit_options(trial):
    return {"callbacks": callbacks()}
"""
ENSEMBLE = """

# {remark}
def build(trial, spec):
    return network(trial.suggest_int("units", 2, 6), spec.outputs, spec.activation, spec.loss)


def fit_options(trial):
    return {{"callbacks": callbacks()}}
"""
OPTIONS = {"study": "s", "workers": 1, "seed": 0, "trials": 1}


def pickled():
    Path("mine.py").write_text(COMMON + PICKLED)
    sys.path.insert(0, str(Path.cwd()))
    mine = importlib.import_module("mine")
    spec = nas_runner.Spec((3,), "multiclass", 2, "softmax", "sparse_categorical_crossentropy", [], (0, 1))
    ours = (nas_runner.Data((mine.x / 50 - 1, mine.y)), spec, nas_runner.cached)
    objective = functools.partial(mine.objective, *ours, [nas_runner.UsageError, nas_runner.SearchError])
    nas_runner.optimize(optuna.create_study(study_name="s"), objective, n_trials=1, workers=1)


def tuner():
    Path("tune.py").write_text(COMMON + TUNER)
    nas_runner.search("tune.py:build_model", **OPTIONS)


def pipeline():
    Path("space.py").write_text(COMMON + PIPELINE)
    nas_runner.search("space.py", epochs=5, cache=True, **OPTIONS)


def ensemble(remark="A regression."):
    x = np.random.default_rng(0).normal(50, 9, (60, 3))
    np.savez("train.npz", x=x, y=100 * x[:, 0])
    Path("space.py").write_text(COMMON + ENSEMBLE.format(remark=remark))
    nas_runner.search("space.py", data="train.npz", epochs=5, folds=2, **OPTIONS)
    nas_runner.retrain("s", ensemble=3)


def unscaled():
    """Format 1 took this comment as a sign that the model scales for itself."""
    ensemble("To do: try Layer Normalization.")


def write_archive(start, archive):
    """One trial is finished, and a second is interrupted after its checkpoint."""
    np.save("new.npy", np.random.default_rng(1).normal(50, 9, (5, 3)).astype("float32"))
    start()
    nas_runner.export("s", "best.keras")
    os.environ["RUNNER"] = str(os.getpid())
    with suppress(KeyboardInterrupt):
        nas_runner.resume("s", trials=2)
    del os.environ["RUNNER"]
    predictions = nas_runner.predict("best.keras", "new.npy").to_dict("list")
    with tarfile.open(archive, "x:gz") as tar:
        tar.add(".", filter=lambda member: None if "__pycache__" in member.name else member)
        # What this version makes of it, for a later one to equal.
        nas_runner.resume("s")
        losses = nas_runner.timings("s").val_loss.tolist()
        Path("expected.json").write_text(json.dumps({"predictions": predictions, "val_loss": losses}, indent=1))
        tar.add("./expected.json")


def main():
    for start in (pickled, tuner, pipeline, ensemble, unscaled):
        archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}-{start.__name__}.tar.gz")
        (folder := Path(sys.argv[1], start.__name__)).mkdir()
        with chdir(folder):
            write_archive(start, archive)


if __name__ == "__main__":
    main()
