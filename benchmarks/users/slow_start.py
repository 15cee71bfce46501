"""A load of 6 s, a shuffle buffer of 40,000 samples that takes seconds to fill, and a trace of 3 s."""

import time

import keras
import numpy as np
import tensorflow as tf

import nas_runner
from benchmarks.users.models import LENGTH, two_inputs

SAMPLES, BATCH_SIZE, STEPS = 40_000, 32, 200
LOAD_SECONDS, TRACE_SECONDS = 6, 3


class SlowToTrace(keras.layers.Layer):
    traced = False

    def call(self, x, training=False):
        if training and not self.traced:
            self.traced = True
            time.sleep(TRACE_SECONDS)
        return x


def decode(a, b, y):
    for _ in range(12):
        a, b = tf.sin(a + b), tf.cos(a - b)
    return {"a": a, "b": b}, y


def train():
    time.sleep(LOAD_SECONDS)
    a, b = np.random.default_rng(0).standard_normal((2, SAMPLES, LENGTH, 1), dtype=np.float32)
    samples = tf.data.Dataset.from_tensor_slices((a, b, np.arange(SAMPLES) % 2)).map(decode)
    return samples.shuffle(SAMPLES).batch(BATCH_SIZE).prefetch(1)


def load_data():
    return nas_runner.Data(train)


def build(trial):
    return two_inputs(16, SlowToTrace())


def fit_options(trial):
    return {"steps_per_epoch": STEPS}
