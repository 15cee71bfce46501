"""Lists of spaces, the space `auto`, its families for tables, and where a search starts."""

import importlib
from pathlib import Path

import keras
import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import DENSE, cli_json, trials_of, write_space

import nas_runner
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file
from nas_runner.jobs.inputs import checked_inputs
from nas_runner.options.settings.auto import with_auto_defaults
from nas_runner.options.settings.budget import Budget
from nas_runner.options.table import DataOptions
from nas_runner.tuning.spaces.file import SpaceFile

NARROW = """
    TRAITS = {"scale": "all", "portfolio": [{"units": 3}, {"units": 2}]}

    def build(trial, spec):
        units = trial.suggest_int("units", 2, 4)
        assert trial.params == {"units": units}
        return dense(spec, units)
"""
WIDE = """
    TRAITS = {"scale": "all"}

    def build(trial, spec):
        return dense(spec, trial.suggest_int("units", 20, 40))

    def fit_options(trial):
        return {"batch_size": trial.suggest_categorical("batch", [8])}
"""


def write_table(name, seed=0, rows=400):
    """The target follows a category of 150 levels, and a skewed number with gaps."""
    random = np.random.default_rng(seed)
    shops, income = random.integers(150, size=rows), np.exp(random.normal(0, 2, rows))
    label = np.random.default_rng(9).normal(0, 3, 150)[shops] + np.log(income)
    frame = pd.DataFrame(
        {"shop": [f"shop {n}" for n in shops], "income": income, "side": random.choice(["l", "r"], rows)}
    )
    frame.loc[::9, "income"] = np.nan
    frame.assign(label=label).to_csv(name, index=False)
    return frame


def test_a_list_keeps_its_families_parameters_apart_and_outlives_their_files(tiny_npz):
    write_space(DENSE, NARROW, name="narrow.py")
    write_space(DENSE, WIDE, name="wide.py")
    study = cli_json("search", "narrow.py", "wide.py", "--data", tiny_npz, "--trials=2", "--epochs=1")
    assert study["study"] == "narrow+wide"
    for name in ("narrow.py", "wide.py"):
        Path(name).unlink()
    nas_runner.resume("narrow+wide", trials=3)
    first, second, third = (trial.params for trial in trials_of("narrow+wide"))
    assert (first, third) == ({"family": "narrow", "narrow.units": 3}, {"family": "narrow", "narrow.units": 2})
    assert second.keys() == {"family", "wide.units", "wide.batch"}
    assert set(nas_runner.timings("narrow+wide").query("trial == 1").steps) == {8}
    assert nas_runner.retrain("narrow+wide", trial=1, epochs=1)["retrained"]["trial"] == 1


def test_lists_that_cannot_work_are_refused(tiny_npz):
    write_space(DENSE, NARROW, name="mlp.py")
    write_space("def objective(trial): return 0", name="script.py")
    for spaces, words in ((["mlp", "mlp.py"], "Two of the spaces"), (["mlp", "script.py:objective"], "is a script")):
        with pytest.raises(nas_runner.UsageError, match=words):
            nas_runner.search(spaces, data=tiny_npz)
    with pytest.raises(nas_runner.UsageError, match="nothing to search"):
        nas_runner.search()


def test_auto_picks_its_families_by_the_data():
    write_table("t.csv")
    Path("a_TRAIN.tsv").write_text("1\t0.1\t0.2\t0.3\n2\t0.3\t0.2\t0.1\n" * 9)
    for name, shape in (("flat", (5,)), ("series", (30, 2)), ("images", (9, 9))):
        np.savez(name, x=np.ones((20, *shape)), y=np.arange(20) % 2)
    cases = {
        ("boosted", "realmlp", "tabm"): [{"data": "t.csv"}, {"data": "flat.npz"}],
        ("inception", "rocket"): [{"data": "a_TRAIN.tsv"}, {"data": "series.npz"}],
        ("conv1d", "rnn"): [{"data": "t.csv", "window": 4}],
        ("forecaster", "linear"): [{"data": "t.csv", "forecast": 4}],
        ("nbeats",): [
            {"data": "t.csv", "forecast": 4, "group": "a"},
            {"data": "t.csv", "forecast": 4, "known": ("a",)},
        ],
        ("conv2d",): [{"data": "images.npz"}],
    }
    for families, options in cases.items():
        assert {tuple(checked_inputs({"space": "auto", **each})[1]["families"]) for each in options} == {families}


def test_auto_takes_a_minute_and_an_ensemble_unless_it_is_told_otherwise():
    def filled(**options):
        found = with_auto_defaults({"space": "auto", **options})
        return found.get("timeout"), found["ensemble"], found.get("chooses_split", False)

    assert filled() == (60, True, True)
    assert filled(trials=3, validation_split=0.2) == (None, True, False)
    assert filled(metric=["val_loss", "latency_ms"]) == filled(ensemble=False) == (60, False, False)


def test_auto_learns_a_category_of_many_levels_and_stock_keras_predicts_as_the_trials_did():
    write_table("train.csv", rows=1500)
    new = write_table("new.csv", 1)
    study = nas_runner.search(data="train.csv", test_data="new.csv", trials=3, epochs=25, folds=2, seed=0)
    assert [trial.params["family"] for trial in trials_of("auto")] == ["boosted", "realmlp", "tabm"]
    assert [entry["trainer"] for entry in study["trainers"]] == ["compiled", "learner"]
    assert all(trial["value"] < 0.45 for trial in study["top"])  # of the target's variance
    nas_runner.export("auto", "m.keras")
    inputs = {"shop": new.shop.to_numpy(object), "income": new.income.to_numpy(), "side": new.side.to_numpy(object)}
    errors = keras.saving.load_model("m.keras").predict(inputs, verbose=0)[:, 0] - pd.read_csv("new.csv").label
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(study["test"]["scores"]["rmse"], rel=1e-4)


@pytest.mark.parametrize(("task", "outputs"), [("regression", 1), ("binary", 1), ("multiclass", 3)])
def test_tabm_trains_each_member_on_its_own_loss_and_validates_their_mean(task, outputs):
    tabm = importlib.import_module("search_spaces.tabm")
    random = np.random.default_rng(0)
    each = random.normal(size=(16, 4, outputs)).astype("float32")
    y = random.integers(max(2, outputs), size=(16, 1)).astype("float32")
    loss = {
        "regression": keras.losses.MeanSquaredError(),
        "binary": keras.losses.BinaryCrossentropy(from_logits=True),
        "multiclass": keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    }[task]
    inputs = keras.Input(each.shape[1:])
    model = keras.Model(inputs, tabm.mean_of_members(inputs, task))
    in_training = float(loss(y, model(each, training=True)) + sum(model.losses))
    assert in_training == pytest.approx(np.mean([loss(y, each[:, member]) for member in range(4)]), rel=1e-5)
    assert float(loss(y, model(each)) + sum(model.losses)) == pytest.approx(float(loss(y, each.mean(axis=1))), rel=1e-5)


@pytest.mark.parametrize("family", ["realmlp", "tabm"])
@pytest.mark.parametrize("columns", [["shop"], ["side"], ["income"]])
def test_a_family_builds_for_each_kind_of_column_alone(family, columns):
    write_table("t.csv")
    pd.read_csv("t.csv")[[*columns, "label"]].to_csv("t.csv", index=False)
    manifest = prepare(read_file(Path("t.csv"), DataOptions(), []), Path("data"), DataOptions(), [], embeds=True)
    spec = manifest.spec(Path("data"), manifest.rows["train"], 1)
    model = importlib.import_module(f"search_spaces.{family}").build(optuna.create_study().ask(), spec)
    x, _ = spec.sample(10**6)
    assert np.array_equal(x, np.load("data/train.x.npy"), equal_nan=True)
    assert np.ptp(model(x).numpy()) > 0


def test_a_warm_start_fits_the_best_of_another_study_to_a_changed_space(scripted):
    draw = "x, kind = trial.suggest_float('x', 0, {}), trial.suggest_categorical('kind', {})\nyield -x"
    scripted(draw.format(10, ["a", "b"]), study="old", trials=2, enqueue=["x=9,kind=b", "x=2,kind=a"])
    changed = draw.format(5, ["a", "c"]) + " + trial.suggest_int('new', 0, 0)"
    scripted(changed, trials=2, warm_start="old", enqueue="x=1")
    scripted(trials=4, warm_start="old")
    enqueued, best, second, later = (trial.params for trial in trials_of())
    assert (enqueued["x"], best["x"], second) == (1, 5, {"x": 2, "kind": "a", "new": 0})
    assert later["x"] not in (2, 5)
    with pytest.raises(nas_runner.UsageError, match="olt"):
        scripted(study="other", warm_start="olt")
    assert {study["study"] for study in nas_runner.list_studies()} == {"old", "s"}


def test_a_warm_start_carries_over_between_a_space_and_a_list_that_has_it(tiny_npz):
    spaces = [write_space(DENSE, NARROW, name="narrow.py"), write_space(DENSE, WIDE, name="wide.py")]
    options = {"data": tiny_npz, "trials": 1, "epochs": 1}
    nas_runner.search("wide.py", enqueue="units=33", **options)
    both = nas_runner.search(spaces, warm_start="wide", **options)
    assert both["best"]["params"] == {"family": "wide", "wide.units": 33, "wide.batch": 8}
    assert (
        nas_runner.search("wide.py", study="again", warm_start="narrow+wide", **options)["best"]["params"]["units"]
        == 33
    )


def test_a_slower_machine_gets_fewer_epochs_for_a_table():
    write_table("t.csv", rows=1500)
    manifest = prepare(read_file(Path("t.csv"), DataOptions(), []), Path("data"), DataOptions(), [])
    cost = SpaceFile.read("tabm").traits.cost
    quick, slow = (Budget(20, probe_seconds=probe).epochs(manifest, cost) for probe in (0.2e-3, 0.4e-3))
    assert quick == Budget(20).epochs(manifest, cost) > 20
    assert slow == pytest.approx(quick / 2, abs=1)


@pytest.mark.parametrize("family", ["boosted", "realmlp", "tabm"])
def test_a_portfolio_sets_each_parameter_of_its_family_within_its_range(family):
    write_table("t.csv")
    manifest = prepare(read_file(Path("t.csv"), DataOptions(), []), Path("data"), DataOptions(), [], embeds=True)
    module, trial = importlib.import_module(f"search_spaces.{family}"), optuna.create_study().ask()
    module.build(trial, spec := manifest.spec(Path("data"), manifest.rows["train"], 1))
    module.fit_options(trial, spec)
    for params in module.TRAITS["portfolio"]:
        optuna.trial.create_trial(params=params, distributions=trial.distributions, value=0)  # which checks them
        assert params.keys() == trial.params.keys()
