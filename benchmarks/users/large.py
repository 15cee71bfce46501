"""MEGABYTES of arrays, of which every page is touched in each epoch."""

import os

import keras
import numpy as np

SHAPE, BATCH_SIZE = (1250, 8), 256
ROWS = int(os.environ["MEGABYTES"]) * 10**6 // (4 * SHAPE[0] * SHAPE[1])


def load_data():
    x = np.empty((ROWS, *SHAPE), np.float32)
    x[:] = np.random.default_rng(0).standard_normal(SHAPE)
    return x, np.arange(ROWS) % 2


def build(trial):
    inputs = keras.Input(SHAPE)
    x = keras.layers.GlobalAveragePooling1D()(keras.layers.Conv1D(4, 3, strides=25, activation="relu")(inputs))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
    model.compile("adam", "binary_crossentropy")
    return model


def fit_options(trial):
    return {"batch_size": BATCH_SIZE}
