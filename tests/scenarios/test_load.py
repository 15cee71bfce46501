"""A model is loaded once and predicts raw rows, with intervals that are wider for the harder ones."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, write_space

import nas_runner
from nas_runner.data.dataset import Samples
from nas_runner.data.problems import problem_of
from nas_runner.data.scoring.intervals import RowIntervals
from nas_runner.data.targets import Target
from nas_runner.worker.serving import CompiledModel, plain_call

BUILD = "build = lambda trial, spec: dense(spec, 16, 0.05)"
COLUMNS = ["prediction", "prediction_q0.1", "prediction_q0.9"]


def houses(count, seed=0, towns=("Ash", "Elm", "Oak")):
    """The prices of Oak are five times as uncertain."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"area": random.uniform(50, 150, count), "town": random.choice(towns, count)})
    table["built"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=count), unit="D")
    noise = np.where(table.town == "Oak", 25_000, 5000) * random.standard_normal(count)
    return table.assign(price=200_000 + 2000 * table.area + noise)


@pytest.fixture
def study(copy_of):
    def make():
        options = {"target": "price", "quantiles": [0.1, 0.9], "split": "stratified", "ensemble": True, "folds": 2}
        nas_runner.search(
            write_space(DENSE, BUILD), data=houses(1000), study="s", trials=1, epochs=15, seed=0, scale="all", **options
        )
        for name in ("m.keras", "m.onnx", "m.tflite"):
            check = nas_runner.export("s", name)["check"]
            assert check["latency_of"] == "a raw row"
            assert min(check["cold_start_seconds"], check["memory_mb"], check["latency_ms"]) > 0

    copy_of("houses", make)
    return "s"


def test_each_format_gives_what_predict_does(study):
    rows = houses(6, 1).assign(town=["ash", " OAK ", None, "Yew", "Elm", "Elm"], id=[*"abcdef"]).set_axis([*"uvwxyz"])
    rows.loc["v", "area"] = np.nan
    expected = nas_runner.predict(study, rows, keep="id")
    assert [*expected] == ["id", *COLUMNS]
    rows.to_parquet("rows.parquet", index=False)
    for name in (study, "m.keras", "m.onnx", "m.tflite"):
        model = nas_runner.load(name)
        pd.testing.assert_frame_equal(model.predict(rows, keep="id"), expected, rtol=1e-4)
        pd.testing.assert_frame_equal(model.predict(rows[2:3]), expected[COLUMNS][2:3], rtol=1e-4)
        np.testing.assert_allclose(model.predict(Path("rows.parquet")), expected[COLUMNS], rtol=1e-4)
    with pytest.raises(nas_runner.UsageError, match="DataFrame lacks the column 'area'"):
        model.predict(rows.drop(columns="area"))


def test_onnx_and_litert_need_neither_a_backend_nor_the_database(study):
    houses(50, 1).to_csv("new.csv", index=False)
    program = """
import sys, nas_runner
for name in ("m.onnx", "m.tflite"):
    assert nas_runner.load(name).evaluate("new.csv")["scores"]["r2"] > 0.8
assert not {"tensorflow", "keras", "optuna", "sqlalchemy", "sklearn"} & {*sys.modules}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert "The 80% interval holds" in cli("evaluate", "m.onnx", "--data", "new.csv").stdout


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite"])
def test_a_file_that_is_no_export_is_refused(name):
    with pytest.raises(nas_runner.UsageError, match="does not exist"):
        nas_runner.load(name)
    Path(name).write_bytes(b"no model at all")
    with pytest.raises(nas_runner.UsageError, match="is damaged"):
        nas_runner.load(name)


def assert_calibrated(model, new):
    found = nas_runner.predict(model, new)
    low, high = found["prediction_q0.1"], found["prediction_q0.9"]
    is_inside, widths = new.price.between(low, high), (high - low).groupby(new.town).mean()
    assert is_inside.mean() == pytest.approx(0.8, abs=0.07)
    assert widths["Oak"] > 2 * widths["Elm"]
    return is_inside.mean()


def test_intervals_hold_and_outlast_later_data(study):
    new = houses(2000, 1)
    assert assert_calibrated("m.onnx", new) == nas_runner.evaluate("m.onnx", new)["coverage"]
    # The columns move, since one town is gone and others are new.
    later = houses(1000, 2, ("Abele", "Alder", "Elm", "Oak"))
    nas_runner.retrain(study, data=later)
    assert_calibrated(study, houses(2000, 3, ("Elm", "Oak")))


def test_a_row_may_come_as_values_by_name_and_reads_as_it_does_in_a_file(study):
    model, rows = nas_runner.load("m.onnx"), houses(2, 1).assign(town="Oak")
    expected = model.predict(rows)
    rows["town"] = "O\u200bak"
    rows.assign(remarks="long " * 30_000).to_csv("rows.csv", index=False)
    for given in (rows.to_dict("records"), "rows.csv", rows.iloc[0], rows.iloc[0].to_dict()):
        found = model.predict(given)
        pd.testing.assert_frame_equal(found, expected[: max(1, len(found))], rtol=1e-5)
    with pytest.raises(nas_runner.UsageError, match="has no rows"):
        model.predict([])


def test_one_network_on_a_users_arrays_has_intervals_for_each_output():
    loader = """
        import numpy as np
        def load_data():
            random = np.random.default_rng(0)
            x = random.uniform(0, 1, (2000, 2)).astype("f4")
            return x, x + x[:, :1] * random.standard_normal((2000, 2))
    """
    study = nas_runner.search(write_space(DENSE, loader, BUILD), quantiles=[0.1, 0.9], trials=1, epochs=3, seed=0)
    found = nas_runner.predict(study, np.array([[0.1, 0.5], [0.9, 0.5]]))
    assert [*found] == [*COLUMNS, "prediction_1", "prediction_1_q0.1", "prediction_1_q0.9"]
    calm, wild = found["prediction_1_q0.9"] - found["prediction_1_q0.1"]
    assert 2 * calm < wild == pytest.approx(2.56 * 0.9, rel=0.3)


def test_a_ridge_that_fits_all_the_rows_takes_its_interval_from_left_out_errors():
    space = """
        def build(trial, spec):
            inputs = keras.Input(spec.input_shape)
            start = keras.initializers.RandomNormal(0, 1)
            features = keras.layers.Dense(1500, "tanh", kernel_initializer=start, trainable=False)(inputs)
            model = keras.Model(inputs, keras.layers.Dense(1)(features))
            model.compile("sgd", spec.loss)
            return model

        def fit_options(trial, spec):
            return {"ridge": True}
    """
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((1300, 9)), columns=[*"abcdefghy"])
    table["y"] = table.a * table.b + 0.3 * table.y
    options = {"target": "y", "quantiles": [0.1, 0.9], "ensemble": True, "folds": 3, "trials": 1, "seed": 0}
    nas_runner.export(nas_runner.search(write_space(DENSE, space), data=table[:300], **options), "m.keras", trial=0)
    found = nas_runner.predict("m.keras", table[300:])
    assert table.y[300:].between(found["prediction_q0.1"], found["prediction_q0.9"]).mean() == pytest.approx(
        0.8, abs=0.07
    )


def test_errors_of_one_size_get_an_interval_of_nearly_one_width():
    random = np.random.default_rng(0)
    inputs, truth = {name: random.random(1000) for name in "abcdef"}, random.standard_normal((1000, 1))
    fitted = RowIntervals.fit(inputs, np.zeros((1000, 1)), truth, (0.1, 0.9))
    assert np.abs(fitted.weights).max() < 0.1
    assert fitted.offsets[0] == pytest.approx([-1.28, 1.28], abs=0.2)


def test_no_probability_is_rounded_above_1():
    outputs = np.array([[1.0000001, 0, 0], [0.25, 0.5, 0.25]], "f4")
    found = problem_of(None).lay_out(
        Target("multiclass", 3, "", (0, 1, 2)), Samples(outputs, None), [outputs], {}, None
    )
    assert found.probability_0.tolist() == [1, 0.25]


def test_classes_have_no_quantiles(tiny_npz):
    with pytest.raises(nas_runner.UsageError, match="needs one output of quantities"):
        nas_runner.search("mlp", data=tiny_npz, quantiles=[0.1, 0.9])


class Branches(keras.layers.Layer):
    def call(self, x):
        return x if keras.ops.sum(x) > 0 else -x

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.parametrize("first", [keras.layers.Identity, Branches])
def test_the_compiled_call_gives_what_the_plain_one_does_or_falls_back(first):
    model = keras.Sequential([keras.Input((3,)), first(), keras.layers.Dropout(0.5), keras.layers.Dense(2)])
    compiled = CompiledModel(model, None)
    for count in (1, 5, 2):
        x = np.random.default_rng(count).standard_normal((count, 3))
        np.testing.assert_allclose(compiled(x), plain_call(model, None)(x), atol=1e-6)
