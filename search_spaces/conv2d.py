"""Convolutional networks for images, of shape (height, width) or (height, width, channels)."""

import keras
import optuna
from keras import layers

import nas_runner

TRAITS = {
    "scale": "all",
    "onednn": True,
    "family_for": "images",
    "cost": {"trials": 5, "most_epochs": 60, "row_seconds": 60e-6, "value_seconds": [[3e-7, 12288]],
             "needs_folds": True},
    "portfolio": [
        {"blocks": 2, "filters": 16, "convolutions": 1, "batch_norm": True, "dropout": 0.3, "augmentation": "none",
         "units": 96, "learning_rate": 0.004},
        {"blocks": 3, "filters": 16, "convolutions": 1, "batch_norm": True, "dropout": 0.1, "augmentation": "flip",
         "units": 96, "learning_rate": 0.004},
    ],
}  # fmt: skip
MOST_SIDE = 64  # larger images are shrunk, so that a trial stays affordable


def build(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> keras.Model:
    if len(spec.input_shape) not in (2, 3):
        raise nas_runner.UsageError(f"conv2d needs images, but a sample's shape is {spec.input_shape}. Try mlp.")
    blocks = trial.suggest_int("blocks", 1, 3)
    filters = trial.suggest_int("filters", 8, 32, log=True)
    convolutions = trial.suggest_int("convolutions", 1, 2)
    normalise = trial.suggest_categorical("batch_norm", [False, True])
    dropout = trial.suggest_float("dropout", 0.0, 0.5)

    inputs = keras.Input(spec.input_shape)
    x = inputs if len(spec.input_shape) == 3 else layers.Reshape((*spec.input_shape, 1))(inputs)
    if (factor := min(-(-max(x.shape[1:3]) // MOST_SIDE), *x.shape[1:3])) > 1:
        x = layers.AveragePooling2D(factor)(x)
    # Keras's random layers act only in training.
    augmentation = trial.suggest_categorical("augmentation", ["none", "flip", "shift", "flip and shift"])
    if "flip" in augmentation:
        x = layers.RandomFlip("horizontal")(x)
    if "shift" in augmentation:
        x = layers.RandomTranslation(0.08, 0.08, "nearest", "nearest")(x)
    for index in range(blocks):
        for _ in range(convolutions):
            x = layers.Conv2D(filters * 2**index, 3, padding="same", use_bias=not normalise)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x) if normalise else x)
        if min(x.shape[1:3]) >= 4:
            x = layers.MaxPooling2D()(x)
    while min(x.shape[1:3]) > 14:  # or the dense layer would hold nearly all the weights
        x = layers.AveragePooling2D(2)(x)
    x = layers.Dense(trial.suggest_int("units", 32, 128, log=True), "relu")(layers.Flatten()(x))

    model = keras.Model(inputs, layers.Dense(spec.outputs, activation=spec.activation)(layers.Dropout(dropout)(x)))

    rate = trial.suggest_float("learning_rate", 1e-3, 8e-3, log=True)
    if spec.rows:
        rate = keras.optimizers.schedules.CosineDecay(rate, spec.epochs * -(-spec.rows // batch_size(spec)))
    model.compile(keras.optimizers.Adam(rate), spec.loss, metrics=spec.metrics)
    return model


def batch_size(spec: nas_runner.Spec) -> int:
    return 32 if spec.rows and spec.rows < 5000 else 64


def fit_options(trial: optuna.trial.BaseTrial, spec: nas_runner.Spec) -> dict[str, object]:
    return {"batch_size": batch_size(spec), "validation_batch_size": 256}
