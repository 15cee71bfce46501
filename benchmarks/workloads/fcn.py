"""A small three-block FCN on GunPoint: three steps an epoch, and many epochs."""

from benchmarks.workloads import real_data

CONFIGS = [{"filters": filters} for filters in (8, 14, 10, 16, 12, 9, 15, 11)]
EPOCHS = 100
BATCH_SIZE = 16
TUNED = {"steps_per_execution": 3}


def data():
    return real_data.series("GunPoint")


def model(config, **options):
    import keras
    from keras import layers

    x = inputs = keras.Input((150, 1))
    for factor, kernel in ((1, 8), (2, 5), (1, 3)):
        x = layers.Conv1D(factor * config["filters"], kernel, padding="same")(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    network = keras.Model(inputs, layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(x)))
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return network
