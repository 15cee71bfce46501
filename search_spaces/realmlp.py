"""Dense networks for tables, after RealMLP (Holzmüller et al., 2024).

Numbers are scaled robustly, clipped smoothly and given periodic embeddings, and each input learns its own scale.
"""

import keras
import numpy as np
import optuna
from keras import layers, ops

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
        {
            "width": 192,
            "depth": 3,
            "frequency": 0.25,
            "dropout": 0.1,
            "sparsity": 2.0,
            "learning_rate": 0.017,
            "weight_decay": 0.29,
        },
        {
            "width": 128,
            "depth": 2,
            "frequency": 0.097,
            "dropout": 0.3,
            "sparsity": 0.1,
            "learning_rate": 0.013,
            "weight_decay": 0.034,
        },
        {
            "width": 128,
            "depth": 2,
            "frequency": 0.74,
            "dropout": 0.05,
            "sparsity": 1.0,
            "learning_rate": 0.0067,
            "weight_decay": 0.029,
        },
    ],
}
MOST_EMBEDDED = 200  # more numbers than these would make the first layer too slow
SCALE_SPEED = 6  # the scales learn this many times as fast as other weights


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    width = trial.suggest_int("width", 128, 384, step=64)
    depth = trial.suggest_int("depth", 2, 4)
    frequency = trial.suggest_float("frequency", 0.05, 1.5, log=True)
    dropout = trial.suggest_float("dropout", 0.0, 0.4, step=0.05)
    sparsity = trial.suggest_float("sparsity", 0.1, 20, log=True)
    rate = trial.suggest_float("learning_rate", 4e-3, 2e-2, log=True)
    decay = trial.suggest_float("weight_decay", 0.02, 0.5, log=True)

    inputs = keras.Input(spec.input_shape)
    flat = layers.Flatten()(inputs)
    levels = np.resize(spec.levels or 0, flat.shape[1])
    numbers, flags, categories = (np.flatnonzero(kind).tolist() for kind in (levels == 0, levels == 2, levels > 2))
    parts = [ops.take(flat, flags, axis=1)] if flags else []
    parts += [layers.Embedding(int(levels[place]), 8)(flat[:, place]) for place in categories]
    if numbers:
        sample = spec.sample(10_000)[0].reshape(-1, len(levels))[:, numbers]
        clipped = scaled_and_clipped(ops.take(flat, numbers, axis=1), sample)
        parts += [clipped, periodic(clipped, frequency)] if len(numbers) <= MOST_EMBEDDED else [clipped]
    x = ops.concatenate(parts, axis=1)
    rows = steps_an_epoch(spec) * batch_size(spec)  # which is the same in all folds, so that they share a trace
    start = keras.initializers.Constant(1 / SCALE_SPEED)
    scale = layers.EinsumDense("bf,f->bf", x.shape[1], kernel_initializer=start)
    # A penalty on the scales turns off the inputs that do not matter.
    lasso = ops.sum(ops.abs(scale(ops.ones_like(x[:1, :]))), axis=1, keepdims=True) * (sparsity / rows)
    x = scale(x) * SCALE_SPEED
    for place in range(depth):
        x = layers.Dense(width, "silu", kernel_initializer="lecun_normal", name=f"hidden_{place}")(x)
        x = layers.Dropout(dropout)(x)
    scores = layers.Dense(spec.outputs, name="head")(x) + penalty(lasso)
    model = keras.Model(inputs, layers.Activation(spec.activation)(scores))
    model.compile(optimizer(rate, decay, spec), spec.loss, metrics=spec.metrics)
    return model


def penalty(amount: keras.KerasTensor) -> keras.KerasTensor:
    """Give 0, and add an amount to the training loss alone, so that validation losses can be compared."""
    in_training = layers.Dropout(0.5)(amount) - amount  # plus or minus the amount in training, and otherwise 0
    return 0 * layers.ActivityRegularization(l1=1.0)(in_training)


def scaled_and_clipped(x: keras.KerasTensor, sample: np.ndarray) -> keras.KerasTensor:
    """Scale by the median and the quartiles, which outliers do not move, and bend what is beyond 3."""
    lowest, low, median, high, highest = np.quantile(sample, [0, 0.25, 0.5, 0.75, 1], axis=0)
    spread = np.where(high > low, high - low, np.where(highest > lowest, (highest - lowest) / 2, 1))
    # In weights, not constants, so that one trace serves all the folds.
    scaling = layers.BatchNormalization(epsilon=1e-12, center=False, scale=False, trainable=False)
    x = scaling(x)
    scaling.set_weights([median, spread**2])
    return 3 * ops.tanh(x / 3)


def periodic(x: keras.KerasTensor, frequency: float) -> keras.KerasTensor:
    """Give each number three learned mixtures of waves."""
    count = x.shape[1]
    angles = layers.EinsumDense(
        "bf,fw->bfw",
        (count, 12),
        bias_axes="fw",
        kernel_initializer=keras.initializers.RandomNormal(stddev=2 * np.pi * frequency),
        bias_initializer=keras.initializers.RandomUniform(-np.pi, np.pi),
    )(x)
    mixing = keras.initializers.RandomUniform(-0.3, 0.3)
    return layers.Flatten()(layers.EinsumDense("bfw,fwm->bfm", (count, 3), kernel_initializer=mixing)(ops.cos(angles)))


def optimizer(rate: float, decay: float, spec: nas_runner.Spec) -> keras.Optimizer:
    """Use Muon for the hidden layers and AdamW for the rest, at a rate that stays level and then cools down."""
    steps = spec.epochs * steps_an_epoch(spec)
    level = steps // 2  # a longer run then begins as a shorter one does, so a trial can be continued
    schedule = keras.optimizers.schedules.CosineDecay(rate, steps - level, warmup_target=rate, warmup_steps=level)
    # Its step costs as much as a layer has inputs, so it leaves out the first layer of a wide table.
    others = ["einsum", "head", *["hidden_0"] * (spec.input_shape[-1] > MOST_EMBEDDED)]
    muon = keras.optimizers.Muon(
        schedule,
        adam_beta_2=0.95,
        adam_weight_decay=decay,
        weight_decay=decay,
        exclude_layers=others,
        momentum=0.9,
        ns_steps=3,
    )
    muon.exclude_from_weight_decay(var_names=["bias"])
    return muon


def steps_an_epoch(spec: nas_runner.Spec) -> int:
    return -(-spec.rows // batch_size(spec))


def batch_size(spec: nas_runner.Spec) -> int:
    return 256 if spec.rows > 2000 else 128


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    stop = keras.callbacks.EarlyStopping(patience=max(10, spec.epochs // 3))
    return {"batch_size": batch_size(spec), "validation_batch_size": 1024, "callbacks": [stop]}
