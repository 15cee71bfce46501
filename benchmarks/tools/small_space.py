"""Equal small models with ten parameters to tune. Each epoch is noted in a file, to count those run twice."""

import os
import time

import keras
import numpy as np

UNITS, ROWS = int(os.environ["UNITS"]), int(os.environ["ROWS"])


def load_data():
    x = np.random.default_rng(0).standard_normal((ROWS, 32), dtype=np.float32)
    return x, (x[:, 0] * x[:, 1] > 0).astype(int)


def build(trial, spec):
    scales = [trial.suggest_float(f"scale_{index}", 0.5, 1.5) for index in range(8)]
    x = inputs = keras.Input(spec.input_shape)
    for part in (scales[:4], scales[4:]):
        x = keras.layers.Dense(UNITS, "relu", kernel_initializer=keras.initializers.VarianceScaling(np.prod(part)))(x)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
    rate, momentum = trial.suggest_float("rate", 1e-3, 3e-2, log=True), trial.suggest_float("momentum", 0.1, 0.9)
    model.compile(keras.optimizers.SGD(rate, momentum), spec.loss)
    return model


def fit_options(trial):
    def note(epoch, logs):
        with open("epochs.txt", "a") as epochs:  # noqa: PTH123
            print(trial.number, epoch, os.getpid(), time.time(), file=epochs)

    return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=note)]}
