"""A frozen sentence encoder under a ridge head, for text with few labels.

The encoder is a MiniLM of Sentence-Transformers (Reimers and Gurevych, 2019), in stock Keras layers. The runner
chooses the English or the multilingual one, and splits the texts into its word pieces.
"""

import keras
import numpy as np
import optuna
from keras import layers, ops

import nas_runner

TRAITS = {
    "scale": "all",
    "embeds": True,
    "tokens": True,
    "sentence_encoder": True,
    "fewest_parameters": 16_000_000,
    "family_for": "text",
    "cost": {"trials": 3, "most_epochs": 30, "row_seconds": 20e-6, "value_seconds": [[3e-7, None]]},
    "portfolio": [{"depth": 12, "reads": "form"}, {"depth": 12, "reads": "meaning"}, {"depth": 3, "reads": "form"}],
}
WIDTH, HEADS, PARAMETERS_A_BLOCK = 384, 12, 1.8e6
MOST_CATEGORIES = 100
Tensor, Weights = keras.KerasTensor, dict[str, np.ndarray]


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if not spec.pieces:
        raise nas_runner.UsageError(
            "sentences needs a column of text, and beside it only spaces with the trait tokens. Try --type COLUMN=text."
        )
    pretrained = spec.pretrained(spec.pieces[0][0])
    blocks = sum(name.endswith("intermediate.dense.bias") for name in pretrained)
    room = spec.most_parameters / len(spec.pieces) - WIDTH * max(len(rows) for _, _, rows in spec.pieces)
    depth = trial.suggest_int("depth", 1, int(np.clip(room / PARAMETERS_A_BLOCK, 1, blocks)))
    reads = trial.suggest_categorical("reads", ["form", "meaning"])
    # A ridge takes the cube of its rows or of its features, whichever are fewer.
    has_kernel = reads == "meaning" and spec.rows < 2000 and room - depth * PARAMETERS_A_BLOCK > 1.5e6

    inputs, parts = keras.Input(spec.input_shape), []
    for _, places, rows in spec.pieces:
        states, present = encoded(inputs[:, places], pretrained, rows, depth)
        meaning = layers.UnitNormalization()(ops.sum(states[-1] * present, axis=1))
        parts.append(waves(meaning) if has_kernel else meaning)
        if reads == "form":  # such as the kind of a question, which shows in the lower blocks and in how a text opens
            parts.append(layers.UnitNormalization()(ops.sum(states[depth // 2] * present, axis=1)))
            parts.append(layers.Flatten()(states[-(-2 * depth // 3)][:, 1:3]))
    x = ops.concatenate([*parts, *other_columns(inputs, spec)], axis=1)
    model = keras.Model(inputs, layers.Dense(spec.outputs, spec.activation)(x))
    model.compile("sgd", spec.loss, metrics=spec.metrics)
    return model


def applied(layer: keras.Layer, x: Tensor, *weights: np.ndarray) -> Tensor:
    x, layer.trainable = layer(x), False
    layer.set_weights(weights)
    return x


def encoded(pieces: Tensor, weights: Weights, rows: list[int], depth: int) -> tuple[list[Tensor], Tensor]:
    """Give each piece's state after each of BERT's blocks, and 0 or 1 for whether it is a piece and not padding."""

    def dense(x: Tensor, name: str, activation: str | None = None) -> Tensor:
        kernel, bias = weights[f"{name}.weight"].T, weights[f"{name}.bias"]
        return applied(layers.Dense(len(bias), activation, kernel_initializer="zeros"), x, kernel, bias)

    def normalised(x: Tensor, name: str) -> Tensor:
        return applied(layers.LayerNormalization(epsilon=1e-12), x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    table, length = weights["embeddings.word_embeddings.weight"][rows], pieces.shape[1]
    places = weights["embeddings.position_embeddings.weight"][:length]
    places = places + weights["embeddings.token_type_embeddings.weight"][0]
    x = applied(layers.Embedding(*table.shape, "zeros"), pieces, table)
    add_places = layers.EinsumDense("btw,tw->btw", places.shape, bias_axes="tw", kernel_initializer="zeros")
    states = [normalised(applied(add_places, x, np.ones_like(places), places), "embeddings.LayerNorm")]
    present = ops.minimum(pieces, 1.0)
    hidden = layers.Reshape((1, 1, length))((present - 1) * 1e4)
    for place in range(depth):
        name, x = f"encoder.layer.{place}", states[-1]
        query, key, value = (
            ops.swapaxes(layers.Reshape((length, HEADS, -1))(dense(x, f"{name}.attention.self.{part}")), 1, 2)
            for part in ("query", "key", "value")
        )
        y = ops.matmul(ops.softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)) / (WIDTH / HEADS) ** 0.5 + hidden), value)
        y = dense(layers.Reshape((length, WIDTH))(ops.swapaxes(y, 1, 2)), f"{name}.attention.output.dense")
        x = normalised(x + y, f"{name}.attention.output.LayerNorm")
        y = dense(dense(x, f"{name}.intermediate.dense", "gelu"), f"{name}.output.dense")
        states.append(normalised(x + y, f"{name}.output.LayerNorm"))
    return states, ops.expand_dims(present, 2)


def waves(x: Tensor) -> Tensor:
    """Give features on which a ridge acts as with a Gaussian kernel (Yu et al., 2016). That helps with many classes."""
    random = np.random.default_rng(0)
    turns = np.hstack([np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0] for _ in range(5)])
    angles = applied(layers.Dense(turns.shape[1], use_bias=False), x, turns * (1.5 * WIDTH) ** 0.5)
    return ops.concatenate([ops.cos(angles), ops.sin(angles)], axis=1)


def other_columns(inputs: Tensor, spec: nas_runner.Spec) -> list[Tensor]:
    levels = np.array(spec.levels)
    plain = ops.clip(ops.take(inputs, np.flatnonzero((levels == 0) | (levels == 2)).tolist(), axis=1), -5, 5)
    few = np.flatnonzero((levels > 2) & (levels <= MOST_CATEGORIES)).tolist()
    return [plain, *(ops.one_hot(ops.cast(inputs[:, place], "int32"), int(levels[place])) for place in few)]


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    # Small batches keep the states in the processor's cache.
    return {"ridge": True, "batch_size": max(4, 512 // sum(own.stop - own.start for _, own, _ in spec.pieces))}
