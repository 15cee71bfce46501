"""One network for many series: blocks after N-BEATS (Oreshkin et al., 2020), with smoothed trends and seasons.

The blocks say how much of each classical part a series needs. A small network for each step adds the known columns.
"""

import keras
import numpy as np
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "embeds": True,
    "family_for": "many-series",
    "cost": {"trials": 12, "most_epochs": 12, "epoch_seconds": 0.4},
    "portfolio": [
        {"reach": 1.0, "width": 128, "blocks": 2, "dropout": 0.1, "step_width": 64, "learning_rate": 0.003},
    ],
}
SMOOTHING = (0.05, 0.15, 0.3, 0.6)
DAMPING = (0.8, 0.95, 1.0)
BATCH, STEPS_AN_EPOCH = 256, 50


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if spec.forecast is None:
        raise nas_runner.UsageError("The space nbeats makes forecasts. Add --forecast N, or choose another space.")
    (steps, targets), (window, channels) = spec.forecast, spec.input_shape
    reach = max(min(window, 2 * (spec.season or 1)), round(window * trial.suggest_float("reach", 0.3, 1.0)))
    width = trial.suggest_int("width", 32, 256, log=True)
    dropout = trial.suggest_float("dropout", 0.0, 0.3)
    step_width = trial.suggest_int("step_width", 16, 128, log=True)

    inputs = keras.Input(spec.input_shape)
    past = ops.reshape(ops.swapaxes(inputs[:, -reach:, :targets], 1, 2), (-1, reach))  # a row for each target
    others = other_columns(inputs[:, -max(reach, steps) :], spec, dropout) if channels > targets else None
    if spec.known:  # take the past's promotions and the like out of it
        hidden = layers.Dense(16, "relu")(others[:, -reach:])
        effects = layers.Dense(targets, kernel_initializer="zeros")(hidden)
        past = past * ops.reshape(ops.swapaxes(ops.exp(-effects), 1, 2), (-1, reach))
    level, spread, features = describe(past, spec.season or 1)

    context = layers.Dense(width, "relu")(features)
    for _ in range(trial.suggest_int("blocks", 1, 3)):
        hidden = layers.Dropout(dropout)(layers.Dense(width, "relu")(context))
        context += layers.Dense(width, kernel_initializer="zeros")(hidden)
    context = layers.Dropout(dropout)(context)
    kernel, shares = classical_parts(reach, steps, spec.season or 1)
    smoothing = layers.EinsumDense("bw,wsk->bsk", kernel.shape[1:], trainable=False)
    parts = smoothing((past - level) / spread)
    smoothing.set_weights([kernel])
    shares = layers.Rescaling(0.3, shares.tolist())(layers.Dense(len(shares), kernel_initializer="zeros")(context))
    changes = ops.sum(parts * ops.expand_dims(shares, 1), axis=2)
    changes += layers.Dense(steps, kernel_initializer="zeros")(context)
    forecast = level + spread * changes

    if others is not None:
        ahead = others[:, -steps:] if steps <= window else ops.repeat(others[:, -1:], steps, axis=1)
        ahead = ops.repeat(ahead, targets, axis=0) if targets > 1 else ahead
        forecast = with_columns(forecast, spread, context, ops.concatenate([ahead, parts], axis=2), step_width)
    model = keras.Model(inputs, layers.Flatten()(ops.swapaxes(ops.reshape(forecast, (-1, targets, steps)), 1, 2)))
    rate = trial.suggest_float("learning_rate", 1e-3, 1e-2, log=True)
    rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * steps_per_epoch(spec))
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), spec.loss, metrics=spec.metrics)
    return model


def describe(past: keras.KerasTensor, season: int) -> tuple[keras.KerasTensor, ...]:
    """Give each row's latest level, its usual change, and the blocks' inputs. A flat start is padding."""
    moves = ops.abs(past - ops.concatenate([past[:, :1], past[:, :-1]], axis=1))
    has_begun = ops.sign(ops.cumsum(moves, axis=1))
    length = ops.sum(has_begun, axis=1, keepdims=True) + 1
    level = ops.mean(past[:, -season:], axis=1, keepdims=True)
    spread = ops.sum(moves, axis=1, keepdims=True) / length + 1e-4
    shape = (past - level) / spread * has_begun
    sizes = [ops.log(length / past.shape[1]), ops.log(spread) / 2, ops.tanh(level / spread / 10)]
    return level, spread, ops.concatenate([ops.tanh(shape / 8) * 4, *sizes], axis=1)


def classical_parts(reach: int, steps: int, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the weight of each row in each step of each part, and the share that each part starts with."""
    rows, ahead, ages = np.eye(reach), np.arange(1, steps + 1), np.arange(reach)[::-1]
    parts, shares, adjusted = [], [], rows
    if 1 < season <= reach // 2:
        near = np.abs(np.arange(reach)[:, None] - np.clip(np.arange(reach), season / 2, reach - 1 - season / 2))
        moving = np.clip((season + 1) / 2 - near, 0, 1)
        for memory in (0.3, 0.6, 0.9):
            weights = (-ages[:, None] % season == np.arange(season)) * memory ** (ages[:, None] // season)
            indices = (rows - moving / moving.sum(axis=0)) @ (weights / weights.sum(axis=0))
            indices -= indices.mean(axis=1, keepdims=True)
            parts, shares = [*parts, indices[:, ahead % season]], [*shares, 0.25]
        adjusted = rows - indices[:, -ages % season]
    for smoothing in (*SMOOTHING, 1.0):
        weights = (1 - smoothing) ** ages
        parts.append(np.outer(adjusted @ weights / weights.sum(), np.ones(steps)))
        shares.append(0.3 if smoothing >= 0.3 else 0.05)
    for smoothing in (0.02, *SMOOTHING[:3]) if reach > 1 else ():
        weights = (1 - smoothing) ** ages
        offsets = (ages @ weights / weights.sum() - ages) * weights
        slope = adjusted @ offsets / -(offsets @ ages)
        parts += [np.outer(slope, np.cumsum(damping**ahead)) for damping in DAMPING]
        shares += [0.1 * (smoothing < 0.1)] * len(DAMPING)
    return np.stack(parts, axis=-1), np.array(shares)


def other_columns(x: keras.KerasTensor, spec: nas_runner.Spec, dropout: float) -> keras.KerasTensor:
    """Give the channels beside the targets, with an embedding for each column of many categories."""
    levels = dict(list(enumerate(spec.levels))[spec.forecast[1] :])
    plain = [place for place, count in levels.items() if count <= 2]
    found = [ops.take(x, plain, axis=2)] if plain else []
    for place, count in levels.items():
        if count > 2:
            embedded = layers.Embedding(count, 8, "zeros")(x[:, :, place])
            found.append(layers.SpatialDropout1D(dropout)(embedded))
    return ops.concatenate(found, axis=2) if len(found) > 1 else found[0]


def with_columns(
    forecast: keras.KerasTensor, spread: keras.KerasTensor, context: keras.KerasTensor, x: keras.KerasTensor, width: int
) -> keras.KerasTensor:
    """Multiply each step by a factor and add to it, by what is known of that step."""
    hidden = layers.EinsumDense("bsc,cw->bsw", (x.shape[1], width), bias_axes="sw")(x)
    hidden = layers.Activation("silu")(hidden + ops.expand_dims(layers.Dense(width)(context), 1))
    effects = layers.Dense(2, kernel_initializer="zeros")(layers.Dense(width, "silu")(hidden))
    noise = ops.minimum(spread * 4, 1.0)  # a steady series gets small factors
    return forecast * ops.exp(noise * ops.clip(effects[:, :, 0], -5, 5)) + spread * effects[:, :, 1]


def steps_per_epoch(spec: nas_runner.Spec) -> int:
    return min(STEPS_AN_EPOCH, -(-spec.rows // batch_size(spec)))


def batch_size(spec: nas_runner.Spec) -> int:
    return max(4, min(BATCH // spec.forecast[1], 4096 // spec.outputs, spec.rows // STEPS_AN_EPOCH))


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"batch_size": batch_size(spec), "steps_per_epoch": steps_per_epoch(spec), "validation_batch_size": 2048}
