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
    "portfolio": [
        {"head": "linear", "words": 2, "characters": 0, "dropout": 0.2, "learning_rate": 0.03},
        {"head": "linear", "words": 2, "characters": 5, "dropout": 0.2, "learning_rate": 0.03},
        {"head": "dense", "words": 2, "characters": 4, "dropout": 0.4, "learning_rate": 0.01},
    ],
}
MOST_EPOCHS, STEPS_WANTED, BATCH_SIZE = 30, 300, 128
PRIME = 8191  # small enough for 32 bits to hold its product with any bucket


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if not spec.tokens:
        raise nas_runner.UsageError(
            "ngrams needs a column of text, and beside it only spaces with the trait tokens. Try --type COLUMN=text."
        )
    is_linear = trial.suggest_categorical("head", ["linear", "dense"]) == "linear"
    longest = {"words": trial.suggest_int("words", 1, 3), "characters": trial.suggest_int("characters", 0, 5)}
    dropout = trial.suggest_float("dropout", 0.0, 0.6, step=0.2)
    rate = trial.suggest_float("learning_rate", 0.005, 0.05, log=True)
    width = min(spec.outputs, 64) if is_linear else 16

    inputs, bags = keras.Input(spec.input_shape), []
    for unit, places, count in spec.tokens:
        has_few_words = unit == "characters" and count > 500  # as in Chinese, which has no spaces
        most = max(longest[unit], 2 * has_few_words)
        if most:
            sizes = range(1 if unit == "words" or has_few_words else max(1, most - 2), most + 1)
            buckets = int(np.clip(spec.rows * (places.stop - places.start) / 2, count, 2**20 // max(width, 8)))
            bags.append(bag(ops.cast(inputs[:, places], "int32"), sizes, max(buckets, count), width, dropout))
    x = ops.concatenate(bags, axis=1) if not is_linear else sum(bags[1:], bags[0])
    others = other_columns(inputs, spec)
    if is_linear and width == spec.outputs:
        y = layers.Activation(spec.activation)(x + layers.Dense(width, kernel_initializer="zeros")(others))
    else:
        x = layers.Dense(64, "relu")(ops.concatenate([x, others], axis=1))
        y = layers.Dense(spec.outputs, spec.activation)(x)
    model = keras.Model(inputs, y)
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs(spec) * -(-spec.rows // BATCH_SIZE))
    model.compile(keras.optimizers.Adam(schedule), spec.loss, metrics=spec.metrics)
    return model


def bag(numbers: keras.KerasTensor, sizes: range, buckets: int, width: int, dropout: float) -> keras.KerasTensor:
    """Sum a vector for each n-gram. Those at the start take in the padding, which marks a first word."""
    length, grams, hashed = numbers.shape[1], [], numbers
    padded = ops.pad(numbers, ((0, 0), (sizes[-1], 0)))
    for size in range(1, sizes[-1] + 1):
        if size in sizes:
            grams.append(hashed)
        hashed = ops.mod(hashed * PRIME + padded[:, sizes[-1] - size :][:, :length], buckets)
    present = ops.tile(ops.cast(numbers > 0, "float32"), (1, len(grams)))
    weights = layers.Dropout(dropout)(present) * ops.rsqrt(ops.sum(present, axis=1, keepdims=True) + 1)
    start = keras.initializers.RandomUniform(-0.01, 0.01)
    vectors = layers.Embedding(buckets, width, start)(ops.concatenate(grams, axis=1))
    return 3 * layers.Dot(1)([weights, vectors])


def other_columns(inputs: keras.KerasTensor, spec: nas_runner.Spec) -> keras.KerasTensor:
    levels = np.array(spec.levels)
    plain = ops.clip(ops.take(inputs, np.flatnonzero((levels == 0) | (levels == 2)).tolist(), axis=1), -5, 5)
    embedded = [
        layers.Embedding(int(levels[place]), 8)(inputs[:, place]) for place in np.flatnonzero(levels > 2).tolist()
    ]
    return ops.concatenate([plain, *embedded], axis=1)


def epochs(spec: nas_runner.Spec) -> int:
    """A bag is learned by heart in a few hundred steps."""
    return min(spec.epochs, MOST_EPOCHS, max(3, round(STEPS_WANTED * BATCH_SIZE / spec.rows)))


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"epochs": epochs(spec), "batch_size": BATCH_SIZE, "validation_batch_size": 512}
