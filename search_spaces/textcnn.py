"""Convolutions over learned embeddings of a text's words, pooled by their highest response, after Kim (2014)."""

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
        {"width": 48, "filters": 128, "kernel": 5, "opening": True, "dropout": 0.3, "steps": 500,
         "learning_rate": 0.02},
        {"width": 48, "filters": 96, "kernel": 5, "opening": False, "dropout": 0.5, "steps": 900,
         "learning_rate": 0.02},
    ],
}  # fmt: skip
MOST_EPOCHS = 30


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if not spec.tokens:
        raise nas_runner.UsageError(
            "textcnn needs a column of text, and beside it only spaces with the trait tokens. Try --type COLUMN=text."
        )
    width, filters = trial.suggest_int("width", 16, 64, step=16), trial.suggest_int("filters", 64, 192, step=32)
    kernel, dropout = trial.suggest_int("kernel", 2, 5), trial.suggest_float("dropout", 0.2, 0.6, step=0.1)
    rate = trial.suggest_float("learning_rate", 0.008, 0.04, log=True)

    inputs, parts = keras.Input(spec.input_shape), []
    for words, characters in zip(spec.tokens[::2], spec.tokens[1::2], strict=True):
        # A text without spaces, as in Chinese, is read character by character.
        is_unspaced = length_of(characters) > 12 * length_of(words) or characters[2] > words[2]
        _, places, count = characters if is_unspaced else words
        x = layers.Embedding(count, width)(ops.pad(inputs[:, places], ((0, 0), (kernel - 1, 0))))
        x = layers.Conv1D(filters, kernel)(layers.SpatialDropout1D(dropout / 2)(x))
        pooled = [layers.GlobalMaxPooling1D()(x)]
        if trial.suggest_categorical("opening", [False, True]):  # pooling forgets that a word came first
            pooled.append(layers.Flatten()(x[:, 1:5, :32]))
        parts.append(layers.Dropout(dropout)(ops.relu(ops.concatenate(pooled, axis=1))))
    x = ops.concatenate([*parts, layers.Dense(32, "relu")(other_columns(inputs, spec))], axis=1)
    model = keras.Model(inputs, layers.Dense(spec.outputs, spec.activation)(x))
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs(trial, spec) * -(-spec.rows // batch_size(spec)))
    # With its usual epsilon, Adam would move a word of two texts as far as a common one.
    model.compile(keras.optimizers.AdamW(schedule, weight_decay=0.4, epsilon=1e-3), spec.loss, metrics=spec.metrics)
    return model


def length_of(sequence: tuple[str, slice, int]) -> int:
    return sequence[1].stop - sequence[1].start


def other_columns(inputs: keras.KerasTensor, spec: nas_runner.Spec) -> keras.KerasTensor:
    levels = np.array(spec.levels)
    plain = ops.clip(ops.take(inputs, np.flatnonzero((levels == 0) | (levels == 2)).tolist(), axis=1), -5, 5)
    embedded = [
        layers.Embedding(int(levels[place]), 8)(inputs[:, place]) for place in np.flatnonzero(levels > 2).tolist()
    ]
    return ops.concatenate([plain, *embedded], axis=1)


def batch_size(spec: nas_runner.Spec) -> int:
    return min(64, max(8, spec.rows // 12))


def epochs(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> int:
    """Embeddings that start from nothing are learned by heart in a few hundred steps."""
    steps = trial.suggest_int("steps", 500, 900, step=200)
    if spec.epochs_are_fixed:
        return spec.epochs
    return min(spec.epochs, MOST_EPOCHS, max(3, round(steps * batch_size(spec) / spec.rows)))


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"epochs": epochs(trial, spec), "batch_size": batch_size(spec), "validation_batch_size": 512}
