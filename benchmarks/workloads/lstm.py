"""An LSTM on JapaneseVowels."""

from benchmarks.workloads import real_data

CONFIGS = [{"units": units} for units in (32, 48, 24, 40, 16, 56, 28, 36)]
EPOCHS = 60
BATCH_SIZE = 12
TUNED = {"steps_per_execution": 18}


def data():
    return real_data.series("JapaneseVowels")


def model(config, **options):
    import keras
    from keras import layers

    inputs = keras.Input((None, 12))
    network = keras.Model(inputs, layers.Dense(9, "softmax")(layers.LSTM(config["units"])(inputs)))
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return network
