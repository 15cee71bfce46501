"""Networks for series that read at several scales at once, after InceptionTime and LITE (Ismail-Fawaz et al., 2023).

Beside its learned filters, the first layer has fixed ones that find rises, falls and peaks.
"""

import keras
import numpy as np
import optuna
from keras import layers

import nas_runner

TRAITS = {
    "scale": "all",
    "onednn": False,
    "family_for": "series",
    "cost": {
        "trials": 5,
        "most_epochs": 100,
        "row_seconds": 150e-6,
        "value_seconds": [[15e-7, 128], [4e-7, None]],
        "fewest_rows": 320,
    },
    "portfolio": [
        {"block": "inception", "depth": 2, "filters": 32, "kernel": 10, "steps": 128, "learning_rate": 0.01},
        {"block": "lite", "depth": 2, "filters": 32, "kernel": 14, "steps": 128, "learning_rate": 0.01},
    ],
}
MOMENTUM = 0.9  # with Keras's 0.99, BatchNorm needs hundreds of steps before validation scores mean anything
TAPS = 24  # of the fixed filters
SAME = {"padding": "same", "use_bias": False}


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    block = trial.suggest_categorical("block", ["inception", "lite"])
    filters = trial.suggest_int("filters", 24, 48, step=8)
    kernel = trial.suggest_int("kernel", 8, 20, step=2)

    inputs = keras.Input(spec.input_shape)
    x = inputs if len(spec.input_shape) == 2 else layers.Reshape((spec.input_shape[0], -1))(inputs)
    # A long series is shortened to about so many steps, so that a trial stays affordable.
    stride = -(-(x.shape[1] or 1) // trial.suggest_int("steps", 64, 256, step=64))
    learned = [layers.Conv1D(filters // 2, size * stride, stride, **SAME)(x) for size in (6, 12, 24)]
    x = activate(layers.Concatenate()([*learned, layers.AveragePooling1D(stride, padding="same")(shapes_in(x))]))
    for _ in range(trial.suggest_int("depth", 2, 3)):
        if (x.shape[1] or TAPS) >= TAPS:
            x = layers.AveragePooling1D(2, padding="same")(x)
        if block == "lite":
            x = activate(layers.SeparableConv1D(filters, kernel, **SAME)(x))
        else:
            narrow = layers.Conv1D(filters // 2, 1, **SAME)(x)
            sizes = (kernel // 4 + 1, kernel // 2, kernel)
            x = activate(layers.Concatenate()([layers.Conv1D(filters // 2, size, **SAME)(narrow) for size in sizes]))
    model = keras.Model(inputs, layers.Dense(spec.outputs, spec.activation)(layers.GlobalAveragePooling1D()(x)))

    rate = trial.suggest_float("learning_rate", 4e-3, 2e-2, log=True)
    if spec.rows:
        rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * steps_per_epoch(spec))
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05, beta_2=0.99), spec.loss, metrics=spec.metrics)
    return model


def shapes_in(x: keras.KerasTensor) -> keras.KerasTensor:
    """Apply the fixed filters to each channel, or to the first four."""
    rises = [np.resize([-1.0, 1.0], size) for size in (2, 4, 8, 16)]
    flanks = [np.linspace(0, 1, size + 1)[1:] ** 2 for size in (1, 2, 4)]
    peaks = [np.concatenate([height * np.r_[flank, flank[::-1]] for height in (-1, 2, -1)]) for flank in flanks]
    shapes = np.array([np.pad(own, (TAPS - len(own)) // 2) for own in (*rises, *(-own for own in rises), *peaks)])
    layer = layers.Conv1D(len(shapes) * min(4, x.shape[2]), TAPS, activation="relu", trainable=False, **SAME)
    found = layer(x)
    layer.set_weights([np.einsum("st,cd->tcds", shapes, np.eye(x.shape[2])[:, :4]).reshape(layer.kernel.shape)])
    return found


def activate(x: keras.KerasTensor) -> keras.KerasTensor:
    return layers.ReLU()(layers.BatchNormalization(momentum=MOMENTUM)(x))


def batch_size(spec: nas_runner.Spec) -> int:
    return min(16, spec.rows) if spec.rows and spec.rows < 2000 else 64


def steps_per_epoch(spec: nas_runner.Spec) -> int:
    """Make an epoch at least 20 steps, so that on a small set the work between epochs does not take over."""
    return max(20, spec.rows // batch_size(spec))


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    options = {"batch_size": batch_size(spec), "validation_batch_size": 256}
    if spec.rows:
        options["steps_per_epoch"] = steps_per_epoch(spec)
    if spec.rows and spec.rows < 1000:  # a few validation rows would pick an early epoch that suits them by chance
        options["validation_freq"] = list(range(spec.epochs * 3 // 4, spec.epochs + 1))
    return options
