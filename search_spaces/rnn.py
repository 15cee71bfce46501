"""Recurrent networks for sequences."""

import keras
import optuna
from keras import layers

import nas_runner

TRAITS = {"scale": "all", "onednn": False, "family_for": "windows"}
# Recurrent layers are slow on long sequences and forget their start, so a convolution shortens them first.
MOST_STEPS = 64


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    cell = {"lstm": layers.LSTM, "gru": layers.GRU}[trial.suggest_categorical("cell", ["lstm", "gru"])]
    depth = trial.suggest_int("depth", 1, 2)
    units = trial.suggest_int("units", 16, 96, log=True)
    both_ways = trial.suggest_categorical("bidirectional", [False, True])
    average = trial.suggest_categorical("head", ["last", "average"]) == "average"
    dropout = trial.suggest_float("dropout", 0.0, 0.5)

    inputs = keras.Input(spec.input_shape)
    x = inputs if len(spec.input_shape) == 2 else layers.Reshape((spec.input_shape[0], -1))(inputs)
    if (stride := -(-(x.shape[1] or 1) // MOST_STEPS)) > 1:
        x = layers.Conv1D(units, 2 * stride, strides=stride, activation="relu")(x)
    for index in range(depth):
        layer = cell(units, return_sequences=average or index < depth - 1)
        x = layers.Bidirectional(layer)(x) if both_ways else layer(x)
    x = layers.Dropout(dropout)(layers.GlobalAveragePooling1D()(x) if average else x)

    model = keras.Model(inputs, layers.Dense(spec.outputs, activation=spec.activation)(x))

    rate = trial.suggest_float("learning_rate", 2e-3, 2e-2, log=True)
    if spec.rows:
        rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * -(-spec.rows // batch_size(spec)))
    model.compile(keras.optimizers.Adam(rate, global_clipnorm=1.0), spec.loss, metrics=spec.metrics)
    return model


def batch_size(spec: nas_runner.Spec) -> int:
    return 16 if spec.rows and spec.rows < 500 else 64


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"batch_size": batch_size(spec), "validation_batch_size": 256}
