"""A space as a user writes it who does not know the right ranges: the rate spans four decades."""

import keras
from keras import layers

TRAITS = {"scale": "all"}


def build(trial, spec):
    inputs = x = keras.Input(spec.input_shape)
    depth, width = trial.suggest_int("depth", 1, 3), trial.suggest_int("width", 8, 64, log=True)
    activation = trial.suggest_categorical("activation", ["relu", "tanh", "elu"])
    axes = min(2, len(spec.input_shape) - 1)
    for _ in range(depth):
        if axes:
            convolution, pooling = [(layers.Conv1D, layers.MaxPool1D), (layers.Conv2D, layers.MaxPool2D)][axes - 1]
            x = pooling(2)(convolution(width, 3, padding="same", activation=activation)(x))
        else:
            x = layers.Dense(8 * width, activation)(x)
    x = layers.Dropout(trial.suggest_float("dropout", 0.0, 0.6))(layers.Flatten()(x))
    model = keras.Model(inputs, layers.Dense(spec.outputs, spec.activation)(x))
    rate = trial.suggest_float("learning_rate", 1e-5, 1e-1, log=True)
    optimizer = keras.optimizers.get(trial.suggest_categorical("optimizer", ["adam", "rmsprop", "sgd"]))
    optimizer.learning_rate = rate
    model.compile(optimizer, spec.loss, metrics=spec.metrics)
    return model


def fit_options(trial, spec):
    return {"batch_size": trial.suggest_categorical("batch_size", [32, 64, 128, 256])}
