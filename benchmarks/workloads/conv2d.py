"""Two convolution blocks on 6,400 images of Fashion-MNIST, where arithmetic is nearly all the time."""

from benchmarks.workloads import real_data

CONFIGS = [{"filters": filters} for filters in (16, 20, 18, 14)]
EPOCHS = 9
BATCH_SIZE = 64
TUNED = {"steps_per_execution": 20}


def data():
    return real_data.fashion_mnist(7680)


def model(config, **options):
    import keras
    from keras import layers

    inputs = keras.Input((28, 28))
    x = layers.Reshape((28, 28, 1))(inputs)
    for factor in (1, 2):
        x = layers.MaxPooling2D()(layers.Conv2D(factor * config["filters"], 3, padding="same", activation="relu")(x))
    network = keras.Model(inputs, layers.Dense(10, "softmax")(layers.Flatten()(x)))
    network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return network
