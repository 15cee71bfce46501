"""Networks that forecast from patches of a window: a mixer, attention as in PatchTST, dilated convolutions or a GRU.

Each window is normalised by its own level and spread, and each target is a sequence of its own under shared weights.
"""

import keras
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "family_for": "forecast",
    "cost": {"trials": 12, "most_epochs": 30, "epoch_seconds": 1.5},
    "portfolio": [
        {"body": "recurrent", "reach": 1.0, "patches": 20, "width": 48, "dropout": 0.1, "level": "last",
         "other_columns": False, "learning_rate": 0.004},
        {"body": "attention", "reach": 1.0, "patches": 20, "width": 16, "dropout": 0.3, "level": "last",
         "other_columns": False, "learning_rate": 0.002},
        {"body": "mixer", "reach": 0.7, "patches": 14, "width": 16, "dropout": 0.3, "level": "mean",
         "other_columns": True, "learning_rate": 0.002},
        {"body": "dilated", "reach": 0.7, "patches": 14, "width": 32, "dropout": 0.3, "level": "last",
         "other_columns": True, "learning_rate": 0.002},
    ],
}  # fmt: skip


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if spec.forecast is None:
        raise nas_runner.UsageError("The space forecaster makes forecasts. Add --forecast N, or choose another space.")
    (steps, targets), (window, channels) = spec.forecast, spec.input_shape
    body = trial.suggest_categorical("body", list(BODIES))
    reach = max(1, round(window * trial.suggest_float("reach", 0.2, 1.0, log=True)))
    patch = -(-reach // trial.suggest_int("patches", 12, 36))
    count = reach // patch
    width = trial.suggest_int("width", 16, 64, step=16)
    dropout = trial.suggest_float("dropout", 0.0, 0.6, step=0.1)

    inputs = keras.Input(spec.input_shape)
    past = ops.swapaxes(inputs[:, -count * patch :, :targets], 1, 2)
    from_last = trial.suggest_categorical("level", ["last", "mean"]) == "last"
    level = past[:, :, -1:] if from_last else ops.mean(past, axis=2, keepdims=True)
    spread = ops.std(past, axis=2, keepdims=True) + 0.01
    x = layers.Dense(width)(ops.reshape((past - level) / spread, (-1, count, patch)))
    if channels > targets and trial.suggest_categorical("other_columns", [False, True]):
        others = layers.Reshape((count, -1))(inputs[:, -count * patch :, targets:])
        x += ops.repeat(layers.Dense(width, kernel_initializer="zeros")(others), targets, axis=0)
    x = layers.Dropout(dropout)(layers.Flatten()(BODIES[body](x, dropout)))
    changes = ops.reshape(layers.Dense(steps, kernel_initializer="zeros")(x), (-1, targets, steps))
    model = keras.Model(inputs, layers.Flatten()(ops.swapaxes(changes * spread + level, 1, 2)))

    rate = trial.suggest_float("learning_rate", 3e-4, 1e-2, log=True)
    rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * steps_per_epoch(spec))
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), spec.loss, metrics=spec.metrics)
    return model


def mixer(x: keras.KerasTensor, dropout: float) -> keras.KerasTensor:
    across = layers.Dense(x.shape[1], "silu")(ops.swapaxes(x, 1, 2))
    return within_patches(x + ops.swapaxes(across, 1, 2), dropout)


def attention(x: keras.KerasTensor, dropout: float) -> keras.KerasTensor:
    # Its bias tells each patch where it lies.
    placed = layers.EinsumDense("bpw,wv->bpv", x.shape[1:], bias_axes="pv")(x)
    return within_patches(x + layers.MultiHeadAttention(2, x.shape[2] // 2)(placed, placed), dropout)


def dilated(x: keras.KerasTensor, dropout: float) -> keras.KerasTensor:
    for rate in (1, 3, 9):
        x += layers.Dropout(dropout)(
            layers.Conv1D(x.shape[2], 3, 1, "causal", dilation_rate=rate, activation="silu")(x)
        )
    return x


def recurrent(x: keras.KerasTensor, dropout: float) -> keras.KerasTensor:
    return layers.GRU(2 * x.shape[2])(layers.ReLU()(x))


def within_patches(x: keras.KerasTensor, dropout: float) -> keras.KerasTensor:
    return x + layers.Dense(x.shape[2])(layers.Dropout(dropout)(layers.Dense(2 * x.shape[2], "silu")(x)))


BODIES = {"mixer": mixer, "attention": attention, "dilated": dilated, "recurrent": recurrent}


def batch_size(spec: nas_runner.Spec) -> int:
    return min(64, max(2, 128 // spec.forecast[1]))


def steps_per_epoch(spec: nas_runner.Spec) -> int:
    return min(100, -(-spec.rows // batch_size(spec)))


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {
        "batch_size": batch_size(spec),
        "steps_per_epoch": steps_per_epoch(spec),
        "validation_batch_size": 4 * batch_size(spec),
        "callbacks": [keras.callbacks.EarlyStopping(patience=max(4, spec.epochs // 3))],
    }
