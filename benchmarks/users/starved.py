"""550 files hold 70,000 samples as text, and nine in ten are dropped at random after they are parsed.

VARIANT is `starved`; `advised`, which follows the printed advice; `fed`, with the same number of batches
held in memory, whose epoch shows the wait that was planted; or `heavy`, a large model on those.
"""

import os
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import nas_runner
from benchmarks.users.models import LENGTH, two_inputs

FILES, SAMPLES, KEPT, BATCH_SIZE = 550, 70_000, 0.1, 32
FOLDER, VARIANT = Path(os.environ["FILES"]), os.environ.get("VARIANT")


def write_files():
    random = np.random.default_rng(0)
    numbers = np.char.mod("%.4f", random.standard_normal(9973))
    for file, rows in enumerate(np.array_split(np.arange(SAMPLES), FILES)):
        lines = (",".join([str(row % 2), *random.choice(numbers, 2 * LENGTH).tolist()]) for row in rows)
        (FOLDER / f"{file}.csv").write_text("\n".join(lines))


def parse(line):
    values = tf.strings.to_number(tf.strings.split(line, ","))
    a, b = tf.unstack(tf.reshape(values[1:], [2, LENGTH, 1]))
    return {"a": a, "b": b}, values[0]


def train():
    samples = tf.data.TextLineDataset(sorted(map(str, FOLDER.glob("*.csv")))).map(parse)
    if VARIANT in ("fed", "heavy"):
        return samples.batch(BATCH_SIZE).take(1).cache().repeat(round(KEPT * SAMPLES / BATCH_SIZE))
    if VARIANT == "advised":
        samples = nas_runner.cached(samples)
    return samples.filter(lambda *_: tf.random.uniform([]) < KEPT).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)


def load_data():
    return nas_runner.Data(train)


def build(trial):
    return two_inputs(256, keras.layers.Dense(512, "relu")) if VARIANT == "heavy" else two_inputs(16)


if __name__ == "__main__":
    write_files()
