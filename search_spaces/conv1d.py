"""Convolutional networks for sequences: plain, residual, inception-style or separable blocks."""

import math

import keras
import optuna
from keras import layers

import nas_runner

TRAITS = {"scale": "all", "onednn": False, "family_for": "windows"}
MOMENTUM = 0.9  # with Keras's 0.99, BatchNorm needs hundreds of steps before validation scores mean anything
MOST_STEPS = 200  # a longer series is shortened by a strided convolution, so that a trial stays affordable


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    kind = trial.suggest_categorical("block", ["fcn", "residual", "inception", "separable"])
    depth = trial.suggest_int("depth", 2, 4)
    kernel = trial.suggest_int("kernel", 3, 9, step=2)
    dilation = trial.suggest_categorical("dilation", [1, 2])

    inputs = keras.Input(spec.input_shape)
    x = inputs if len(spec.input_shape) == 2 else layers.Reshape((spec.input_shape[0], -1))(inputs)
    length = x.shape[1] or MOST_STEPS
    filters = trial.suggest_int("filters", 16, 96 if length <= 50 else 48, log=True)
    if length > MOST_STEPS:
        stride = 2 ** math.ceil(math.log2(length / MOST_STEPS))
        x = activate(layers.Conv1D(filters, 2 * stride, strides=stride, use_bias=False)(x))
    for index in range(depth):
        x = block(x, kind, filters, kernel, min(dilation**index, max(1, length // kernel // 2)))
    pooled = layers.GlobalAveragePooling1D()(x)
    head = trial.suggest_categorical("head", ["average", "average+max", "positions"])
    if head == "average+max":
        pooled = layers.Concatenate()([pooled, layers.GlobalMaxPooling1D()(x)])
    elif head == "positions" and x.shape[1]:  # where in the series a pattern lies may matter, as its end does in a log
        pooled = layers.Flatten()(layers.AveragePooling1D(math.ceil(x.shape[1] / 8), padding="same")(x))
    pooled = layers.Dropout(trial.suggest_float("dropout", 0.0, 0.4))(pooled)
    model = keras.Model(inputs, layers.Dense(spec.outputs, activation=spec.activation)(pooled))

    rate = trial.suggest_float("learning_rate", 1e-3, 1e-2, log=True)
    steps = spec.epochs * math.ceil((spec.rows or 0) / batch_size(spec))
    warm_up = steps // 5 if trial.suggest_categorical("schedule", ["cosine", "one-cycle"]) == "one-cycle" else 0
    if steps:
        start, peak = (rate / 10, rate) if warm_up else (rate, None)
        rate = keras.optimizers.schedules.CosineDecay(start, steps - warm_up, warmup_target=peak, warmup_steps=warm_up)
    model.compile(keras.optimizers.Adam(rate), spec.loss, metrics=spec.metrics)
    return model


def block(x: keras.KerasTensor, kind: str, filters: int, kernel: int, dilation: int) -> keras.KerasTensor:
    options = {"padding": "same", "use_bias": False, "dilation_rate": dilation}
    if kind == "inception":
        narrow = layers.Conv1D(filters // 3, 1, use_bias=False)(x) if x.shape[2] > filters // 3 else x
        y = layers.Concatenate()([layers.Conv1D(filters // 3, size * kernel, **options)(narrow) for size in (1, 2, 4)])
    elif kind == "separable" and x.shape[2] >= filters:
        y = layers.SeparableConv1D(filters, 2 * kernel + 1, **options)(x)
    else:
        y = layers.Conv1D(filters, kernel, **options)(x)
    y = activate(y)
    return layers.Add()([x, y]) if kind != "fcn" and x.shape == y.shape else y


def activate(x: keras.KerasTensor) -> keras.KerasTensor:
    return layers.ReLU()(layers.BatchNormalization(momentum=MOMENTUM)(x))


def batch_size(spec: nas_runner.Spec) -> int:
    return 16 if (spec.rows or math.inf) < 500 else 64


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"batch_size": batch_size(spec), "validation_batch_size": 256}
