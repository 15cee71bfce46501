"""A model as Python code and as a picture."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, write_space
from keras import layers, ops

import nas_runner
from nas_runner.worker.code.program import program_for
from nas_runner.worker.code.values import Expressions
from nas_runner.worker.picture import picture_of

CUSTOM = """
    POWER = 2

    class Raised(keras.layers.Layer):
        def call(self, x):
            return x**POWER

    def own_loss(y, outputs):
        return keras.losses.mean_absolute_error(y, outputs)

    def build(trial, spec):
        factor, inputs = trial.suggest_float("factor", 2, 3), keras.Input(spec.input_shape)
        x = keras.layers.Lambda(lambda x: keras.ops.abs(x) * factor + POWER)(Raised()(keras.layers.Dense(3)(inputs)))
        model = keras.Model(inputs, keras.layers.Dense(1)(x))
        model.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(1e-4, 50), momentum=0.5), own_loss)
        return model

    def fit_options(trial):
        return {"batch_size": 12}
"""
WITHOUT_US = """
import sys
sys.modules["nas_runner"] = None
import model, numpy as np, pandas as pd
built, rows = model.build_model(), pd.read_csv("t.csv")
built.load_weights("m.keras")
np.save("out.npy", built.predict({"a": rows.a.to_numpy(), "kind": rows.kind.to_numpy(object)}))
assert (model.BATCH_SIZE, built.optimizer.momentum, built.loss.__name__) == (12, 0.5, "own_loss")
"""


def tangled():
    a, b = keras.Input((9, 2), name="a<b>"), keras.Input((4,), dtype="int32", name="b")
    shared = layers.Dense(3, "gelu", kernel_regularizer=keras.regularizers.L2(0.5), kernel_initializer="he_normal")
    inner = keras.Sequential([keras.Input((3,)), layers.Dense(3), layers.BatchNormalization()])
    inner.trainable = False
    steps, state = layers.GRU(3, return_sequences=True, return_state=True)(a[:, 1::2])
    both = layers.Bidirectional(layers.LSTM(2))(layers.MultiHeadAttention(2, 2)(steps, steps, use_causal_mask=True))
    words = ops.mean(layers.Embedding(5, 3)(b), axis=1) * np.array([1, 2, 3.0], "float32")
    x = ops.concatenate([inner(shared(state)), shared(words), both], axis=1)
    model = keras.Model({"a<b>": a, "b": b}, {"p": layers.Dense(2, "softmax", name="p")(x), "q": ops.clip(x, 0, 1)})
    model.compile(keras.optimizers.AdamW(0.01, clipnorm=1.0), {"p": keras.losses.Huber(0.3), "q": "mse"})
    return model


def test_the_code_rebuilds_a_tangled_model_and_names_only_what_is_not_a_default():
    model = tangled()
    text = program_for(model, model, 8, Expressions(None, {}))  # which checks the weights and the outputs
    exec(text, names := {})
    built = names["build_model"]()
    assert len(built.trainable_weights) == len(model.trainable_weights)
    assert built.optimizer.get_config() == model.optimizer.get_config()
    for line in ("layers.Embedding(input_dim=5, output_dim=3)(input_2)", "keras.regularizers.L2(l2=0.5)", "[:, 1::2]"):
        assert line in text
    assert "use_bias" not in text


def test_the_picture_has_each_layer_with_its_shape_and_no_two_boxes_overlap():
    model = tangled()
    root = ElementTree.fromstring(picture_of(model))
    texts = [part.text for part in root if part.tag.endswith("text")]
    assert {"Input a<b>", "GRU, tanh", "BatchNorm", "2 · 22 parameters", f"{model.count_params()} parameters"} <= {
        *texts
    }
    shown = [int(text.split()[-2]) for text in texts if "·" in text]
    assert sum(shown) == model.count_params()
    boxes = [(float(part.get("x")), part.get("y")) for part in root if part.get("rx")]
    assert not [a for a in boxes for b in boxes if a is not b and a[1] == b[1] and abs(a[0] - b[0]) < 184]


def test_the_code_runs_without_nas_runner_or_the_space_and_takes_the_exported_weights():
    values = np.random.default_rng(0).normal(50, 9, 60).round(2)
    pd.DataFrame({"a": values, "kind": ["x", 'y"\n'] * 30, "y": values * 30.5}).to_csv("t.csv", index=False)
    nas_runner.search(write_space(DENSE, CUSTOM), data="t.csv", trials=1, epochs=1, scale="all")
    with pytest.raises(nas_runner.UsageError, match="is a file of your own or has been edited"):
        nas_runner.export("space", "space.py")
    assert "untrained" in cli("export", "space", "-o", "model.py", "--trial=0").stdout
    nas_runner.export("space", "m.keras")
    assert "Raised" in Path(nas_runner.export("space", "m.svg")["path"]).read_text()
    Path("space.py").rename("gone.txt")
    subprocess.run([sys.executable, "-c", WITHOUT_US], check=True, env=os.environ | {"PYTHONPATH": "."})
    assert np.load("out.npy").std() > 0


@pytest.mark.parametrize("space", ["cell", "rocket", "tabm"])
def test_a_bundled_spaces_ensemble_is_rebuilt_by_its_code(space):
    x = np.random.default_rng(0).normal(size=(24, 10, 2))
    np.savez("a.npz", x=x, y=np.arange(24) % 2)
    nas_runner.search(space, data="a.npz", trials=1, epochs=1, ensemble=True, folds=2)
    nas_runner.export(space, "m.keras")
    exec(Path(nas_runner.export(space, "model.py")["path"]).read_text(), names := {})
    built = names["build_model"]("m.keras")
    assert built(x).numpy() == pytest.approx(keras.saving.load_model("m.keras")(x).numpy(), abs=1e-5)
