"""Small dense models, with the faults that live inside a trial's process."""

import os
import threading
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import nas_runner
from benchmarks.lab import cases
from benchmarks.lab.faults import spin

NAME, SEED = os.environ["CASE"], int(os.environ["SEED"])
CASE, ONSET = cases.CASES[NAME], cases.onset(NAME, SEED)
TRIALS = ONSET + CASE.trials_after_onset
FAULTS = set(CASE.inside.split())

left_behind = []  # one entry for each faulty trial that this process has ended
leaked = []


def load_data():
    x = np.random.default_rng(0).standard_normal((4000, 32), dtype=np.float32)
    return x, (x[:, 0] * x[:, 1] > 0).astype(int)


def build(trial, spec):
    if trial.number >= ONSET:
        Path("fault-on").touch()
    if "builds" in FAULTS:
        spin(0.2 * len(left_behind))
    units = {"equal": 48, "growing": round(32 * 20 ** (trial.number / TRIALS))}.get(CASE.models)
    x = inputs = keras.Input(spec.input_shape)
    for _ in range(2):
        x = keras.layers.Dense(units or trial.suggest_int("units", 24, 96), "relu")(x)
    if CASE.models == "graphs":
        operations = {"none": None, "skip": keras.layers.Identity(), "dense": keras.layers.Dense(48, "relu")}
        x = nas_runner.cell(trial, "edge", x, operations, nodes=5)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(Hooks()(x)))
    rate = trial.suggest_float("rate", 1e-4, 0.3, log=True)
    model.compile(keras.optimizers.SGD(rate), spec.loss)
    return model


def fit_options(trial):
    callbacks = [Planter(trial.number)]
    if "stalls" in FAULTS and trial.number in (ONSET, ONSET + 2):
        callbacks.append(Stalls())
    return {
        "batch_size": trial.suggest_categorical("batch", [16, 64, 256]) if CASE.models == "batches" else 32,
        "epochs": 120 if CASE.models == "long-last" and trial.number == TRIALS - 1 else 12,
        "callbacks": callbacks,
    }


class Hooks(keras.layers.Layer):
    """Applies a hook that each earlier model has registered, and none has removed."""

    def call(self, x):
        for _ in range(len(left_behind) * ("steps" in FAULTS)):
            wide = tf.tanh(tf.matmul(x, tf.fill([x.shape[-1], 256], 0.01)))
            x += 1e-6 * tf.reduce_mean(tf.matmul(wide, tf.fill([256, 256], 0.01)), axis=1, keepdims=True)
        return x


class Planter(keras.callbacks.Callback):
    def __init__(self, trial):
        super().__init__()
        self._trial = trial

    def on_epoch_begin(self, epoch, logs=None):
        self._began = time.perf_counter()

    def on_epoch_end(self, epoch, logs=None):
        extra = (CASE.size - 1) * (time.perf_counter() - self._began)
        if "waits" in FAULTS and self._trial >= ONSET:
            time.sleep(extra)  # as the CPU waits for a slow GPU
        if "epochs" in FAULTS and left_behind:
            spin(extra)
        if "retracing" in FAULTS and self._trial >= ONSET:
            for _ in range(2):
                tf.function(lambda x: self.model(x))(np.zeros((4, 32), np.float32))

    def on_train_end(self, logs=None):
        if self._trial >= ONSET - 1:
            left_behind.append(self._trial)
            if "leak" in FAULTS:
                leaked.append(np.ones(50_000_000, np.uint8))
            if "threads" in FAULTS:
                threading.Thread(target=poll_for_ever, daemon=True).start()


class Stalls(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self._epoch = epoch

    def on_train_batch_end(self, batch, logs=None):
        if self._epoch == 5 and 30 <= batch < 100:
            time.sleep(0.03)


def poll_for_ever():
    while True:
        spin(0.004)
        time.sleep(0.004)
