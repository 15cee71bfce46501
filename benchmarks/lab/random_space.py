"""Models of several families and very different sizes, with the faults of `random_cases` that live in a process."""

import gc
import os
import threading
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import nas_runner
from benchmarks.lab.faults import spin
from benchmarks.lab.random_cases import FIRST_ON_ALL_CORES, drawn

CASE = drawn(int(os.environ["SEED"]))
# With several cores, a step takes less time than its threads do together.
clock = time.perf_counter if int(os.environ["SEED"]) >= FIRST_ON_ALL_CORES else time.process_time
ROWS, STALL_SECONDS = 640, 5
TRAINING_SECONDS = float(os.environ.get("TRAINING_SECONDS", "0.8"))
X = np.random.default_rng(0).standard_normal((ROWS, 32, 2), dtype=np.float32)
Y = (X[:, 0, 0] * X[:, 1, 1] > 0).astype(int)

ended = []  # the trials that this process has trained
stalled_until, stepped_at = [0.0], []


def is_aged():
    return len(ended) >= CASE.onset


def is_stalled():
    return time.time() < stalled_until[0]


def load_data():
    if CASE.kind != "input":
        return X, Y
    return nas_runner.Data(pipeline, (X[:64], Y[:64]))


def pipeline():
    def delay():
        time.sleep(0.03 * is_stalled())
        return np.float32(0)

    batches = tf.data.Dataset.from_tensor_slices((X, Y)).batch(32)
    return batches.map(lambda x, y: (x + tf.reshape(tf.numpy_function(delay, [], tf.float32), []), y))


def build(trial, spec):
    if trial.number >= CASE.onset:
        Path("fault-on").touch()
    width = trial.suggest_int("width", 8, 64, log=True)
    x = inputs = keras.Input(spec.input_shape)
    if CASE.family == "recurrent":
        x = layers.SimpleRNN(width)(layers.Reshape((8, 8))(x))
    elif CASE.family == "conv2d":
        x = layers.MaxPooling2D()(layers.Conv2D(width, 3, activation="relu")(layers.Reshape((8, 8, 1))(x)))
    elif CASE.family == "residual":
        x = layers.Dense(2 * width)(layers.Flatten()(x))
        x += layers.Dropout(0.1)(layers.Dense(2 * width, "gelu")(layers.BatchNormalization()(x)))
    elif CASE.family == "attention":
        x = layers.Dense(width)(layers.Reshape((16, 4))(x))
        x = layers.Attention()([x, x])
    elif CASE.family == "graphs":
        operations = {"none": None, "skip": layers.Identity(), "dense": layers.Dense(width, "relu")}
        x = nas_runner.cell(trial, "edge", layers.Dense(width)(x), operations, nodes=4)
    for _ in range(trial.suggest_int("depth", 1, 3) * (CASE.family in ("dense", "conv1d"))):
        if CASE.family == "dense":
            x = layers.Dense(4 * width, "relu")(layers.Flatten()(x))
        else:
            x = layers.Conv1D(width, trial.suggest_int("kernel", 3, 7, step=2), padding="same", activation="relu")(x)
    x = layers.Dense(1, "sigmoid")(layers.Flatten()(x))
    model = keras.Model(inputs, Dearer()(x) if CASE.kind == "dearer steps" else x)
    model.compile(keras.optimizers.SGD(trial.suggest_float("rate", 1e-3, 0.03, log=True)), spec.loss)
    return model


def fit_options(trial):
    callbacks = [Planter(trial.number)]
    if CASE.kind in ("a dearer callback", "callback", "garbage") or (CASE.kind is None and CASE.onset % 2):
        callbacks.append(EachBatch())  # which also makes the model train through `fit`
    return {"epochs": 1000, "batch_size": 32, "callbacks": callbacks}


class Dearer(layers.Layer):
    """Lengthens each step of an aged process by a share of its time, whatever the model."""

    def call(self, x, training=False):
        return x + tf.reshape(tf.numpy_function(lengthen, [], tf.float32), []) if training else x


def lengthen():
    if is_aged() and stepped_at:
        spin((CASE.size - 1) * (clock() - stepped_at[0]))
    stepped_at[:] = [clock()]
    return np.float32(0)


class EachBatch(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self._began = clock()

    def on_train_batch_end(self, batch, logs=None):
        if CASE.kind == "a dearer callback" and is_aged():
            spin((CASE.size - 1) * (clock() - self._began))
        elif CASE.kind == "callback" and is_stalled():
            time.sleep(0.02)
        elif CASE.kind == "garbage" and is_stalled():
            self.kept = [[number] for number in range(300_000)] if batch == 0 else getattr(self, "kept", [])
            gc.collect()
        self._began = clock()


class Planter(keras.callbacks.Callback):
    """Trains for about as long whatever the model, and starts a stall."""

    def __init__(self, trial):
        super().__init__()
        self._trial, self._began = trial, None
        self._stalls = CASE.size is None and CASE.kind is not None and trial == CASE.onset

    def on_epoch_begin(self, epoch, logs=None):
        stepped_at.clear()

    def on_epoch_end(self, epoch, logs=None):
        self._began = self._began or time.time()
        seconds = time.time() - self._began
        if self._stalls and seconds > 0.4 and not stalled_until[0]:
            stalled_until[0] = time.time() + STALL_SECONDS
            if CASE.kind == "thread":
                threading.Thread(target=hog).start()
        self.model.stop_training = seconds > TRAINING_SECONDS + self._stalls * STALL_SECONDS and epoch >= 3

    def on_train_end(self, logs=None):
        ended.append(self._trial)


def hog():
    while is_stalled():
        sum(range(200))
