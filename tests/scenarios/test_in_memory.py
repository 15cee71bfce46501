"""Data and spaces that a Python caller has at hand."""

import functools
import inspect
import runpy
import shutil
from pathlib import Path

import keras
import numpy as np
import optuna
import pandas as pd
import pytest
import tensorflow as tf
from helpers import write_script

import nas_runner
from nas_runner.data import in_memory
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file
from nas_runner.data.sources import from_options
from nas_runner.jobs.datasets import arrays_of
from nas_runner.jobs.given import as_files
from nas_runner.options.table import DataOptions
from nas_runner.tuning.spaces.function import write_space
from nas_runner.utils.stored import from_stored

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((40, 3)).astype("float32"), np.arange(40) % 2
TABLE = pd.DataFrame(
    {
        "mass": np.where(np.arange(40) % 9, RANDOM.normal(50, 5, 40).round(2), np.nan),
        "island": ["Dream", "dream", None, "Biscoe"] * 10,
        "day": pd.to_datetime("2024-01-01") + pd.to_timedelta(RANDOM.permutation(40), "D"),
        "mixed": [1, "two", 3.5, None] * 10,
        "kind": ["a", "b"] * 20,
    }
)
UNITS = 3


def digest(**options):
    with as_files({"space": ["mlp"]} | options) as overrides:
        options = from_stored(DataOptions, overrides)
        shutil.rmtree("data", ignore_errors=True)
        return prepare(from_options(options, []), Path("data"), options, []).digest


@pytest.mark.parametrize(
    "data",
    [
        TABLE,
        TABLE.set_axis(range(80, 0, -2)),
        TABLE.convert_dtypes(),
        TABLE.astype({"island": "category", "kind": "category"}),
        (TABLE.drop(columns="kind"), TABLE.kind),
        (TABLE.drop(columns="kind"), TABLE.kind.tolist()),
        {name: column.to_numpy() for name, column in TABLE.items()},
    ],
    ids=["frame", "index", "nullable", "categorical", "series", "list", "dict"],
)
def test_a_table_is_prepared_as_its_file_is(data):
    TABLE.to_csv("table.csv", index=False)
    assert digest(data=data) == digest(data="table.csv")


@pytest.mark.parametrize(
    "make",
    [
        lambda: (X, Y),
        lambda: [X.tolist(), Y.tolist()],
        lambda: {"x": X, "y": Y},
        lambda: nas_runner.Data((X, Y)),
        lambda: (tf.constant(X), tf.constant(Y)),
        lambda: tf.data.Dataset.from_tensor_slices((X, Y)),
        lambda: tf.data.Dataset.from_tensor_slices((X, Y)).batch(7),
        lambda: tf.data.Dataset.from_tensor_slices((X, Y)).batch(8, drop_remainder=True),
    ],
)
def test_arrays_are_prepared_as_their_file_is(make):
    np.savez("arrays.npz", x=X, y=Y)
    assert digest(data=make()) == digest(data="arrays.npz") == digest(data={"rows": X, "label": Y}, target="label")


def test_numbers_that_pandas_knows_as_categories_stay_categories():
    with as_files({"data": TABLE.assign(zip=pd.Categorical([1, 2] * 20))}) as overrides:
        layout = read_file(Path(overrides["data"]), DataOptions(target=TABLE.columns[0]), []).layout
    assert (layout.columns[-1].name, layout.columns[-1].kind) == ("zip", "category")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: X, "data has no labels"),
        (lambda: (X, Y[1:]), "differ in length"),
        (lambda: (TABLE, Y[1:]), "40 rows of x"),
        (lambda: (TABLE.assign(target=X[:, 0]), Y), "has a column 'target'"),
        (lambda: TABLE.head(0), "^DataFrame holds no rows"),
        (lambda: TABLE[["mass", "mass", "kind"]], "two columns named 'mass'"),
        (lambda: TABLE.assign(mass=np.inf), "^DataFrame, line 1"),
        (lambda: TABLE.assign(mass=[[1]] * 40), "holds lists"),
        (lambda: (X * np.nan, Y), "has NaN"),
        (lambda: {"a": X, "b": Y}, "`target` must name"),
        (lambda: ({"a": X, "b": X}, Y), "Give a space of your own"),
        (lambda: tf.data.Dataset.from_tensor_slices((X, Y)).repeat(), "never ends"),
        (lambda: tf.data.Dataset.range(1, 9).map(lambda n: (tf.ones([n]), n)), "one shape"),
    ],
)
def test_bad_data_is_refused_in_the_callers_terms(scripted, make, words):
    with pytest.raises(nas_runner.UsageError, match=words):
        nas_runner.search("mlp", data=make())
    assert nas_runner.list_studies() == []


def test_a_study_keeps_its_data_and_refuses_other_data(scripted):
    options = {"space": write_script("yield 1.0"), "trials": 1, "scale": "all"}
    study = nas_runner.search(data=TABLE, **options)
    with pytest.raises(nas_runner.UsageError, match="DataFrame holds other data"):
        nas_runner.search(data=TABLE.assign(mass=TABLE.mass**2), **options)
    assert nas_runner.search(data=TABLE.copy(), **options | {"trials": 2})["trials"]["complete"] == 2
    shutil.rmtree(Path(study["folder"], "data"))
    assert nas_runner.resume(study, trials=3)["trials"]["complete"] == 3


class Doubled(keras.layers.Layer):
    def call(self, x):
        return x * 2


def space_with(activation, offsets):
    def small(trial, spec):
        inputs = keras.Input(spec.input_shape)
        x = Doubled()(keras.layers.Dense(trial.suggest_int("units", 2, UNITS), activation)(inputs)) + float(offsets[1])
        model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(x))
        model.compile("sgd", spec.loss)
        return model

    return small


def test_a_function_is_written_with_only_what_it_uses():
    text = Path(write_space(space_with("relu", np.arange(2)), Path("one"), has_data=True)).read_text()
    assert "UNITS = 3\n" in text
    assert "TABLE" not in text
    partial = functools.partial(space_with("tanh", [0, 1]))
    build = runpy.run_path(write_space(partial, Path("two"), has_data=True))["build"]
    spec = nas_runner.Spec((3,), "regression", 1, None, "mse", [], None)
    assert build(optuna.trial.FixedTrial({"units": 2}), spec).count_params() == 11
    with pytest.raises(nas_runner.UsageError, match="'offsets', which cannot be sent"):
        write_space(space_with("relu", iter(own for own in "a")), Path("three"), has_data=True)


def test_a_written_function_keeps_its_closures_defaults_and_wrappers(tmp_path):
    def block(width):
        def layer():
            return width

        return layer

    def build(trial, spec):
        return 1

    @functools.wraps(build)
    def wrapped(trial, spec):
        return 1 + build(trial, spec)

    small, big, spaces = block(8), block(256), []

    def of_two_closures(trial, spec):
        return small() + big()

    def with_a_helper_named_build(trial, spec):
        return 3 * build(trial, spec)

    for width in (5, 6):

        def with_a_default(trial, spec, width=width):
            return width

        spaces.append(with_a_default)
    for number, space in enumerate([wrapped, of_two_closures, with_a_helper_named_build, spaces[0]]):
        written = runpy.run_path(write_space(space, tmp_path / str(number), has_data=True))
        assert written["build"](None, None) == space(None, None)


def test_a_dataset_gives_its_samples_however_it_is_batched():
    x = RANDOM.random((8, 4, 4)).astype("float32")
    samples = tf.data.Dataset.from_tensor_slices((x, x))
    whole = samples.batch(4, drop_remainder=True)
    for dataset in (samples, samples.batch(3), whole.prefetch(1), whole.unbatch()):
        np.testing.assert_array_equal(arrays_of(dataset, "data"), (x, x))


def test_a_function_and_a_dataframe_go_all_the_way():
    seen, table = [], TABLE.set_axis([f"row {n}" for n in range(40)])
    study = nas_runner.search(
        space_with("relu", np.arange(2)),
        data=table.assign(day=table.day - pd.Timedelta(days=1)),
        test_data=(table.drop(columns="kind"), table.kind),
        target="kind",
        trials=1,
        epochs=1,
        callbacks=[lambda _, trial: seen.append(trial.number)],
    )
    assert (study["study"], seen, type(study)) == ("small", [0], dict)
    new = table.iloc[::-1].drop(columns="kind")
    predicted = nas_runner.predict(study, new, keep="day")
    assert predicted.index.equals(new.index)
    assert predicted.day.equals(new.day)
    assert nas_runner.evaluate(study, table)["scores"] == pytest.approx(study["test"]["scores"], abs=1e-5)
    days = (new.day - pd.Timestamp(0)).dt.days
    inputs = {"mass": new.mass.astype("f4"), "day": days.astype("f4")}
    inputs |= {name: new[name].fillna("").astype(str).tolist() for name in ("island", "mixed")}
    own = nas_runner.best_model(study)({name: tf.constant(values) for name, values in inputs.items()})
    np.testing.assert_allclose(own[:, 0], predicted.probability_b, atol=1e-6)


def test_a_plain_array_takes_the_names_of_a_tables_columns():
    _, table = in_memory.write(X, Path("x"), "data", in_memory.Expected((), True, ("a", "b", "c"), labelled=False))
    assert list(table) == ["a", "b", "c"]


FUNCTIONS = [name for name in nas_runner.__all__ if inspect.isfunction(getattr(nas_runner, name))]
RIGHT = {
    "study": "s",
    "output": "out.keras",
    "model": "m.keras",
    "data": "d.csv",
    "space": "mlp",
    "objective": len,
    "trial": optuna.trial.FixedTrial({}),
    "name": "n",
    "x": keras.Input((2,)),
    "operations": {"none": None},
    "candidates": [keras.Input((2,))],
    "block": max,
    "low": 1,
    "high": 1,
}


@pytest.mark.parametrize("name", [*FUNCTIONS, "EvolutionSampler"])
@pytest.mark.parametrize("wrong", [object(), {1.5}, b"1"], ids=["object", "set", "bytes"])
def test_a_wrong_type_is_refused_by_the_arguments_name(name, wrong):
    function = getattr(nas_runner, name)
    parameters = inspect.signature(function).parameters
    right = RIGHT | ({"study": optuna.create_study()} if name == "optimize" else {})
    required = {key: right.get(key) for key, own in parameters.items() if own.default is own.empty}
    for key in parameters:
        with pytest.raises(nas_runner.UsageError, match=rf"\b{key}\b"):
            function(**required | {key: wrong})
