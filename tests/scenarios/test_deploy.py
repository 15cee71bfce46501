"""An exported file gives the study's answers, in its own runtime and without nas-runner."""

import json
import runpy
import zipfile
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from helpers import DENSE, cli, write_space
from hypothesis import given, settings
from hypothesis import strategies as st

import nas_runner
from benchmarks import exports
from nas_runner.data.dataset import Column, Layout
from nas_runner.data.transforms.categories import Categories, NumberedCategories
from nas_runner.data.transforms.numbers import Numbers
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.options.formats import format_for

LAYERS = """
    import keras
    FACTOR: float = 2.0

    class Scaled(keras.layers.Layer):
        def __init__(self, times, **others):
            super().__init__(**others)
            self.times = times
        def call(self, x):
            return x * self.times * FACTOR
"""
TWO_BY_TWO = """
    import keras, numpy as np, nas_runner, tensorflow as tf
    from keras import layers, ops
    from my_layers import Scaled

    def arrays():
        random = np.random.default_rng(0)
        x = {"signal": random.random((40, 6, 2), "f4"), "code": random.integers(0, 5, 40)}
        return x, {"size": x["signal"].sum((1, 2)), "kind": np.array(["low", "mid", "top"])[x["code"] % 3]}

    def load_data():
        return nas_runner.Data(arrays(), test=arrays())

    def huber(truth, guess):
        return ops.mean(ops.log(ops.cosh(truth - guess)))

    def build(trial, spec):
        signal, code = keras.Input((6, 2), name="signal"), keras.Input((1,), dtype="int32", name="code")
        power = 2
        x = layers.Lambda(lambda t: ops.mean(t, 1) ** power)(layers.Lambda(lambda t: tf.sin(t))(Scaled(3.0)(signal)))
        x = layers.Concatenate()([layers.Lambda(tf.math.tanh)(x), layers.Flatten()(layers.Embedding(5, 2)(code))])
        outputs = [layers.Dense(1, name="size")(x), layers.Dense(3, "softmax", name="kind")(x)]
        model = keras.Model([signal, code], outputs)
        model.compile("adam", {"size": huber, "kind": spec.loss["kind"]})
        return model
"""
FORGETFUL = """
    import os
    class Shifted(keras.layers.Layer):
        def call(self, x):
            return x + float(SHIFT[0])
    SHIFT = [0]
    if os.path.exists("shift"):
        SHIFT[0] = 9
    def build(trial, spec):
        model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Dense(1), Shifted()])
        model.compile("sgd", "mse")
        return model
"""


@pytest.mark.slow
def test_all_runtimes_agree_with_predict():
    """`python -m benchmarks.exports` does the same for every bundled family."""
    differences, written = exports.differences("realmlp", "table")
    assert max(differences.values()) < 1e-4
    for result in written.values():
        assert result["check"]["largest_difference"] < 1e-4
        assert result["check"]["size_mb"] == Path(result["path"]).stat().st_size / 10**6


@pytest.mark.slow
def test_a_recurrent_model_runs_in_onnx_and_has_only_its_weights_quantized(capsys):
    build = """
        def build(trial, spec):
            layers = [keras.layers.GRU(32), keras.layers.Dense(spec.outputs, spec.activation)]
            model = keras.Sequential([keras.Input(spec.input_shape), *layers])
            model.compile("sgd", spec.loss)
            return model
    """
    study = nas_runner.search(write_space(DENSE, build), **exports.write_data("series")[0], trials=1, epochs=1, seed=0)
    assert nas_runner.export(study, "best.onnx")["check"]["largest_difference"] < 1e-4
    check = nas_runner.export(study, "best.tflite", quantize=True)["check"]
    assert check["quantized"] == "weights"
    assert check["largest_difference"] < 0.05
    assert "only its weights are quantized" in capsys.readouterr().err


def test_two_inputs_two_outputs_and_own_code_go_all_the_way():
    write_space(LAYERS, name="my_layers.py")
    study = nas_runner.search(write_space(TWO_BY_TWO), trials=1, epochs=1)
    printed = cli("export", "space", "-o", "out/best.keras").stdout
    assert "out/best_code.py" in printed
    assert "The classes of its output kind are numbered from 0 in this order: ['low', 'mid', 'top']" in printed
    assert "__lambda__" not in zipfile.ZipFile("out/best.keras").read("config.json").decode()
    for suffix in ("onnx", "tflite"):
        nas_runner.export(study, f"out/best.{suffix}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(".")
        x, y = runpy.run_path("space.py")["arrays"]()
    Path("my_layers.py").unlink()
    Path("space.py").unlink()

    np.savez("new.npz", **x, **y)
    code = Path("out/best_code.py")
    assert "my_layers" not in code.read_text()
    code.write_text(code.read_text() + "\nopen('it ran', 'w')")
    with pytest.raises(nas_runner.UsageError, match=r"best_code\.py.*`trust_code`"):
        nas_runner.predict("out/best.keras", "new.npz")
    assert not Path("it ran").exists()
    predicted = nas_runner.predict("out/best.keras", "new.npz", trust_code=True)
    assert set(predicted.kind_prediction) <= {"low", "mid", "top"}
    scores = nas_runner.evaluate("out/best.keras", (x, y), trust_code=True)
    assert scores["by_output"]["kind"]["scores"]["accuracy"] == (predicted.kind_prediction == y["kind"]).mean()
    assert scores["scores"] == pytest.approx(study["test"]["scores"])

    typed = {"signal": x["signal"], "code": x["code"][:, None].astype("int32")}
    model = runpy.run_path(str(code))["load_model"]("out/best.keras")
    assert model.compiled
    for size, kind in (
        model.predict_on_batch(typed),
        onnxruntime.InferenceSession("out/best.onnx").run(["size", "kind"], typed),
        map(Interpreter("out/best.tflite").get_signature_runner()(**typed).get, ["size", "kind"]),
    ):
        np.testing.assert_allclose(size[:, 0], predicted.size_prediction, atol=1e-4)
        np.testing.assert_allclose(kind, predicted.filter(like="probability"), atol=1e-4)
    with pytest.raises(nas_runner.UsageError, match=r"needs x\.signal, x\.code"):
        nas_runner.predict("out/best.keras", {"signal": x["signal"]}, trust_code=True)


def test_a_file_that_answers_otherwise_is_not_written(tiny_npz):
    nas_runner.search(write_space(DENSE, FORGETFUL), data=tiny_npz, task="regression", scale="none", trials=1, epochs=1)
    Path("best_code.py").write_text("mine = 1")
    with pytest.raises(nas_runner.UsageError, match="a file of your own"):
        nas_runner.export("space", "best.keras")
    Path("shift").touch()
    with pytest.raises(nas_runner.UsageError, match="answers otherwise than it did in training"):
        nas_runner.export("space", "other.keras")
    assert [path.name for path in Path().glob("[bo]*")] == ["best_code.py"]


def test_an_ensemble_is_quantized_and_saved_for_serving():
    arguments, _ = exports.write_data("table")
    space = write_space(DENSE, "build = lambda trial, spec: dense(spec, 64)")
    arguments["test_data"] = arguments["data"].assign(**{"mass (g)": np.linspace(3000, 5000, 200)})
    study = nas_runner.search(space, **arguments, scale="all", ensemble=True, folds=2, trials=1, epochs=1)
    check = nas_runner.export(study, "best.tflite", quantize=True)["check"]
    assert np.int8 in {tensor["dtype"] for tensor in Interpreter("best.tflite").get_tensor_details()}
    assert 0 < check["largest_difference"] < 0.1
    assert check["scores"]["log_loss"] == pytest.approx(check["scores_unquantized"]["log_loss"], abs=0.05)
    assert json.loads(Path("best.tflite.json").read_text())["classes"] == ["a", "b", "c"]
    assert nas_runner.export(study, "serving/1", format="saved-model")["ensemble"] == 2
    serve = tf.saved_model.load("serving/1")
    row = {"mass (g)": tf.constant([4000.0] * 2), "answer": tf.constant(["Yes", "yes"]), "town": tf.constant(["", "x"])}
    np.testing.assert_array_equal(*serve.serve(row))
    assert format_for(Path("serving/1"), "saved-model", quantize=False)
    Path("serving/1/NOTES.md").touch()
    with pytest.raises(nas_runner.UsageError, match="would be lost"):
        nas_runner.export(study, "serving/1", format="saved-model")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("best.h5", {}, "must end in one of"),
        ("best.onnx", {"name": "litert"}, r"ends in \.tflite"),
        ("best.onnx", {"quantize": True}, "--quantize goes with"),
        (".", {"name": "saved-model"}, "would be lost"),
    ],
)
def test_what_cannot_be_written_is_refused_at_once(tiny_npz, name, options, words):
    with pytest.raises(nas_runner.UsageError, match=words):
        format_for(Path(name), **{"name": None, "quantize": False} | options)


WORDS = st.sampled_from(["Yes", "No", "mM", "mm", "New York", "New", "École", "ЮЖ", "007", "2.5", "St. Ives.", ""])


@settings(max_examples=8)
@given(st.lists(st.sets(WORDS, min_size=2), min_size=3, max_size=3))
def test_the_model_reads_a_spelling_as_predict_does(vocabularies):
    kinds = (Categories, Categories, NumberedCategories)
    features = [kind(f"c{n}", sorted(own)) for n, (kind, own) in enumerate(zip(kinds, vocabularies, strict=True))]
    features.append(Numbers("n", 1.0, 2.0, 5.0, marks_missing=True))
    layout = Layout("table", columns=tuple(Column(each.column, "") for each in features), na_values=("-999", "gone"))
    recipe, words = Recipe(layout, tuple(features)), sorted(set.union(*vocabularies))
    forms = [str, str.upper, str.lower, str.title, "{} City".format]
    clean = [form(word).strip() for form in forms for word in words] + ["7.0", "", ""]
    # Padding is all that parts mM from mm, to a model that has to put it into lower case.
    typed = [word if word.lower() == "mm" else f" {word.replace(' ', '  ')}\t" for word in clean[:-2]] + ["N/A", "gone"]
    numbers = np.resize([1.0, np.nan, -999], len(clean))
    expected = recipe.encode(
        {f"c{n}": np.array(clean, object) for n in range(3)} | {"n": np.where(numbers < 0, np.nan, numbers)}
    )
    found = keras.Model(*recipe.layers())({f"c{n}": tf.constant(typed) for n in range(3)} | {"n": tf.constant(numbers)})
    np.testing.assert_array_equal(found, expected)
