"""Folds and seeds that share a trace end as they do with a trace each."""

from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import endings_of, write_space

import nas_runner
from nas_runner.compat.patch import SWITCH

SPACE = """
import keras, numpy as np, tensorflow as tf
from keras import layers

class Counted(layers.Layer):
    def call(self, x, training=False):
        if training:
            print(file=open("traces", "a"))
        return x

class Mixed(layers.Layer):
    def __init__(self):
        super().__init__()
        self._order = np.random.permutation(4)

    def call(self, x):
        return tf.gather(x, self._order, axis=1)

def build(trial, spec):
    x = inputs = keras.Input(spec.input_shape)
    # A bias before the normalisation would have no gradient, and Adam would magnify its rounding errors.
    dense = layers.Dense(trial.suggest_int("units", 4, 40), use_bias=False)
    for layer in [{}, dense, layers.BatchNormalization(), Counted()]:
        x = layer(x)
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(layers.Dropout(0.3)(x)))
    model.compile(keras.optimizers.Adam(0.01), spec.loss, metrics=[keras.metrics.AUC()])
    return model

def fit_options(trial):
    return dict(batch_size=7, callbacks=[keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=9)])
"""
CASES = {
    "stock layers": ("layers.GaussianNoise(0.1)", 1),
    "a frozen front": ("*(layers.Dense(n, trainable=False) for n in (2000, 1500, 8))", 1),
    "a constant that is drawn for each model": ("Mixed()", 3),
    "a constant in a closure": ("layers.Lambda((lambda c: lambda x: c * x)(np.random.rand()))", 3),
    "statistics in a layer": ("layers.Normalization(mean=np.random.rand(4), variance=np.ones(4))", 3),
    "TensorFlow's own generator": ("layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)))", 3),
}


def count_traces():
    count = len(Path("traces").read_text())
    Path("traces").unlink()
    return count


def weights_in(study, pattern):
    files = sorted(Path("studies").glob(f"{study}-*/{pattern}"))
    assert files
    return [keras.saving.KerasFileEditor(str(file)).weights_dict for file in files]


def assert_same_weights(pattern):
    ours, plain = (keras.tree.flatten(weights_in(study, pattern)) for study in ("shared", "plain"))
    assert len(ours) == len(plain) > 0
    for first, second in zip(ours, plain, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_folds_share_a_trace_where_that_changes_nothing(case, tiny_npz, monkeypatch):
    layer, traces = CASES[case]
    space = write_space(SPACE.format(layer))
    options = {"data": tiny_npz, "folds": 3, "trials": 1, "epochs": 3, "seed": 0}
    nas_runner.search(space, study="shared", **options)
    assert count_traces() == traces
    monkeypatch.setenv(SWITCH, "model-graph")
    nas_runner.search(space, study="plain", **options)
    assert count_traces() == 3
    assert endings_of("shared") == ["completed"]
    ours, plain = (list(nas_runner.timings(study).val_loss) for study in ("shared", "plain"))
    assert len(ours) == 9
    assert ours == pytest.approx(plain, rel=1e-3)
    assert_same_weights("models/*.keras")


def test_a_retraining_s_seeds_share_a_trace(tiny_npz, monkeypatch):
    def retrained(study):
        nas_runner.search(space, study=study, data=tiny_npz, trials=2, epochs=2, seed=0, workers=1)
        count_traces()
        result = nas_runner.retrain(study, ensemble=2, workers=1)["retrained"]
        return [value for candidate in result["candidates"] for value in candidate["reruns"]], count_traces()

    space = write_space(SPACE.format("layers.GaussianNoise(0.1)"))
    shared, few = retrained("shared")
    monkeypatch.setenv(SWITCH, "model-graph")
    plain, many = retrained("plain")
    assert (few, many, len(set(shared))) == (3, 8, 6)
    assert shared == pytest.approx(plain, rel=1e-4)
    assert_same_weights("retrained/*/*.keras")
