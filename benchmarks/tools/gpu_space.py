"""The space of `make gpu-check`. Each trial notes where it ran. The variable CHECK says what else it does."""

import os
import time
from pathlib import Path

import keras
import numpy as np

import nas_runner

CHECK = os.environ.get("CHECK")
held = []


def arrays():
    x = np.random.default_rng(0).standard_normal((4096, 64, 4), dtype=np.float32)
    return x, (x[:, :, 0].mean(axis=1) > 0).astype(int)


def slow_batches():
    x, y = arrays()
    for start in range(0, len(x), 64):
        time.sleep(0.02)
        yield x[start : start + 64], y[start : start + 64]


def load_data():
    return nas_runner.Data(slow_batches, arrays()) if CHECK == "starved" else arrays()


def build(trial, spec):
    if CHECK == "plain":  # each trial holds a gigabyte, but the second wants a terabyte
        held.append(keras.ops.ones((2**20, 2**18 if trial.number == 1 else 2**8)))
        keras.ops.convert_to_numpy(held[-1][0, 0])
    inputs = keras.Input(spec.input_shape)
    x = keras.layers.GlobalAveragePooling1D()(keras.layers.Conv1D(32, 5, activation="relu")(inputs))
    model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(x))
    model.compile(keras.optimizers.SGD(0.1), spec.loss)
    trial.set_user_attr("device", str(model.weights[0].value.device))
    trial.set_user_attr("sees", os.environ.get("CUDA_VISIBLE_DEVICES"))
    trial.set_user_attr("process", [os.getpid(), os.getppid()])
    return model


class EachBatch(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        """A callback that wants each batch makes the runner train through `fit`."""


class BesideAnother(keras.callbacks.Callback):
    """Trains for some seconds alone, then asks for another program on the card, and trains on beside that."""

    def on_train_begin(self, logs=None):
        self.began, self.shared_since = time.monotonic(), None

    def on_epoch_end(self, epoch, logs=None):
        now = time.monotonic()
        if now - self.began > 8:
            Path("start").touch()
        if Path("started").exists():
            self.shared_since = self.shared_since or now
            self.model.stop_training = now - self.shared_since > 12


def fit_options(trial):
    callbacks = {"fit": [EachBatch()], "shared": [BesideAnother()]}.get(CHECK, [])
    return {"batch_size": 256 if CHECK == "shared" else 64, "callbacks": callbacks}
