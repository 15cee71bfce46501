"""Gradient-boosted oblivious trees for tables, after CatBoost (Prokhorenkova et al., 2018).

Such a tree asks the same question at each node of a level, so it is a few comparisons and one lookup. NumPy grows the
trees, and stock layers hold them. They find sharp thresholds and the few columns that matter, which networks blur.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import keras
import numpy as np
import optuna
from keras import layers, ops
from scipy import special

import nas_runner

TRAITS = {
    "scale": "all",
    "embeds": True,
    "tokens": True,  # which it leaves to the families for text, and takes only the flags of common words
    "family_for": "table",
    "cost": {
        "trials": 4,
        "most_epochs": 200,
        "epoch_seconds": 8e-3,
        "row_seconds": 25e-6,
        "value_seconds": [[5e-7, None]],
    },
    "portfolio": [
        {"depth": 5, "learning_rate": 0.09, "penalty": 2.0, "noise": 2.0, "column_percent": 60},
        {"depth": 3, "learning_rate": 0.1, "penalty": 3.0, "noise": 1.0, "column_percent": 80},
        {"depth": 7, "learning_rate": 0.05, "penalty": 2.0, "noise": 5.0, "column_percent": 40},
    ],
}
TREES_AN_EPOCH, MOST_TREES, MOST_LEAF_VALUES = 50, 1200, 400_000
MOST_ROWS, MOST_BINS = 200_000, 128
MOST_COLUMNS, MOST_CELLS = 40, 120_000  # from which one tree's questions are chosen
SKETCH = 3  # more outputs than these are mixed at random into so many (Iosipoi and Vakhrushev, 2022)


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    depth = trial.suggest_int("depth", 3, 8)
    trees = TREES_AN_EPOCH * max(1, min(MOST_TREES, MOST_LEAF_VALUES // (spec.outputs << depth)) // TREES_AN_EPOCH)

    def table(name: str, rows: int, width: int) -> keras.Layer:
        return layers.Embedding(rows, width, embeddings_initializer="zeros", trainable=False, name=name)

    inputs = keras.Input(spec.input_shape)
    x = layers.Flatten()(inputs)
    categories, starts = categories_of(spec)
    if categories:
        codes = layers.Rescaling(1.0, starts[:-1])(ops.take(x, categories, axis=1))
        means = table("category_means", starts[-1], min(SKETCH, spec.outputs))(codes)
        x = ops.concatenate([x, layers.Flatten()(means)], axis=1)
    # The questions are weights, since they are not known yet. All the rows of a batch share them.
    zero = ops.zeros_like(x[:1, 0])
    columns, thresholds = (table(name, 1, depth * trees)(zero)[0] for name in ("columns", "thresholds"))
    asked = ops.take(ops.transpose(x), ops.cast(columns, "int32"), axis=0)
    answers = ops.cast(asked > ops.expand_dims(thresholds, 1), "float32")  # with the batch last, which is quicker
    leaves = sum(answers[level * trees : (level + 1) * trees, :] * 2.0**level for level in range(depth))
    leaves = layers.Rescaling(1.0, [tree << depth for tree in range(trees)])(ops.transpose(leaves))
    total = ops.sum(table("leaves", trees << depth, spec.outputs)(leaves), axis=1)
    model = keras.Model(inputs, layers.Activation(spec.activation)(total))
    model.compile("sgd", spec.loss, metrics=spec.metrics)
    return model


def categories_of(spec: nas_runner.Spec) -> tuple[list[int], list[int]]:
    """Give the inputs that are numbers of categories, and where each one's begin in a table of them all."""
    places = [place for place, count in enumerate(spec.levels or ()) if count > 2]
    return places, np.cumsum([0, *(spec.levels[place] for place in places)]).tolist()


@dataclass
class Booster:
    spec: nas_runner.Spec
    rate: float
    penalty: float  # shrinks the leaves that have few rows
    noise: float  # in the choice of each question
    columns: float  # the share of them that one tree sees
    seed: int

    def __call__(self, model: keras.Model, x: np.ndarray, y: np.ndarray, weights: np.ndarray, first: int) -> Iterator:
        """Add trees to the model, and pause after each epoch's. It has those of the epochs before `first` already."""
        random = np.random.default_rng(self.seed)
        rows = np.sort(random.permutation(len(x))[:MOST_ROWS])
        x, y, weights = x[rows].reshape(len(rows), -1), y[rows].reshape(len(rows), -1), weights[rows, None]
        y = y if y.shape[1] == self.spec.outputs else np.eye(self.spec.outputs)[y[:, 0].astype(int)]
        x = self.with_category_means(model, x, y, weights, random)
        is_token = np.array([count == 1 for count in self.spec.levels or ()], bool)
        x[:, np.flatnonzero(is_token)] = 0
        bins = Bins(x)
        tables = [model.get_layer(name) for name in ("columns", "thresholds", "leaves")]
        columns, thresholds, leaves = (layer.get_weights()[0].copy() for layer in tables)
        trees = tables[2].output.shape[1]
        depth = columns.size // trees
        asks, above, values = (
            columns.reshape(depth, -1),
            thresholds.reshape(depth, -1),
            leaves.reshape(trees, 1 << depth, -1),
        )
        usual = self.usual(y, weights)
        scores = np.tile(usual, (len(x), 1))
        for tree in range(trees):
            is_new = tree >= first * TREES_AN_EPOCH
            if is_new:
                errors, curvature = (weights * each for each in self.errors(y, scores))
                random = np.random.default_rng([self.seed, tree])
                asks[:, tree], above[:, tree] = self.questions(bins, errors, weights[:, 0], depth, random)
            leaf = sum((bins.values[int(asks[n, tree])] > above[n, tree]) << n for n in range(depth))
            if is_new:
                pull, stiffness = (sums(leaf, each, 1 << depth) for each in (errors, curvature))
                values[tree] = self.rate * pull / (stiffness + self.penalty) + (0 if tree else usual)
            scores = (scores if tree else 0.0) + values[tree][leaf].astype(float)
            if is_new and (tree + 1) % TREES_AN_EPOCH == 0:
                for layer, own in zip(tables, (columns, thresholds, leaves), strict=True):
                    layer.set_weights([own])
                yield

    def usual(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Give the score that is best with no question asked."""
        mean = (weights * y).sum(axis=0) / weights.sum()
        if self.spec.task == "regression":
            return mean
        return (special.logit if self.spec.task == "binary" else np.log)(np.clip(mean, 1e-6, 1 - 1e-6))

    def errors(self, y: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the loss's slope, with its sign turned, and its curvature."""
        if self.spec.task == "regression":
            return y - scores, np.ones_like(scores)
        chances = special.expit(scores) if self.spec.task == "binary" else special.softmax(scores, axis=1)
        return y - chances, chances * (1 - chances)

    def with_category_means(
        self, model: keras.Model, x: np.ndarray, y: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Add each category's mean target. A row's own target must not count in it, so other folds' rows give it."""
        categories, starts = categories_of(self.spec)
        if not categories:
            return x
        y, fold, count = sketch(y, random), random.integers(5, size=len(x)), starts[-1]
        codes = x[:, categories].astype(int) + starts[:-1]
        rows = np.repeat(np.hstack([weights * y, weights]), len(categories), axis=0)
        by_fold = sums((fold[:, None] * count + codes).ravel(), rows, 5 * count).reshape(5, count, -1)
        totals = by_fold.sum(axis=0) + 5 * np.append((weights * y).sum(axis=0) / weights.sum(), 1)
        model.get_layer("category_means").set_weights([totals[:, :-1] / totals[:, -1:]])
        others = (totals - by_fold)[fold[:, None], codes]
        return np.hstack([x, (others[..., :-1] / others[..., -1:]).reshape(len(x), -1)], dtype=np.float32)

    def questions(
        self, bins: "Bins", errors: np.ndarray, weights: np.ndarray, depth: int, random: np.random.Generator
    ) -> tuple[list[int], list[float]]:
        """Choose each level's column and threshold: those that explain most of the errors, in some of the rows."""
        chosen = random.permutation(bins.varying)[: int(np.clip(self.columns * len(bins.varying), 4, MOST_COLUMNS))]
        if not len(chosen):
            return [0] * depth, [0.0] * depth
        rows = np.flatnonzero(random.random(len(errors)) < min(0.7, MOST_CELLS / (len(chosen) * len(errors))))
        errors, sizes = sketch(errors[rows], random), bins.sizes[chosen]
        ends, owners = np.cumsum(sizes), np.repeat(np.arange(len(chosen)), sizes)
        # The bins of all the columns lie in one row for each leaf, so that one count serves them all.
        cells = bins.numbers[chosen][:, rows] + (ends - sizes)[:, None]
        amounts = np.tile(np.vstack([weights[rows], errors.T]), len(chosen))
        noise = self.noise * (errors**2).sum() / max(weights[rows].sum(), 1e-9)
        columns, thresholds = [], []
        for level in range(depth):
            counts = np.array([np.bincount(cells.ravel(), each, ends[-1] << level) for each in amounts])
            running = counts.reshape(len(amounts), -1, ends[-1]).cumsum(axis=2)
            whole = running[..., -1:] / len(chosen)
            below = running - owners * whole
            gain = sum(
                ((side[1:] ** 2).sum(axis=0) / (side[0] + self.penalty)).sum(axis=0) for side in (below, whole - below)
            )
            gain += noise * random.normal(size=len(gain))
            gain[ends - 1] = -np.inf  # no threshold lies above a column's last bin
            best = gain.argmax()
            column, place = chosen[owners[best]], best - (ends - sizes)[owners[best]]
            cells += (bins.numbers[column, rows] > place) * (ends[-1] << level)
            columns.append(column)
            thresholds.append(bins.thresholds[column][place])
        return columns, thresholds


class Bins:
    """Each column's possible thresholds, and which bin between them each row is in."""

    def __init__(self, x: np.ndarray) -> None:
        self.values = np.ascontiguousarray(x.T, dtype=np.float32)
        self.thresholds = [thresholds_in(own, int(np.clip(len(x) ** 0.5, 32, MOST_BINS))) for own in self.values]
        self.numbers = np.array([*map(np.searchsorted, self.thresholds, self.values)], np.uint8)
        self.sizes = np.array([len(own) + 1 for own in self.thresholds])
        self.varying = np.flatnonzero(self.sizes > 1)


def thresholds_in(column: np.ndarray, most: int) -> np.ndarray:
    """Space half of them by rows and half by distinct values, so that a column of mostly zeros keeps its detail."""
    values = np.unique(column)
    places = np.arange(len(values) - 1)
    if len(values) > most:
        shares = np.linspace(0, 1, most + 1)[1:-1]
        by_rows = np.searchsorted(values, np.quantile(column, shares[::2], method="lower"))
        places = np.intersect1d(places, [*by_rows, *(shares[1::2] * len(values)).astype(int)])
    # Not halfway, where a new value may lie exactly, and rounding would then decide its side.
    return values[places] + np.float32(0.4937) * (values[places + 1] - values[places])


def sketch(y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return y if y.shape[1] <= SKETCH else y @ random.normal(size=(y.shape[1], SKETCH))


def sums(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.array([np.bincount(groups, column, count) for column in values.T]).T


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    booster = Booster(
        spec,
        rate=trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
        penalty=trial.suggest_float("penalty", 0.3, 10, log=True),
        noise=trial.suggest_float("noise", 0.3, 10, log=True),
        columns=trial.suggest_int("column_percent", 20, 100, step=10) / 100,
        seed=np.random.randint(2**31),
    )
    return {"learner": booster, "batch_size": 64, "callbacks": [keras.callbacks.EarlyStopping(patience=3)]}
