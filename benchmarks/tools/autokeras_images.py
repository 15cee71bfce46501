"""AutoKeras's image classifier on Fashion-MNIST for ten minutes: python -m benchmarks.tools.autokeras_images

It has no time limit of its own. So it is interrupted, and its best finished trial is scored.
"""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import autokeras
import keras
import numpy as np

from benchmarks.workloads.real_data import FASHION_MNIST
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.options.table import DataOptions

DEADLINE, EPOCHS = time.time() + 600, 10


class Deadline(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if time.time() > DEADLINE:
            raise KeyboardInterrupt  # since KerasTuner would catch an error, and go on


data = read_file(FASHION_MNIST, DataOptions(), [])
train, test = data.splits["train"], read_like(FASHION_MNIST, data.layout, [], labelled=True)
with tempfile.TemporaryDirectory() as folder:
    classifier = autokeras.ImageClassifier(directory=Path(folder), seed=0)
    x, y = np.array(train.x), np.array(train.y)
    with suppress(KeyboardInterrupt):
        classifier.fit(
            x[:48_000], y[:48_000], EPOCHS, [Deadline()], validation_data=(x[48_000:], y[48_000:]), verbose=2
        )
    chosen = classifier.tuner.get_best_model().predict(np.array(test.x), verbose=0).argmax(axis=1)
    print(f"Test accuracy {(chosen == test.y).mean():.4f}")
