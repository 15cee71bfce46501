"""Convolutional networks for sequences: from one block with a dense head to deep residual ones."""

import keras
import optuna
from keras import layers

import nas_runner

# With Keras's 0.99, BatchNorm needs hundreds of steps before validation scores mean anything.
MOMENTUM = 0.9


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    blocks = trial.suggest_int("blocks", 1, 4)
    filters = trial.suggest_int("filters", 8, 64, log=True)
    kernel = trial.suggest_int("kernel", 3, 9, step=2)
    residual = trial.suggest_categorical("residual", [False, True])
    pool = trial.suggest_categorical("pool", [False, True])
    head = trial.suggest_categorical("head", ["average", "dense"])
    dropout = trial.suggest_float("dropout", 0.0, 0.5)

    inputs = keras.Input(spec.input_shape)
    x = inputs if len(spec.input_shape) == 2 else layers.Reshape((spec.input_shape[0], -1))(inputs)
    x = layers.GaussianNoise(0.005)(x)
    for index in range(blocks):
        x = block(x, filters, kernel, normalise=blocks > 1, residual=residual and index > 0)
        if pool and x.shape[1] >= 2 * kernel:
            x = layers.MaxPooling1D()(x)

    if head == "average":
        x = layers.GlobalAveragePooling1D()(x)
    else:
        x = layers.Dense(10)(layers.Flatten()(x))
        x = layers.ReLU()(layers.BatchNormalization(momentum=MOMENTUM)(x))
    x = layers.Dropout(dropout)(x)

    model = keras.Model(inputs, layers.Dense(spec.outputs, activation=spec.activation)(x))
    optimizer = keras.optimizers.Adam(trial.suggest_float("learning_rate", 3e-4, 1e-2, log=True))
    model.compile(optimizer, spec.loss, metrics=spec.metrics)
    return model


def block(x: keras.KerasTensor, filters: int, kernel: int, *, normalise: bool, residual: bool) -> keras.KerasTensor:
    y = layers.Conv1D(filters, kernel, padding="same", use_bias=not normalise)(x)
    if normalise:
        y = layers.BatchNormalization(momentum=MOMENTUM)(y)
    return layers.ReLU()(layers.Add()([x, y]) if residual else y)


def fit_options(trial: optuna.trial.BaseTrial) -> dict[str, object]:
    return {"batch_size": trial.suggest_categorical("batch_size", [16, 32, 64])}
