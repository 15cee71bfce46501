"""Linear forecasts from a window that is centred on its own level, after NLinear and DLinear (Zeng et al., 2023).

All targets share one map. It starts as the least-squares solution, and training only adjusts it.
"""

import keras
import numpy as np
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "family_for": "forecast",
    "cost": {"trials": 12, "most_epochs": 30, "epoch_seconds": 1.5},
    "portfolio": [
        {"reach": 1.0, "level": "last", "split_trend": False, "penalty": 0.1, "learning_rate": 3e-4},
        {"reach": 0.25, "level": "last", "split_trend": False, "penalty": 1000, "learning_rate": 1e-6},
        {"reach": 0.7, "level": "mean", "split_trend": True, "penalty": 0.01, "learning_rate": 3e-4},
    ],
}
MOST_VALUES = 2e7  # that the least squares are fitted on


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if spec.forecast is None:
        raise nas_runner.UsageError("The space linear makes forecasts. Add --forecast N, or choose another space.")
    (steps, targets), (window, channels) = spec.forecast, spec.input_shape
    reach = max(1, round(window * trial.suggest_float("reach", 0.1, 1.0, log=True)))

    inputs = keras.Input(spec.input_shape)
    past = inputs[:, -reach:, :targets]
    from_last = trial.suggest_categorical("level", ["last", "mean"]) == "last"
    level = past[:, -1:] if from_last else ops.mean(past, axis=1, keepdims=True)
    x = past - level
    if trial.suggest_categorical("split_trend", [False, True]):
        trend = layers.AveragePooling1D(min(25, reach), strides=1, padding="same")(x)
        x = ops.concatenate([trend, x - trend], axis=1)
    features = ops.swapaxes(x, 1, 2)
    head = layers.Dense(steps, use_bias=False)
    outputs = layers.Flatten()(ops.swapaxes(head(features), 1, 2) + level)
    if channels > targets:  # the calendar and the other columns, as they are in the last row
        outputs += layers.Dense(spec.outputs, use_bias=False, kernel_initializer="zeros")(inputs[:, -1, targets:])

    windows, y = spec.sample(max(100, int(MOST_VALUES / window / channels)))
    known, levels = map(ops.convert_to_numpy, keras.Model(inputs, [features, level])(windows))
    changes = (y.reshape(-1, steps, targets) - levels).swapaxes(1, 2)
    # Under a large penalty the forecast is the level itself, which is the best one for a random walk.
    penalty = trial.suggest_float("penalty", 1e-4, 1000, log=True)
    head.set_weights([least_squares(known.reshape(-1, known.shape[-1]), changes.reshape(-1, steps), penalty)])

    rate = trial.suggest_float("learning_rate", 1e-6, 1e-3, log=True)
    rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * steps_per_epoch(spec))
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.Adam(rate), spec.loss, metrics=spec.metrics)
    return model


def least_squares(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    products = (x.T @ x).astype(float)
    return np.linalg.solve(products + (penalty * products.diagonal().mean() + 1e-6) * np.eye(len(products)), x.T @ y)


def batch_size(spec: nas_runner.Spec) -> int:
    return min(64, max(4, 256 // spec.forecast[1]))


def steps_per_epoch(spec: nas_runner.Spec) -> int:
    return min(50, -(-spec.rows // batch_size(spec)))


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {
        "batch_size": batch_size(spec),
        "steps_per_epoch": steps_per_epoch(spec),
        "validation_batch_size": 4 * batch_size(spec),
        "callbacks": [keras.callbacks.EarlyStopping(patience=4)],
    }
