"""A small dense network on scikit-learn's digits, scored by five folds."""

import numpy as np

CONFIGS = [{"units": units} for units in (32, 64, 24, 48, 16, 56, 28, 40)]
EPOCHS = 20
BATCH_SIZE = 32
FOLDS = 5
TUNED = {"steps_per_execution": 45}


def data():
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return (((x[order] / 16).astype(np.float32), y[order].astype(np.int32)),)


def model(config, **options):
    import keras
    from keras import layers

    x = inputs = keras.Input((64,))
    for _ in range(2):
        x = layers.Dropout(0.1)(layers.Dense(config["units"], "relu")(x))
    network = keras.Model(inputs, layers.Dense(10, "softmax")(x))
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return network
