"""The 784-100-100-10 network on Fashion-MNIST."""

from benchmarks.workloads import real_data

CONFIGS = [{"rate_in_millionths": rate} for rate in (1000, 300, 2000, 500, 3000, 700, 1500, 200)]
EPOCHS = 9
BATCH_SIZE = 200
TUNED = {"steps_per_execution": 50}


def data():
    return real_data.fashion_mnist(60_000)


def model(config, **options):
    import keras
    from keras import layers

    inputs = keras.Input((28, 28))
    x = layers.Dense(100, "relu")(layers.Dense(100, "relu")(layers.Flatten()(inputs)))
    network = keras.Model(inputs, layers.Dense(10, "softmax")(x))
    network.compile(
        keras.optimizers.Adam(config["rate_in_millionths"] / 1e6),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        **options,
    )
    return network
