"""Networks for tables that are many members in one, after TabM (Gorishniy et al., 2025).

The members share their hidden layers. Each has its own scale for every input, and its own head.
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
            "members": 5,
            "width": 96,
            "depth": 3,
            "bins": 20,
            "dropout": 0.0,
            "input_dropout": 0.0,
            "sparsity": 0.1,
            "learning_rate": 0.011,
            "weight_decay": 0.35,
        },
        {
            "members": 4,
            "width": 96,
            "depth": 3,
            "bins": 20,
            "dropout": 0.25,
            "input_dropout": 0.0,
            "sparsity": 4.0,
            "learning_rate": 0.011,
            "weight_decay": 0.35,
        },
        {
            "members": 4,
            "width": 160,
            "depth": 2,
            "bins": 18,
            "dropout": 0.05,
            "input_dropout": 0.0,
            "sparsity": 1.0,
            "learning_rate": 0.018,
            "weight_decay": 0.061,
        },
        {
            "members": 5,
            "width": 96,
            "depth": 3,
            "bins": 32,
            "dropout": 0.1,
            "input_dropout": 0.15,
            "sparsity": 0.1,
            "learning_rate": 0.011,
            "weight_decay": 0.35,
        },
        {
            "members": 4,
            "width": 128,
            "depth": 3,
            "bins": 32,
            "dropout": 0.0,
            "input_dropout": 0.0,
            "sparsity": 10.0,
            "learning_rate": 0.011,
            "weight_decay": 0.2,
        },
        {
            "members": 3,
            "width": 128,
            "depth": 2,
            "bins": 11,
            "dropout": 0.05,
            "input_dropout": 0.0,
            "sparsity": 0.1,
            "learning_rate": 0.016,
            "weight_decay": 0.028,
        },
    ],
}
MOST_EMBEDDED = 200  # more numbers than these would make the first layer too slow
SCALE_SPEED = 3  # the scales learn this many times as fast as other weights


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    members = trial.suggest_int("members", 3, 8)
    width = trial.suggest_int("width", 64, 256, step=32)
    depth = trial.suggest_int("depth", 2, 4)
    bins = trial.suggest_int("bins", 8, 64, log=True)
    dropout = trial.suggest_float("dropout", 0.0, 0.4, step=0.05)
    input_dropout = trial.suggest_float("input_dropout", 0.0, 0.2, step=0.05)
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
        plain = ops.take(flat, numbers, axis=1)
        parts += [3 * ops.tanh(plain / 3), piecewise_linear(plain, sample, bins)]
    x = layers.Dropout(input_dropout)(ops.concatenate(parts, axis=1))
    rows = steps_an_epoch(spec) * batch_size(spec)  # which is the same in all folds, so that they share a trace
    start = keras.initializers.RandomNormal(stddev=1 / SCALE_SPEED)
    scale = layers.EinsumDense("bf,fm->bmf", (members, x.shape[1]), kernel_initializer=start)
    # A penalty on the scales turns off the inputs that do not matter.
    lasso = ops.sum(ops.abs(scale(ops.ones_like(x[:1, :]))), axis=(1, 2))[:, None] * (sparsity / (members * rows))
    x = scale(x) * SCALE_SPEED
    for place in range(depth):
        x = layers.Dense(width, "relu", kernel_initializer="lecun_normal", name=f"hidden_{place}")(x)
        x = layers.Dropout(dropout)(x)
    each = layers.EinsumDense("bmw,mwo->bmo", (members, spec.outputs), bias_axes="mo")(x)
    model = keras.Model(inputs, layers.Activation(spec.activation)(mean_of_members(each, spec.task) + penalty(lasso)))
    model.compile(optimizer(rate, decay, spec), spec.loss, metrics=spec.metrics)
    return model


def piecewise_linear(x: keras.KerasTensor, sample: np.ndarray, bins: int) -> keras.KerasTensor:
    """Say how far each number is through each of its quantile bins, and embed that in a few values."""
    count = x.shape[1]
    edges = np.array([edges_of(column, bins) for column in sample.T])
    middles, widths = (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges)
    # In weights, not constants, so that one trace serves all the folds. An empty bin gives 0.
    scaling = layers.BatchNormalization(epsilon=1e-12, center=False, scale=False, trainable=False)
    shares = ops.clip(scaling(ops.repeat(x, bins, axis=1)), -0.5, 0.5)
    scaling.set_weights([middles.ravel(), np.where(widths > 0, widths**2, 1e30).ravel()])
    size = 4 if count <= MOST_EMBEDDED else 1
    # Equal weights give a number's rank, which is a good start.
    start = keras.initializers.RandomNormal(2 / bins, 1 / bins)
    embed = layers.EinsumDense("bfq,fqe->bfe", (count, size), kernel_initializer=start)
    return layers.Flatten()(embed(layers.Reshape((count, bins))(shares)))


def edges_of(column: np.ndarray, bins: int) -> np.ndarray:
    """Give quantiles in which no value counts for more than a few rows, or a common one would take most of the bins."""
    values, counts = np.unique(column, return_counts=True)
    most = max(1, len(column) // (8 * bins))
    return np.quantile(np.repeat(values, np.minimum(counts, most)), np.linspace(0, 1, bins + 1))


def mean_of_members(each: keras.KerasTensor, task: str) -> keras.KerasTensor:
    """Average the members, and train each as if it were alone.

    The mean of their own losses is the loss of their mean plus a term for how much they disagree. That term does not
    depend on the target, so a stock layer can add it to the loss.
    """
    curve = {"regression": ops.square, "binary": ops.softplus}.get(task, lambda z: ops.logsumexp(z, -1, keepdims=True))
    mean = ops.mean(each, axis=1)
    disagreement = ops.mean(ops.mean(curve(each), axis=1) - curve(mean), axis=1, keepdims=True)
    return mean + penalty(disagreement)


def penalty(amount: keras.KerasTensor) -> keras.KerasTensor:
    """Give 0, and add an amount to the training loss alone, so that validation losses can be compared."""
    in_training = layers.Dropout(0.5)(amount) - amount  # plus or minus the amount in training, and otherwise 0
    return 0 * layers.ActivityRegularization(l1=1.0)(in_training)


def optimizer(rate: float, decay: float, spec: nas_runner.Spec) -> keras.Optimizer:
    """Use Muon for the hidden layers and AdamW for the rest, at a rate that stays level and then cools down."""
    steps = spec.epochs * steps_an_epoch(spec)
    level = steps // 2  # a longer run then begins as a shorter one does, so a trial can be continued
    schedule = keras.optimizers.schedules.CosineDecay(rate, steps - level, warmup_target=rate, warmup_steps=level)
    # Its step costs as much as a layer has inputs, so it leaves out the first layer of a wide table.
    others = ["einsum", *["hidden_0"] * (spec.input_shape[-1] > MOST_EMBEDDED)]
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
