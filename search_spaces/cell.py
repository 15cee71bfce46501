"""Networks for images or sequences that repeat one searched cell, as in NAS-Bench-201 (Dong and Yang, 2020)."""

import math

import keras
import optuna
from keras import layers

import nas_runner

TRAITS = {
    "scale": "all",
    "onednn": True,
    "sampler": "evolution",
    "fewest_epochs": 5,
    "portfolio": [  # a residual cell of one convolution, and a wider network whose cell is empty
        {"width": 16, "stem": "conv3", "stages": 2, "downsampling": "max", "depth": 1, "head": "positions",
         "dropout": 0.2, "learning_rate": 0.01, "edge_0_1": "conv3", "edge_1_3": "skip", "edge_0_3": "skip",
         "edge_0_2": "none", "edge_1_2": "none", "edge_2_3": "none"},
        {"width": 24, "stem": "conv3", "stages": 2, "downsampling": "max", "depth": 1, "head": "positions",
         "dropout": 0.4, "learning_rate": 0.01, "edge_0_1": "none", "edge_1_3": "none", "edge_0_3": "skip",
         "edge_0_2": "none", "edge_1_2": "none", "edge_2_3": "none"},
    ],
}  # fmt: skip
MOST_POSITIONS = {1: 128, 2: 32}  # along an axis: the stem shortens a larger input, so that a trial stays affordable


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    shape, inputs = spec.input_shape, keras.Input(spec.input_shape)
    if len(shape) > 3:
        raise nas_runner.UsageError(f"cell needs images or sequences, but a sample's shape is {shape}. Try mlp.")
    lacks_channels = len(shape) == 1 or (len(shape) == 2 and shape[0] == shape[1])
    x = layers.Reshape((*shape, 1))(inputs) if lacks_channels else inputs
    axes = len(x.shape) - 2
    kinds = ("Conv", "SeparableConv", "MaxPooling", "AveragePooling", "GlobalAveragePooling")
    conv, separable, max_pool, mean_pool, global_pool = (getattr(layers, f"{kind}{axes}D") for kind in kinds)

    def convolved(
        x: keras.KerasTensor, size: int, width: int = 0, stride: int = 1, kind: type = conv
    ) -> keras.KerasTensor:
        size = size if axes == 2 else 2 * size - 1  # a sequence's kernels can afford to be longer
        x = kind(width or x.shape[-1], size, strides=stride, padding="same", use_bias=False)(x)
        # With Keras's momentum of 0.99, validation scores would mean nothing for hundreds of steps.
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))

    operations = {
        "none": None,
        "skip": lambda x: x,
        "conv1": lambda x: convolved(x, 1),
        "conv3": lambda x: convolved(x, 3),
        "separable3": lambda x: convolved(x, 3, kind=separable),
        "pool3": mean_pool(3, strides=1, padding="same"),
    }
    halvings = {
        "max": max_pool(2, padding="same"),
        "mean": mean_pool(2, padding="same"),
        "conv": lambda x: convolved(x, 2, stride=2),
    }

    def stage(x: keras.KerasTensor, index: int) -> keras.KerasTensor:
        x = convolved(nas_runner.layer_choice(trial, "downsampling", x, halvings), 3, width * 2 ** min(2, index + 1))
        return nas_runner.repeat(trial, "depth", x, lambda x, _: nas_runner.cell(trial, "edge", x, operations), 1, 2)

    width = trial.suggest_int("width", 8, 32, step=4)
    stride = math.ceil(max(size or 1 for size in x.shape[1:-1]) / MOST_POSITIONS[axes])
    stems = {f"conv{size}": lambda x, size=size: convolved(x, size * stride, width, stride) for size in (3, 5)}
    x = nas_runner.repeat(trial, "stages", nas_runner.layer_choice(trial, "stem", x, stems), stage, 0, 3)
    to_eight = mean_pool(math.ceil(max(size or 1 for size in x.shape[1:-1]) / 8), padding="same")
    heads = {"mean": global_pool(), "positions": lambda x: layers.Flatten()(to_eight(x))}
    x = nas_runner.layer_choice(trial, "head", x, {"mean": heads["mean"]} if None in shape else heads)
    x = layers.Dropout(trial.suggest_float("dropout", 0.0, 0.4, step=0.2))(x)
    model = keras.Model(inputs, layers.Dense(spec.outputs, spec.activation)(x))

    rate = trial.suggest_categorical("learning_rate", [0.003, 0.01])
    if spec.rows:
        steps = spec.epochs * math.ceil(spec.rows / batch_size(spec))
        rising = steps // 8
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 10, steps - rising, warmup_target=rate, warmup_steps=rising
        )
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05, beta_2=0.99), spec.loss, metrics=spec.metrics)
    return model


def batch_size(spec: nas_runner.Spec) -> int:
    return 32 if spec.rows and spec.rows < 5000 else 64


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"batch_size": batch_size(spec), "validation_batch_size": 128}
