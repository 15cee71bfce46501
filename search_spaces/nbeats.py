"""One network for many series: blocks after N-BEATS (Oreshkin et al., 2020), with smoothed trends and seasons.

The blocks say how much of each classical part a series needs. A small network for each step adds the known columns.
"""

from itertools import pairwise

import keras
import numpy as np
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "embeds": True,
    "family_for": "many-series",
    "cost": {"trials": 12, "most_epochs": 16, "epoch_seconds": 0.4},
    "portfolio": [
        {"reach": 0.6, "kind": "network", "width": 64, "blocks": 2, "dropout": 0.1, "effort": 1.0,
         "learning_rate": 0.004, "other_columns": "needed", "step_width": 64},
        {"reach": 0.6, "kind": "classical", "width": 64, "blocks": 1, "dropout": 0.1, "effort": 1.0,
         "learning_rate": 0.003, "other_columns": "all", "step_width": 32},
        {"reach": 0.4, "kind": "network", "width": 128, "blocks": 1, "dropout": 0.05, "effort": 1.0,
         "learning_rate": 0.006, "other_columns": "all", "step_width": 64},
        {"reach": 1.0, "kind": "network", "width": 64, "blocks": 2, "dropout": 0.3, "effort": 1.0,
         "learning_rate": 0.0015, "other_columns": "needed", "step_width": 48},
        {"reach": 0.8, "kind": "network", "width": 192, "blocks": 2, "dropout": 0.2, "effort": 1.0,
         "learning_rate": 0.002, "other_columns": "needed", "step_width": 96},
    ],
}  # fmt: skip
SMOOTHING = (0.05, 0.15, 0.3, 0.6)
DAMPING = (0.8, 0.95, 1.0)


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if spec.forecast is None:
        raise nas_runner.UsageError("The space nbeats makes forecasts. Add --forecast N, or choose another space.")
    (steps, targets), (window, channels) = spec.forecast, spec.input_shape
    reach = max(min(window, 2 * (spec.season or 1)), round(window * trial.suggest_float("reach", 0.3, 1.0)))
    if is_classical(trial, spec):
        return classical_model(spec, reach)
    width = trial.suggest_int("width", 32, 256, log=True)
    dropout = trial.suggest_float("dropout", 0.0, 0.3)
    # With short series, a name or a date lets a network learn its rows by heart.
    takes_all = channels > targets and trial.suggest_categorical("other_columns", ["needed", "all"]) == "all"

    inputs = keras.Input(spec.input_shape)
    past = by_target(inputs, spec, reach)
    if spec.known and (plain := plain_columns(inputs[:, -reach:], spec)) is not None:
        hidden = layers.Dense(8, "relu")(plain)  # takes the past's promotions and the like out of it
        effects = layers.Dense(targets, kernel_initializer="zeros")(hidden)
        past = past * ops.reshape(ops.swapaxes(ops.exp(-effects), 1, 2), (-1, reach))
    level, spread, length, has_begun = describe(past, spec.season or 1)
    sizes = [ops.log(length / reach), ops.log(spread) / 2, ops.tanh(level / spread / 10)]
    features = ops.concatenate([ops.tanh((past - level) / spread * has_begun / 8) * 4, *sizes], axis=1)

    context = layers.Dense(width, "relu")(features)
    for _ in range(trial.suggest_int("blocks", 1, 3)):
        hidden = layers.Dropout(dropout)(layers.Dense(width, "relu")(context))
        context += layers.Dense(width, kernel_initializer="zeros")(hidden)
    context = layers.Dropout(dropout)(context)
    parts, shares = smoothed((past - level) / spread, spec)
    shares = layers.Rescaling(0.3, shares.tolist())(layers.Dense(len(shares), kernel_initializer="zeros")(context))
    changes = ops.sum(parts * ops.expand_dims(shares, 1), axis=2)
    changes += layers.Dense(steps, kernel_initializer="zeros")(context)
    forecast = level + spread * changes

    if spec.known or takes_all:
        rows = inputs[:, -steps:] if steps <= window else ops.repeat(inputs[:, -1:], steps, axis=1)
        known = range(targets if takes_all else channels - spec.known, channels)
        ahead = [plain_columns(rows, spec), *(embedded(rows, spec, at, dropout) for at in known if spec.levels[at] > 2)]
        ahead = [ops.repeat(own, targets, axis=0) if targets > 1 else own for own in ahead if own is not None]
        step_width = trial.suggest_int("step_width", 16, 128, log=True)
        forecast = with_columns(forecast, spread, context, ops.concatenate([*ahead, parts], axis=2), step_width)
    model = keras.Model(inputs, by_step(forecast, spec))
    rate = trial.suggest_float("learning_rate", 1e-3, 1e-2, log=True)
    rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * fit_options(trial, spec)["steps_per_epoch"])
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), spec.loss, metrics=spec.metrics)
    return model


def is_classical(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> bool:
    """Alone it seldom wins. In an ensemble it tempers what the networks have learned of one period."""
    return not spec.known and trial.suggest_categorical("kind", ["network", "classical"]) == "classical"


def classical_model(spec: nas_runner.Spec, reach: int) -> keras.Model:
    """A fixed mix of the smoothed parts, in which the drift since a series' start stands for half of the trend."""
    inputs, ahead = keras.Input(spec.input_shape), np.arange(1, spec.forecast[0] + 1)
    past = by_target(inputs, spec, reach)
    level, _, length, _ = describe(past, spec.season or 1)
    parts, shares = smoothed(past - level, spec, trend=0.5, latest=0.3 if spec.season else 0.75)
    mix, drift = layers.Dense(1, use_bias=False), layers.Dense(len(ahead), use_bias=False)
    forecast = level + mix(parts)[:, :, 0] + drift((level - past[:, :1]) / (length + 1))
    mix.set_weights([shares[:, None]])
    drift.set_weights([(ahead + np.cumsum(0.9**ahead))[None] / 4])
    model = keras.Model(inputs, by_step(forecast, spec))
    model.compile(keras.optimizers.Adam(1e-5), spec.loss, metrics=spec.metrics)
    return model


def by_target(inputs: keras.KerasTensor, spec: nas_runner.Spec, reach: int) -> keras.KerasTensor:
    """Make each target's latest rows a sample of its own."""
    return ops.reshape(ops.swapaxes(inputs[:, -reach:, : spec.forecast[1]], 1, 2), (-1, reach))


def by_step(forecast: keras.KerasTensor, spec: nas_runner.Spec) -> keras.KerasTensor:
    return layers.Flatten()(ops.swapaxes(ops.reshape(forecast, (-1, *spec.forecast[::-1])), 1, 2))


def describe(past: keras.KerasTensor, season: int) -> tuple[keras.KerasTensor, ...]:
    """Give each row's latest level, its usual change, its length and where it has begun. A flat start is padding."""
    moves = ops.abs(past - ops.concatenate([past[:, :1], past[:, :-1]], axis=1))
    has_begun = ops.sign(ops.cumsum(moves, axis=1))
    length = ops.sum(has_begun, axis=1, keepdims=True) + 1
    level = ops.mean(past[:, -season:], axis=1, keepdims=True)
    spread = ops.sum(moves, axis=1, keepdims=True) / length + 1e-4
    return level, spread, length, has_begun


def smoothed(
    past: keras.KerasTensor, spec: nas_runner.Spec, trend: float = 1.0, latest: float = 0.3
) -> tuple[keras.KerasTensor, np.ndarray]:
    """Give each step of each classical part, and the share that each part starts with."""
    reach, steps, season = past.shape[1], spec.forecast[0], spec.season or 1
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
    shares += [*np.array([1, 1, 6, 6]) / 14 * (1 - latest), latest]
    for smoothing in (0.02, *SMOOTHING[:3]) if reach > 1 else ():
        weights = (1 - smoothing) ** ages
        offsets = (ages @ weights / weights.sum() - ages) * weights
        slope = adjusted @ offsets / -(offsets @ ages)
        parts += [np.outer(slope, np.cumsum(damping**ahead)) for damping in DAMPING]
        shares += [0.1 * trend * (smoothing < 0.1)] * len(DAMPING)
    layer = layers.EinsumDense("bw,wsk->bsk", (steps, len(parts)), trainable=False)
    found = layer(past)
    layer.set_weights([np.stack(parts, axis=-1)])
    return found, np.array(shares)


def plain_columns(x: keras.KerasTensor, spec: nas_runner.Spec) -> keras.KerasTensor | None:
    """Give the channels that are neither a target nor a category's number. Slices are quicker than a gather."""
    cuts = [spec.forecast[1] - 1, *(place for place, count in enumerate(spec.levels) if count > 2), len(spec.levels)]
    runs = [x[:, :, first + 1 : end] for first, end in pairwise(cuts) if end > first + 1]
    return ops.concatenate(runs, axis=2) if len(runs) > 1 else next(iter(runs), None)


def embedded(x: keras.KerasTensor, spec: nas_runner.Spec, place: int, dropout: float) -> keras.KerasTensor:
    """It starts at zero, which is what a category that training never saw keeps."""
    return layers.SpatialDropout1D(dropout)(layers.Embedding(spec.levels[place], 8, "zeros")(x[:, :, place]))


def with_columns(
    forecast: keras.KerasTensor, spread: keras.KerasTensor, context: keras.KerasTensor, x: keras.KerasTensor, width: int
) -> keras.KerasTensor:
    """Multiply each step by a factor and add to it, by what is known of that step."""
    hidden = layers.EinsumDense("bsc,cw->bsw", (x.shape[1], width), bias_axes="sw")(x)
    hidden = layers.Activation("silu")(hidden + ops.expand_dims(layers.Dense(width)(context), 1))
    effects = layers.Dense(2, kernel_initializer="zeros")(layers.Dense(width, "silu")(hidden))
    noise = ops.minimum(spread * 4, 1.0)  # a steady series gets small factors
    return forecast * ops.exp(noise * ops.clip(effects[:, :, 0], -5, 5)) + spread * effects[:, :, 1]


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    """The effects of known columns take many more steps to learn than a series' own shape."""
    if is_classical(trial, spec):
        return {"epochs": 1, "steps_per_epoch": 1, "validation_batch_size": 1024}
    steps, batch = (100, 64) if spec.known else (20, 256)
    batch = max(4, min(batch // spec.forecast[1], 8192 // spec.outputs, spec.rows // 20))
    steps = round(min(steps, 2 + spec.rows / batch) * trial.suggest_float("effort", 0.5, 2.0, log=True))
    return {"batch_size": batch, "steps_per_epoch": steps, "validation_batch_size": 1024}
