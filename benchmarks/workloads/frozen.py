"""A head on a frozen MobileNetV2, for 1,000 images of 96 pixels.

The backbone's weights are random, the same in each trial, so that no download is needed. The work is that of real ones.
"""

import numpy as np

from benchmarks.workloads import real_data

CONFIGS = [{"units": units} for units in (64, 128, 32, 96, 48, 256, 16, 192, 80, 160, 24, 112)]
EPOCHS = 10
BATCH_SIZE = VALIDATION_BATCH_SIZE = 32  # larger batches of these images are slower
TUNED = {"steps_per_execution": 25}


def data():
    def enlarged(x, y):
        x = np.pad(x.repeat(3, axis=1).repeat(3, axis=2), ((0, 0), (6, 6), (6, 6)))
        return x[..., None].repeat(3, axis=3), y

    return tuple(enlarged(*split) for split in real_data.fashion_mnist(1000))


def model(config, **options):
    import keras
    from keras import layers

    backbone = keras.applications.MobileNetV2((96, 96, 3), include_top=False, weights=None)
    random = np.random.default_rng(0)
    for weight in backbone.weights:
        if weight.name == "kernel":  # scaled so that the signal keeps its size from layer to layer
            fan_in = 9 if "depthwise" in weight.path else np.prod(weight.shape[:-1])
            weight.assign(random.standard_normal(weight.shape, np.float32) * np.float32(np.sqrt(1.5 / fan_in)))
    backbone.trainable = False
    inputs = keras.Input((96, 96, 3))
    x = layers.Dense(config["units"], "relu")(layers.GlobalAveragePooling2D()(backbone(inputs, training=False)))
    network = keras.Model(inputs, layers.Dense(10, "softmax")(layers.Dropout(0.2)(x)))
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return network
