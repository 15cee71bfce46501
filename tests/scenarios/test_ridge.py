"""Ridge heads, and the families for series."""

import importlib
from pathlib import Path

import keras
import numpy as np
import optuna
import pytest
from helpers import DENSE, STORAGE, cli, trials_of, write_space
from sklearn.linear_model import Ridge

import nas_runner
from nas_runner.answer.current import answer_of
from nas_runner.answer.scoring import validation_scores
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.options.table import DataOptions
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.worker.fit.ridge_solver import solve_ridge

FROZEN = """
    def build(trial, spec):
        inputs = keras.Input(spec.input_shape)
        x = keras.layers.Dense(300, "tanh", trainable={trainable})(inputs)
        model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(x))
        model.compile("sgd", spec.loss, metrics=spec.metrics)
        return model

    def fit_options(trial):
        return {{"ridge": True}}
"""


@pytest.mark.parametrize("width", [5, 80])
def test_the_closed_form_gives_what_a_fit_without_each_row_gives(width):
    random = np.random.default_rng(0)
    x, weights = random.normal(3, 2, (30, width)), random.uniform(0.5, 2, 30)
    y = x[:, :2] + random.normal(size=(30, 2))
    solution = solve_ridge(x, y, weights, has_classes=False)
    scaled = x / (x.std(axis=0) + 1e-3 * x.std(axis=0).mean())

    def fitted(rows):
        return Ridge(solution.penalty).fit(scaled[rows], y[rows], weights[rows])

    assert x @ solution.kernel + solution.bias == pytest.approx(fitted(slice(None)).predict(scaled), abs=1e-5)
    refitted = [fitted(np.arange(30) != row).predict(scaled[[row]])[0] for row in range(30)]
    assert solution.left_out == pytest.approx(np.array(refitted), abs=1e-5)


def test_features_that_never_vary_give_the_mean():
    solution = solve_ridge(np.ones((6, 3)), np.arange(6.0)[:, None], np.ones(6), has_classes=False)
    assert np.ones(3) @ solution.kernel + solution.bias == pytest.approx([2.5])


def test_a_left_out_row_is_not_learned_by_heart():
    """The labels are random, and 300 features could fit them all."""
    random = np.random.default_rng(0)
    np.savez("noise.npz", x=random.normal(size=(100, 20)), y=random.integers(2, size=100))
    space = write_space(DENSE, FROZEN.format(trainable=False))
    options = {"data": "noise.npz", "ensemble": True, "trials": 1, "seed": 0, "class_weight": "balanced"}
    study = nas_runner.search(space, metric="val_auc", epochs=9, **options)
    assert study["best"]["value"] == pytest.approx(study["ensemble"]["value"], abs=1e-3)
    assert study["best"]["value"] < 0.65
    assert (study["best"]["trainer"], study["best"]["epochs"]) == ("ridge", 1)
    assert study["ensemble"]["members"][0]["folds"] == [0]
    assert "by solving the last layer as a ridge regression" in cli("show", "space", "--trial", 0).stdout
    with Database(Location.parse(STORAGE)) as database:  # as the report scores it
        stored = database.get("space")
        assert validation_scores(stored, answer_of(stored))["scores"]["auc"] == pytest.approx(
            study["best"]["value"], abs=1e-3
        )


@pytest.mark.parametrize("split", [{"folds": 2, "split": "time"}, {"validation_split": 0.3}])
def test_rows_that_are_held_out_in_one_piece_are_not_trained_on(split):
    x = np.random.default_rng(0).normal(size=(90, 3))
    np.savez("line.npz", x=x, y=x @ [1, 2, 3.0])
    space = write_space(DENSE, FROZEN.format(trainable=False))
    study = nas_runner.search(space, data="line.npz", trials=1, seed=0, **split)
    assert study["best"]["epochs"] == split.get("folds", 1)
    assert study["best"]["metrics"]["mae"] < study["best"]["metrics"]["val_mae"] < 0.3
    assert nas_runner.retrain("space", seeds=1)["retrained"]["epochs"] == 1


def test_numpy_gets_no_more_threads_than_the_trial_has_cores(tiny_npz):
    build = """
        def build(trial, spec):
            import threadpoolctl, tensorflow as tf
            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
            trial.set_user_attr("spare", max(pools) - tf.config.threading.get_intra_op_parallelism_threads())
            return dense(spec)
    """
    nas_runner.search(write_space(DENSE, build), study="s", data=tiny_npz, trials=2, workers=2, epochs=1)
    assert [trial.user_attrs["spare"] for trial in trials_of()] == [0, 0]


def test_a_model_with_other_trainable_layers_is_refused(tiny_npz):
    with pytest.raises(nas_runner.UsageError, match="has no other trainable weights"):
        nas_runner.search(write_space(DENSE, FROZEN.format(trainable=True)), data=tiny_npz, trials=1)


def write_series(name, seed, *, has_classes=True, rows=45):
    """Two channels of unequal lengths with gaps. The label follows how fast the second one swings."""
    random, lines = np.random.default_rng(seed), []
    for row in range(rows):
        pace, length = (row % 3 + 1 if has_classes else random.uniform(1, 3)), 60 - row % 20
        channels = random.normal(0, 0.2, (2, length))
        channels[1] += np.sin(np.arange(length) * pace / 4 + random.uniform(0, 6))
        channels[:, random.integers(length - 1)] = np.nan
        lines.append(":".join([*(",".join(map(str, own)).replace("nan", "?") for own in channels), str(pace)]))
    header = "@classLabel true 1 2 3" if has_classes else "@targetLabel true"
    Path(name).write_text("\n".join([header, "@data", *lines]))


@pytest.mark.parametrize("has_classes", [True, False])
def test_auto_joins_one_ridge_for_all_rows_with_a_network_for_each_fold(has_classes):
    write_series("a_TRAIN.ts", 0, has_classes=has_classes)
    write_series("a_TEST.ts", 1, has_classes=has_classes)
    study = nas_runner.search(data="a_TRAIN.ts", test_data="a_TEST.ts", trials=2, epochs=6, folds=2, seed=0)
    assert [trial.params["family"] for trial in trials_of("auto")] == ["inception", "rocket"]
    network, ridge = (HeldOut.read(Path(study["folder"], f"members/{trial}.npz")) for trial in (0, 1))
    assert np.array_equal(network.truth, ridge.truth)
    assert {member["trial"]: len(member["folds"]) for member in study["ensemble"]["members"]} == {0: 2, 1: 1}
    nas_runner.export("auto", "m.keras")
    scores = nas_runner.evaluate("m.keras", "a_TEST.ts")["scores"]
    assert scores == pytest.approx(study["test"]["scores"], rel=0.01)
    assert scores["accuracy" if has_classes else "r2"] > 0.85


def test_a_network_that_validates_only_late_is_still_scored_when_its_time_is_up():
    write_series("a_TRAIN.ts", 0)
    study = nas_runner.search("inception", data="a_TRAIN.ts", ensemble=True, trials=1, epochs=10**5, folds=2, timeout=8)
    assert study["best"]["ending"] == "time-up"
    assert nas_runner.timings("inception").val_loss.count() == 2


@pytest.mark.parametrize("family", ["rocket", "inception"])
@pytest.mark.parametrize("shape", [(1, 1), (7,), (301, 6)])
def test_each_start_of_a_family_builds_for_any_shape(family, shape):
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(10, *shape)), y=np.arange(10) % 2)
    manifest = prepare(read_file(Path("a.npz"), DataOptions(), []), Path("data"), DataOptions(), [])
    spec, module = manifest.spec(Path("data"), 8, 1), importlib.import_module(f"search_spaces.{family}")
    for params in module.TRAITS["portfolio"]:
        model = module.build(optuna.trial.FixedTrial(params), spec)
        assert np.isfinite(keras.ops.convert_to_numpy(model(spec.sample(3)[0]))).all()
