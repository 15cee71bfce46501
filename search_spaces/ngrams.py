"""Bags of word and character n-grams, under a linear or a small dense head, after fastText (Joulin et al., 2017)."""

import keras
import numpy as np
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "embeds": True,
    "tokens": True,
    "family_for": "text",
    "cost": {"trials": 3, "most_epochs": 30, "row_seconds": 20e-6, "value_seconds": [[3e-7, None]]},
    "portfolio": [
        {"head": "linear", "words": 2, "characters": 5, "dropout": 0.0, "learning_rate": 0.025},
        {"head": "dense", "words": 2, "characters": 0, "dropout": 0.2, "learning_rate": 0.01},
    ],
}
MOST_EPOCHS, STEPS_WANTED = 30, 200
PRIME = 8191  # small enough for 32 bits to hold its product with any bucket


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if not spec.tokens or spec.sample is None:
        raise nas_runner.UsageError(
            "ngrams needs a column of text, and beside it only spaces with the trait tokens. Try --type COLUMN=text."
        )
    is_linear = trial.suggest_categorical("head", ["linear", "dense"]) == "linear"
    longest = {"words": trial.suggest_int("words", 1, 3), "characters": trial.suggest_int("characters", 0, 5)}
    dropout = trial.suggest_float("dropout", 0.0, 0.6, step=0.2)
    rate = trial.suggest_float("learning_rate", 0.005, 0.05, log=True)
    width = min(spec.outputs, 64) if is_linear else 16

    inputs, bags, sample = keras.Input(spec.input_shape), [], spec.sample(20_000)[0]
    for index, (unit, places, count) in enumerate(spec.tokens):
        most = longest[unit]
        sizes = range(1 if unit == "words" else max(1, most - 1), most + 1)
        if unit == "characters" and count > min(500, spec.tokens[index - 1][2]):
            sizes = range(1, 3)  # a script without spaces, such as Chinese, has its words in one or two characters
        if sizes:
            buckets = max(count, min(10 * spec.rows, 2**20 // max(width, 8)))
            hashes, present = ngrams(ops.cast(inputs[:, places], "int32"), sizes, buckets)
            weights = present * rarity(hashes, *ngrams(sample[:, places].astype("int32"), sizes, buckets), buckets)
            weights = layers.Dropout(dropout)(weights) * ops.rsqrt(ops.sum(weights**2, axis=1, keepdims=True) + 1)
            vectors = layers.Embedding(buckets, width, "zeros")(hashes)
            bags.append(10 * layers.Dot(1)([weights, vectors]))
    x = ops.concatenate(bags, axis=1) if not is_linear else sum(bags[1:], bags[0])
    others = other_columns(inputs, spec)
    if is_linear and width == spec.outputs:
        y = layers.Activation(spec.activation)(x + layers.Dense(width, kernel_initializer="zeros")(others))
    else:
        x = layers.Dense(64, "relu")(ops.concatenate([x, others], axis=1))
        y = layers.Dense(spec.outputs, spec.activation)(x)
    model = keras.Model(inputs, y)
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs(spec) * -(-spec.rows // batch_size(spec)))
    # With its usual epsilon, Adam would move an n-gram of one text as far as a common one.
    model.compile(keras.optimizers.Adam(schedule, epsilon=3e-3), spec.loss, metrics=spec.metrics)
    return model


def ngrams(numbers: keras.KerasTensor, sizes: range, buckets: int) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """Give each n-gram's bucket, and 0 or 1 for whether it is one. The padding in front marks a first word."""
    length, grams, hashed = numbers.shape[1], [], numbers
    padded = ops.pad(numbers, ((0, 0), (sizes[-1], 0)))
    for size in range(1, sizes[-1] + 1):
        if size in sizes:
            grams.append(hashed)
        hashed = ops.mod(hashed * PRIME + padded[:, sizes[-1] - size :][:, :length], buckets)
    return ops.concatenate(grams, axis=1), ops.tile(ops.cast(numbers > 0, "float32"), (1, len(grams)))


def rarity(hashes: keras.KerasTensor, known: np.ndarray, present: np.ndarray, buckets: int) -> keras.KerasTensor:
    """Weigh n-grams as TF-IDF does, by how seldom the training rows have them."""
    counts = np.bincount(np.ravel(known), np.ravel(present), buckets)
    table = layers.Embedding(buckets, 1, "zeros", trainable=False)
    weights = table(hashes)[:, :, 0]
    table.set_weights([(np.sign(counts) * (1 + np.log1p(len(known) / (1 + counts))))[:, None]])
    return weights


def other_columns(inputs: keras.KerasTensor, spec: nas_runner.Spec) -> keras.KerasTensor:
    levels = np.array(spec.levels)
    plain = ops.clip(ops.take(inputs, np.flatnonzero((levels == 0) | (levels == 2)).tolist(), axis=1), -5, 5)
    embedded = [
        layers.Embedding(int(levels[place]), 8)(inputs[:, place]) for place in np.flatnonzero(levels > 2).tolist()
    ]
    return ops.concatenate([plain, *embedded], axis=1)


def batch_size(spec: nas_runner.Spec) -> int:
    return min(128, max(8, spec.rows // 12))


def epochs(spec: nas_runner.Spec) -> int:
    """A bag is learned by heart in a few hundred steps."""
    if spec.epochs_are_fixed:
        return spec.epochs
    return min(spec.epochs, MOST_EPOCHS, max(3, round(STEPS_WANTED * batch_size(spec) / spec.rows)))


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"epochs": epochs(spec), "batch_size": batch_size(spec), "validation_batch_size": 512}
