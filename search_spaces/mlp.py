"""Dense networks, for tables or any input that can be flattened."""

import keras
import optuna
from keras import layers

import nas_runner


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    depth = trial.suggest_int("depth", 1, 4)
    units = trial.suggest_int("units", 16, 256, log=True)
    activation = trial.suggest_categorical("activation", ["relu", "gelu", "tanh"])
    normalise = trial.suggest_categorical("batch_norm", [False, True])
    dropout = trial.suggest_float("dropout", 0.0, 0.5)

    inputs = keras.Input(spec.input_shape)
    x = layers.Flatten()(inputs)
    for _ in range(depth):
        x = layers.Dense(units, use_bias=not normalise)(x)
        if normalise:
            x = layers.BatchNormalization(momentum=0.9)(x)
        x = layers.Dropout(dropout)(layers.Activation(activation)(x))

    model = keras.Model(inputs, layers.Dense(spec.outputs, activation=spec.activation)(x))
    optimizer = keras.optimizers.Adam(trial.suggest_float("learning_rate", 3e-4, 1e-2, log=True))
    model.compile(optimizer, spec.loss, metrics=spec.metrics)
    return model


def fit_options(trial: optuna.trial.BaseTrial) -> dict[str, object]:
    return {"batch_size": trial.suggest_categorical("batch_size", [32, 64, 128])}
