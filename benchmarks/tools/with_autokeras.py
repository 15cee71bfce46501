"""AutoKeras on the data of our benchmarks: python -m benchmarks.tools.with_autokeras images|few|text [TRAIN TEST]

It has no time limit of its own. So it is interrupted, and its best finished trial is scored.
"""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import autokeras
import keras
import numpy as np
import pandas as pd
from autokeras.pipeline import load_pipeline

from benchmarks.pictures import fashion

# The seconds, and the epochs of a trial: about the most with which one finishes in that time.
SECONDS, EPOCHS = {"images": (600, 10), "few": (120, 30), "text": (60, 3)}[sys.argv[1]]
DEADLINE = time.time() + SECONDS


class Deadline(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if time.time() > DEADLINE:
            raise KeyboardInterrupt  # since KerasTuner would catch an error, and go on


if sys.argv[1] == "text":
    tables = [pd.read_csv(path) for path in sys.argv[2:4]]
    train, test = ((own.text.to_numpy(str), np.unique(own.label, return_inverse=True)[1]) for own in tables)
else:
    train, test = fashion(100 if sys.argv[1] == "few" else 6000)
with tempfile.TemporaryDirectory() as folder:
    kind = autokeras.TextClassifier if sys.argv[1] == "text" else autokeras.ImageClassifier
    classifier, (x, y), kept = kind(directory=Path(folder), seed=0), train, len(train[1]) * 4 // 5
    with suppress(KeyboardInterrupt):
        classifier.fit(x[:kept], y[:kept], EPOCHS, [Deadline()], validation_data=(x[kept:], y[kept:]), verbose=2)
    tuner = classifier.tuner
    pipeline = load_pipeline(Path(tuner.get_trial_dir(tuner.oracle.get_best_trials()[0].trial_id), "pipeline"))
    chosen = tuner.get_best_model().predict(pipeline.transform_x(np.array(test[0])), verbose=0).argmax(axis=1)
    print(f"Test accuracy {(chosen == test[1]).mean():.4f}")
