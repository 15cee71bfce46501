"""What is standardised in a data file follows from the built model, unless it is declared."""

from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import write_space
from keras import layers

import nas_runner
from nas_runner.worker import own_scaling


def chain(*steps, shape=(4,)):
    x = inputs = keras.Input(shape)
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = layers.Rescaling(0.1), layers.Dense(1)


def backbone():
    return keras.applications.MobileNetV3Small((32, 32, 3), include_top=False, weights=None, minimalistic=True)


@pytest.mark.parametrize(
    ("make", "layer"),
    [
        (lambda: chain(layers.Dense(2), layers.LayerNormalization(), layers.Rescaling(2.0)), None),
        (lambda: chain(layers.Normalization(), layers.Dense(1)), None),
        (lambda: chain(layers.BatchNormalization(), layers.Dense(1)), None),
        (lambda: chain(layers.Normalization(mean=3.0, variance=2.0), layers.Dense(1)), "Normalization"),
        (lambda: keras.Sequential([layers.Embedding(9, 2), layers.Dense(1)]), "Embedding"),
        (lambda: keras.Sequential([keras.Input((4,)), layers.Dense(2), layers.Rescaling(2.0)]), None),
        (lambda: chain(lambda x: keras.ops.cast(x[:, :2], "int32"), layers.Embedding(9, 2)), "Embedding"),
        (lambda: chain(keras.Sequential([layers.RandomFlip()]), backbone(), shape=(32, 32, 3)), "Rescaling"),
        (Subclassed, "Rescaling"),
    ],
)
def test_a_model_that_scales_or_looks_up_its_inputs(make, layer):
    assert own_scaling._about_inputs(make()) == (layer and f"they reach its {layer} layer first")


@pytest.mark.parametrize(
    ("last", "options", "words"),
    [
        (lambda: layers.Dense(1), {"loss": "huber", "metrics": ["mae"]}, None),
        (lambda: layers.Dense(1, "softplus"), {"loss": "mse"}, "its output has the activation softplus"),
        (lambda: layers.Rescaling(100.0), {"loss": "mse"}, "it ends in a Rescaling layer"),
        (lambda: layers.Dense(1), {"loss": "mse", "metrics": ["mape"]}, "it is compiled with mape"),
        (lambda: layers.Dense(1), {"loss": keras.losses.Poisson()}, "it is compiled with Poisson"),
    ],
)
def test_a_model_that_needs_the_target_in_its_own_units(last, options, words):
    model = chain(layers.Dense(2), last())
    model.compile("sgd", **options)
    assert own_scaling._about_target(model) == words


SPACE = """
import keras
# TODO: try an Embedding, or Normalization
UNUSED = keras.layers.Rescaling

def build(trial, spec):
    model = keras.Sequential([keras.Input(spec.input_shape), {first}, keras.layers.Dense(1)])
    model.compile("sgd", spec.loss)
    return model
"""
RESCALES = "keras.layers.Rescaling(0.001)"


@pytest.mark.parametrize(
    ("first", "traits", "flag", "scaled", "words"),
    [
        ("keras.layers.Dense(2)", "", None, (True, True), "The target is standardised"),
        (RESCALES, "", None, (False, True), "since they reach its Rescaling layer first. --scale overrides"),
        (RESCALES, "TRAITS = {'scale': 'inputs'}", None, (True, False), "Inputs are scaled"),
        ("keras.layers.Dropout(0.1)", "TRAITS = {'scale': 'all'}", "none", (False, False), ""),
        (f"{RESCALES} if trial.suggest_int('a', 0, 1) else keras.layers.Dense(2)", "", None, (False, True), "in some"),
    ],
)
def test_the_decision_is_printed_and_can_be_overridden(capsys, first, traits, flag, scaled, words):
    Path("d.csv").write_text("a,y\n" + "".join(f"{100 + n}.5,{50 + n / 7}\n" for n in range(60)))
    write_space(SPACE.format(first=first), traits)
    # Without its Rescaling, a model would diverge on these inputs.
    nas_runner.search("space.py", data="d.csv", scale=flag, trials=1, epochs=1, enqueue="a=1")
    x, y = (np.load(next(Path("studies").glob(f"*/data/train.{name}.npy"))) for name in "xy")
    assert (abs(x.mean()) < 0.01, abs(y.mean()) < 0.01) == scaled
    assert words in " ".join(capsys.readouterr().err.split())
