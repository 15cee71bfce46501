"""One network for many series. It corrects a classical forecast, with residual blocks as in N-BEATS.

That forecast is like the Theta method's: a season, a smoothed level and half a trend. A small network for each step
then adds the effects of the known columns. Each target's rows are a sample of their own, under shared weights.
"""

from itertools import pairwise
from typing import NamedTuple

import keras
import numpy as np
import optuna
from keras import KerasTensor, layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "embeds": True,
    "family_for": "many-series",
    "cost": {"trials": 12, "most_epochs": 16, "epoch_seconds": 0.4},
    "portfolio": [
        {"reach": 1.0, "kind": "network", "width": 64, "blocks": 2, "dropout": 0.1, "effort": 1.0,
         "learning_rate": 0.004, "other_columns": "needed", "step_width": 64},
        {"reach": 1.0, "kind": "classical", "width": 64, "blocks": 1, "dropout": 0.1, "effort": 1.0,
         "learning_rate": 0.003, "other_columns": "all", "step_width": 32},
        {"reach": 0.6, "kind": "network", "width": 128, "blocks": 1, "dropout": 0.05, "effort": 1.0,
         "learning_rate": 0.006, "other_columns": "all", "step_width": 64},
        {"reach": 0.6, "kind": "network", "width": 64, "blocks": 2, "dropout": 0.3, "effort": 1.0,
         "learning_rate": 0.0015, "other_columns": "needed", "step_width": 48},
        {"reach": 0.8, "kind": "network", "width": 192, "blocks": 2, "dropout": 0.2, "effort": 1.0,
         "learning_rate": 0.002, "other_columns": "needed", "step_width": 96},
    ],
}  # fmt: skip
SMOOTHING = np.array([0.05, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0])
DAMPING = (0.8, 0.95, 1.0)
MOST_ROWS_SMOOTHED = 72


class Classical(NamedTuple):
    last: KerasTensor  # without its season. All but `season` and `features` are in spreads from this
    spread: KerasTensor
    changes: KerasTensor  # by step
    season: KerasTensor  # by step, as a share of the size
    levels: KerasTensor  # one for each smoothing
    slopes: KerasTensor
    features: KerasTensor


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if spec.forecast is None:
        raise nas_runner.UsageError("The space nbeats makes forecasts. Add --forecast N, or choose another space.")
    (steps, targets), (window, channels) = spec.forecast, spec.input_shape
    reach = max(min(window, max(4, 2 * (spec.season or 1))), round(window * trial.suggest_float("reach", 0.3, 1.0)))
    inputs = keras.Input(spec.input_shape)
    past = by_target(inputs[:, -reach:, :targets])
    past = past if reach > 1 else ops.concatenate([past, past], axis=1)
    # A flat start is padding. A season is a share of the level, unless a series goes below zero.
    is_real = ops.sign(ops.cumsum(ops.abs(past[:, 1:] - past[:, :-1]), axis=1))
    is_real = ops.pad(is_real, [(0, 0), (0, 1)], constant_values=1.0)
    is_signed = ops.sign(total(ops.relu(-past)))
    if spec.known and reach > 1 and (plain := plain_columns(inputs[:, -reach:], spec)) is not None:
        # Take the past's promotions and the like out of it.
        past *= by_target(ops.exp(-from_zero(targets)(layers.Dense(8, "relu")(plain))))
    parts = classical(past, is_real, is_signed, steps, None if spec.known else spec.season)
    if spec.known:  # its effects blur the season and the trend, so the network learns those from a plain level
        parts = parts._replace(last=ops.mean(past[:, -(spec.season or 1) :], 1, True), changes=parts.changes * 0)
    if is_classical(trial, spec):
        level = parts.last + parts.spread * parts.changes
        forecast = level + parts.season * size_of(level, is_signed)
        return compiled(inputs, forecast + from_zero(1)(parts.spread), spec, 1e-7)  # a trial needs a weight to train

    width, dropout = trial.suggest_int("width", 32, 256, log=True), trial.suggest_float("dropout", 0.0, 0.3)
    context = layers.Dense(width, "relu")(parts.features)
    for _ in range(trial.suggest_int("blocks", 1, 3)):
        context += from_zero(width)(layers.Dropout(dropout)(layers.Dense(width, "relu")(context)))
    context = layers.Dropout(dropout)(context)
    trends = np.cumsum(np.array(DAMPING)[:, None] ** np.arange(1, steps + 1), axis=1)
    slopes = ops.tile(parts.slopes, (1, len(DAMPING)))
    basis = np.vstack([trends.repeat(parts.slopes.shape[1], axis=0), np.ones((len(SMOOTHING), steps))])
    amounts = ops.concatenate([slopes, parts.levels], axis=1) * from_zero(len(basis))(context)
    changes = parts.changes + fixed(amounts, 0.3 * basis) + from_zero(steps)(context)
    level = parts.last + parts.spread * changes
    forecast = level + parts.season * (1 + 0.3 * from_zero(1)(context)) * size_of(level, is_signed)

    # With short series, a name or a date lets a network learn its rows by heart.
    takes_all = channels > targets and trial.suggest_categorical("other_columns", ["needed", "all"]) == "all"
    if spec.known or takes_all:
        rows = inputs[:, -steps:] if steps <= window else ops.repeat(inputs[:, -1:], steps, axis=1)
        known = range(targets if takes_all else channels - spec.known, channels)
        ahead = [plain_columns(rows, spec), *(embedded(rows, spec, at, dropout) for at in known if spec.levels[at] > 2)]
        ahead = [ops.repeat(own, targets, axis=0) if targets > 1 else own for own in ahead if own is not None]
        x = ops.concatenate([*ahead, ops.stack([forecast, *seasons_ago(past, spec)], axis=2)], axis=2)
        # Whatever is known may have a large effect. A name or a date has a small one on a steady series.
        scale = 1.0 if spec.known else ops.minimum(4 * parts.spread, 1.0)
        forecast = with_columns(forecast, scale, context, x, trial.suggest_int("step_width", 16, 128, log=True))
    rate = trial.suggest_float("learning_rate", 1e-3, 1e-2, log=True)
    decay_steps = spec.epochs * fit_options(trial, spec)["steps_per_epoch"]
    return compiled(inputs, forecast, spec, keras.optimizers.schedules.CosineDecay(rate, decay_steps))


def is_classical(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> bool:
    """In an ensemble, the uncorrected forecast tempers what the networks have learned of one period."""
    return not spec.known and trial.suggest_categorical("kind", ["network", "classical"]) == "classical"


def compiled(inputs: KerasTensor, forecast: KerasTensor, spec: nas_runner.Spec, rate: object) -> keras.Model:
    by_step = ops.swapaxes(ops.reshape(forecast, (-1, *spec.forecast[::-1])), 1, 2)
    model = keras.Model(inputs, layers.Flatten()(by_step))
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), spec.loss, metrics=spec.metrics)
    return model


def classical(
    past: KerasTensor, is_real: KerasTensor, is_signed: KerasTensor, steps: int, season: int | None
) -> Classical:
    count, ages, ahead = total(is_real), np.arange(past.shape[1])[::-1], np.arange(steps)
    has_season = season and 2 * season <= past.shape[1]
    indices = fixed(count, np.zeros((1, steps)))
    if has_season:
        past, indices = without_season(past, is_real, is_signed, season)
        indices = fixed(indices, np.eye(season)[:, (ahead + 1) % season])
    first = total(past * (is_real - ops.pad(is_real[:, :-1], [(0, 0), (1, 0)])))
    past = first + (past - first) * is_real
    last, spread = past[:, -1:], total(ops.abs(past[:, 1:] - past[:, :-1])) / count + 1e-4
    z = (past - last) / spread

    times = (ops.cumsum(is_real, axis=1) - (count + 1) / 2) * is_real
    slope, drift = total(times * z) / (total(times * times) + 1e-3), -z[:, :1] / count
    levels, fits = smoothed(z[:, -MOST_ROWS_SMOOTHED:], ops.minimum(count, float(MOST_ROWS_SMOOTHED)))
    level, trend = total(fits * levels), slope / 2 if has_season else 0.35 * (slope + drift)
    lags = (1 - (1 - SMOOTHING) ** 20) / SMOOTHING  # by which a smoothed level trails a trend
    changes = level + trend * fixed(fits, lags[:, None] + ahead)

    weights = (1 - np.array([[0.05], [0.15], [0.3]])) ** ages
    offsets = (np.average(np.tile(ages, (3, 1)), 1, weights)[:, None] - ages) * weights
    slopes = ops.concatenate([fixed(z, offsets.T / -(offsets @ ages)), slope, drift], axis=1)
    features = [4 * ops.tanh(z * is_real / 8), fits, ops.tanh(3 * slopes), ops.tanh(level)]
    features += [ops.log(count / len(ages)), ops.log(spread) / 2]
    return Classical(last, spread, changes, indices, levels, slopes, ops.concatenate(features, axis=1))


def without_season(past: KerasTensor, is_real: KerasTensor, is_signed: KerasTensor, season: int) -> tuple:
    """Give the adjusted rows and the seasonal indices. Those shrink to nothing where noise could explain them."""
    rows, count = np.arange(past.shape[1]), total(is_real)
    distances = np.abs(rows[:, None] - np.clip(rows, season / 2, rows[-1] - season / 2))
    moving = np.clip((season + 1) / 2 - distances, 0, 1)
    trend = fixed(past * is_real, moving) / (fixed(is_real, moving) + 1e-6)
    size = size_of(trend, is_signed)
    ratios, phases = (past - trend) / size, 1.0 * (-rows[::-1, None] % season == np.arange(season))
    weights = phases * 0.85 ** (rows[::-1, None] // season)
    indices = fixed(ratios * is_real, weights) / (fixed(is_real, weights) + 1e-6)
    indices -= ops.mean(indices, axis=1, keepdims=True)
    noise = total(ops.square(ratios - fixed(indices, phases.T)) * is_real) / ops.maximum(count - season, 1.0)
    indices *= ops.relu(1 - 1.3 * noise * season**2 / count / (total(ops.square(indices)) + 1e-6))
    return past - fixed(indices, phases.T) * size, indices


def smoothed(z: KerasTensor, count: KerasTensor) -> tuple[KerasTensor, KerasTensor]:
    """Give the latest level under each smoothing, and a weight for each by how well it has foretold the next row."""
    rows, rates = np.arange(z.shape[1]), SMOOTHING[:, None]
    ages = (rows - rows[:, None])[:, None]
    kernel = (ages >= 0) * rates * (1 - rates) ** np.maximum(ages, 0)
    kernel[0] = (1 - rates) ** rows
    levels = ops.reshape(fixed(z, kernel.reshape(len(rows), -1)), (-1, len(rates), len(rows)))
    errors = ops.sum(ops.square(ops.expand_dims(z[:, 1:], 1) - levels[:, :, :-1]), axis=2)
    return levels[:, :, -1], ops.softmax(-0.4 * count * ops.log(errors + 1e-3))


def seasons_ago(past: KerasTensor, spec: nas_runner.Spec) -> list[KerasTensor]:
    """Give for each step the rows at its place in the last two seasons."""
    season, rows = spec.season or 1, np.eye(past.shape[1])
    latest = len(rows) - 1 - (-np.arange(1, spec.forecast[0] + 1) % season)
    return [fixed(past, rows[:, (latest - back).clip(0)]) - 1 for back in (0, season)]


def size_of(level: KerasTensor, is_signed: KerasTensor) -> KerasTensor:
    return is_signed + (1 - is_signed) * (ops.abs(level) + 0.05)


def fixed(x: KerasTensor, kernel: np.ndarray) -> KerasTensor:
    layer = layers.Dense(kernel.shape[1], use_bias=False, kernel_initializer="zeros", trainable=False)
    y = layer(x)
    layer.set_weights([kernel])
    return y


def from_zero(units: int) -> layers.Dense:
    return layers.Dense(units, kernel_initializer="zeros")


def total(x: KerasTensor) -> KerasTensor:
    return ops.sum(x, axis=1, keepdims=True)


def by_target(x: KerasTensor) -> KerasTensor:
    return ops.reshape(ops.swapaxes(x, 1, 2), (-1, x.shape[1]))


def plain_columns(x: KerasTensor, spec: nas_runner.Spec) -> KerasTensor | None:
    """Give the channels that are neither a target nor a category's number. Slices are quicker than a gather."""
    cuts = [spec.forecast[1] - 1, *(place for place, count in enumerate(spec.levels) if count > 2), len(spec.levels)]
    runs = [x[:, :, first + 1 : end] for first, end in pairwise(cuts) if end > first + 1]
    return ops.concatenate(runs, axis=2) if len(runs) > 1 else next(iter(runs), None)


def embedded(x: KerasTensor, spec: nas_runner.Spec, place: int, dropout: float) -> KerasTensor:
    """It starts at zero, which is what a category that training never saw keeps."""
    return layers.SpatialDropout1D(dropout)(layers.Embedding(spec.levels[place], 8, "zeros")(x[:, :, place]))


def with_columns(forecast: KerasTensor, scale: object, context: KerasTensor, x: KerasTensor, width: int) -> KerasTensor:
    """Multiply each step by a factor and add to it, by what is known of that step."""
    hidden = layers.EinsumDense("bsc,cw->bsw", (x.shape[1], width), bias_axes="sw")(x)
    hidden = layers.Activation("silu")(hidden + ops.expand_dims(layers.Dense(width)(context), 1))
    effects = from_zero(2)(layers.Dense(width, "silu")(hidden))
    return forecast * ops.exp(scale * ops.clip(effects[:, :, 0], -5, 5)) + scale / 4 * effects[:, :, 1]


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    """The effects of known columns take many more steps to learn than a series' own shape."""
    if is_classical(trial, spec):
        return {"epochs": 1, "steps_per_epoch": 1, "validation_batch_size": 1024}
    steps, batch = (100, 64) if spec.known else (20, 256)
    batch = max(4, min(batch // spec.forecast[1], 8192 // spec.outputs, spec.rows // 20))
    steps = round(min(steps, 2 + spec.rows / batch) * trial.suggest_float("effort", 0.5, 2.0, log=True))
    return {"batch_size": batch, "steps_per_epoch": steps, "validation_batch_size": 1024}
