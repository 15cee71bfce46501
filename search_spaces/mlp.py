"""Dense networks, for tables or any input that can be flattened."""

import keras
import optuna
from keras import layers

import nas_runner

TRAITS = {"scale": "all"}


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

    rate = trial.suggest_float("learning_rate", 5e-4, 1e-2, log=True)
    if spec.rows:
        rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * -(-spec.rows // batch_size(spec)))
    model.compile(keras.optimizers.Adam(rate), spec.loss, metrics=spec.metrics)
    return model


def batch_size(spec: nas_runner.Spec) -> int:
    return 128 if spec.rows and spec.rows > 5000 else 32


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"batch_size": batch_size(spec), "validation_batch_size": 256}
