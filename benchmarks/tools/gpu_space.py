"""The space of `make gpu-check`. Each trial notes where it ran, and holds a gigabyte there."""

import os

import keras
import numpy as np
import tensorflow as tf

held = []


def load_data():
    x = np.random.default_rng(0).standard_normal((8192, 64, 4), dtype=np.float32)
    return x, (x[:, :, 0].mean(axis=1) > 0).astype(int)


def build(trial, spec):
    is_too_large = os.environ.get("TOO_LARGE") == str(trial.number)
    held.append(tf.random.uniform([2**43 if is_too_large else 2**28]))
    trial.set_user_attr("device", held[-1].device)
    trial.set_user_attr("sees", os.environ.get("CUDA_VISIBLE_DEVICES"))
    trial.set_user_attr("process", [os.getpid(), os.getppid()])
    inputs = keras.Input(spec.input_shape)
    x = keras.layers.GlobalAveragePooling1D()(keras.layers.Conv1D(32, 5, activation="relu")(inputs))
    model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(x))
    model.compile(keras.optimizers.SGD(0.1), spec.loss)
    return model


class EachBatch(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        """A callback that wants each batch makes the runner train through `fit`."""


def fit_options(trial):
    return {"batch_size": 64, "callbacks": [EachBatch()] if os.environ.get("THROUGH_FIT") else []}
