"""A one-block Conv1D on random series, labelled by the sign of the first channel's mean."""

import numpy as np

CONFIGS = [{"filters": filters} for filters in (39, 48, 42, 14, 32, 44, 8, 58, 62, 29, 53, 23)]
EPOCHS = 20
BATCH_SIZE = 32
TUNED = {"steps_per_execution": 32}


def data():
    x = np.random.default_rng(0).standard_normal((2560, 64, 8), dtype=np.float32)
    y = (x[:, :, 0].mean(axis=1) > 0).astype(np.int32)
    return (x[:2048], y[:2048]), (x[2048:], y[2048:])


def model(config, **options):
    import keras
    from keras import layers

    inputs = keras.Input((64, 8))
    x = layers.Conv1D(config["filters"], 3)(layers.GaussianNoise(0.005)(inputs))
    x = layers.Dense(10)(layers.Flatten()(layers.ReLU()(x)))
    x = layers.Dropout(0.5)(layers.ReLU()(layers.BatchNormalization()(x)))
    network = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(x))
    network.compile(
        keras.optimizers.Adam(config.get("rate", 0.001)), "binary_crossentropy", metrics=["accuracy"], **options
    )
    return network
