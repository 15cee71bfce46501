"""Forecasts from a search to their scores, beside the guesses that need no model."""

import importlib
import io
from pathlib import Path

import keras
import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import DENSE, cli, trials_of, write_space

import nas_runner
from nas_runner.data.prepare import prepare
from nas_runner.data.problems.forecast.intervals import Errors, Intervals
from nas_runner.data.readers.registry import read_file
from nas_runner.options.table import DataOptions

FLAT = """
    def build(trial, spec):
        inputs = keras.Input(spec.input_shape)
        outputs = keras.layers.Dense(spec.outputs, spec.activation)(keras.layers.Flatten()(inputs))
        model = keras.Model(inputs, outputs)
        model.compile(keras.optimizers.Adam(0.01), spec.loss, metrics=spec.metrics)
        return model
"""


def waves(rows=900, seed=0):
    """Two targets of very different sizes, which follow the time of day."""
    noise, angle = np.random.default_rng(seed).normal(0, 0.3, (2, rows)), np.arange(rows) * np.pi / 12
    columns = {"load": 5000 + 900 * (np.sin(angle) + noise[0]), "price/kWh": 0.3 + 0.01 * (np.cos(angle) + noise[1])}
    return pd.DataFrame({"at": pd.date_range("2024-01-01", periods=rows, freq="h"), **columns})


def test_auto_forecasts_two_targets_with_intervals_and_every_way_to_score_it_agrees():
    frame, names = waves(1500), ["load", "price/kWh"]
    frame[:900].to_csv("train.csv", index=False)
    test = frame[900:].reset_index(drop=True)
    test.loc[100, "load"] = np.nan
    test.to_csv("test.csv", index=False)
    flags = ["--target=load", "--target=price/kWh", "--forecast=6", "--quantiles=0.1,0.9", "--window=48", "--seed=0"]
    said = cli("search", "--data=train.csv", "--test-data=test.csv", *flags, "--trials=2", "--epochs=3").stdout
    assert {trial.params["family"] for trial in trials_of("auto")} == {"forecaster", "linear"}
    assert "On the validation rows: The model beats guessing the last season" in said
    nas_runner.export("auto", "m.keras")

    after = pd.read_csv(io.StringIO(cli("predict", "m.keras", "--data=test.csv").stdout))
    assert list(after) == ["at", *(name + suffix for name in names for suffix in ("", "_q0.1", "_q0.9"))]
    assert after["at"].tolist() == waves(1506)["at"][1500:].astype(str).tolist()
    window = {
        "load": test.load,
        "price_kWh": test["price/kWh"],
        "at": (test["at"] - pd.Timestamp(0)) / pd.Timedelta("1D"),
    }
    stock = keras.saving.load_model("m.keras")({name: own.to_numpy()[None, -48:] for name, own in window.items()})
    assert np.reshape(stock, (6, 6)) == pytest.approx(after.iloc[:, 1:].to_numpy(), rel=1e-4)

    backtest = nas_runner.predict("m.keras", "test.csv", backtest=True)
    assert (list(backtest)[:3], len(backtest)) == (["origin", "step", "load"], (600 - 47) * 6)
    scored = backtest[backtest.origin < 594]
    truth = test[names].to_numpy()[scored.origin + scored.step]
    errors = truth - scored[names].to_numpy()
    low, high = (scored[[name + suffix for name in names]].to_numpy() for suffix in ("_q0.1", "_q0.9"))
    covered = ((low <= truth) & (truth <= high))[np.isfinite(truth)].mean()
    last = truth - test[names].ffill().to_numpy()[scored.origin]
    for scores in (nas_runner.evaluate("m.keras", "test.csv"), nas_runner.show("auto")["test"]):
        assert scores["scores"]["mae"] == pytest.approx(np.nanmean(np.abs(errors)), rel=1e-3)
        assert scores["scores"]["scaled_mse"] == pytest.approx(
            np.nanmean((errors / frame[names].std().values) ** 2), 0.1
        )
        assert scores["by_step"][5]["scores"]["mae"] == pytest.approx(np.nanmean(np.abs(errors[5::6])), rel=1e-3)
        assert scores["by_target"][1]["scores"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors[:, 1] ** 2)), rel=1e-3)
        assert scores["by_target"][1]["scores"]["rmse"] < 0.0036  # the noise alone gives 0.003
        assert scores["other_baselines"]["the last value"]["mae"] == pytest.approx(np.nanmean(np.abs(last)), rel=1e-3)
        assert scores["coverage"] == pytest.approx(covered, abs=1e-3)
    assert 0.72 < covered < 0.88
    shown = cli("evaluate", "m.keras", "--data=test.csv").stdout
    assert all(words in shown for words in ("by step", "* the forecast", "The 80% interval holds", "model beats"))


def test_a_space_of_ones_own_forecasts_and_is_told_that_it_does_not_beat_a_random_walk():
    walk = pd.DataFrame({"rate": 100 + np.random.default_rng(0).normal(size=400).cumsum()})
    walk.to_csv("walk.csv", index=False)
    study = nas_runner.search(write_space(DENSE, FLAT), data="walk.csv", forecast=3, trials=1, epochs=2, folds=2)
    assert (study["baseline"]["name"], study["baseline"]["is_beaten"]) == ("the last value", False)
    assert study["baseline"]["value"] == pytest.approx(1.1, rel=0.15)  # the mean of 0.8 * sqrt(step)
    assert "does not beat guessing the last value" in cli("show", "space").stdout
    nas_runner.retrain("space", seeds=0, epochs=2)
    nas_runner.export("space", "m.keras")
    assert nas_runner.predict("m.keras", "walk.csv").step.tolist() == [1, 2, 3]
    assert "does not beat guessing the last value" in nas_runner.evaluate("m.keras", "walk.csv")["verdict"]
    walk[:5].to_csv("short.csv", index=False)
    with pytest.raises(nas_runner.UsageError, match="at most 5 rows in a series, but a window needs 32"):
        nas_runner.predict("m.keras", "short.csv")

    write_space(DENSE, FLAT.replace("keras.layers.Flatten()(inputs)", "inputs"), name="steps.py")
    with pytest.raises(nas_runner.UsageError, match=r"must be spec.outputs \(3\) values in one axis"):
        nas_runner.search("steps.py", data="walk.csv", forecast=3, trials=1)


@pytest.mark.parametrize("target", ["load", "state"])
def test_a_horizon_is_compared_with_the_last_value_and_the_last_season(target):
    frame = waves(300)[["at", "load"]].assign(state=np.repeat(["on", "off"] * 3, 50))
    frame.to_csv("log.csv", index=False)
    frame.assign(at=frame["at"] - pd.Timedelta(days=70)).to_csv("earlier.csv", index=False)
    options = {
        "data": "earlier.csv",
        "test_data": "log.csv",
        "target": target,
        "window": 24,
        "horizon": 2,
        "split": "time",
    }
    study = nas_runner.search(write_space(DENSE, FLAT.replace("0.01", "1e-5")), trials=1, epochs=1, **options)
    nas_runner.export("space", "m.keras")
    values = frame[target].to_numpy()
    for scores in (nas_runner.evaluate("m.keras", "log.csv"), study["test"]):
        baselines = {scores["baseline_is"]: scores["baseline"], **scores["other_baselines"]}
        for name, earlier in (("the last value", values[23:-2]), ("the last season", values[1:-24])):
            if target == "load":
                assert baselines[name]["mae"] == pytest.approx(np.abs(values[25:] - earlier).mean(), rel=1e-4)
            else:
                assert baselines[name]["accuracy"] == pytest.approx((values[25:] == earlier).mean())
        assert scores["baseline_is"] == ("the last season" if target == "load" else "the last value")
        assert "does not beat" in scores["verdict"]
    assert not study["baseline"]["is_beaten"]
    with pytest.raises(nas_runner.UsageError, match="`backtest` is for a model that was searched with `forecast`"):
        nas_runner.predict("m.keras", "log.csv", backtest=True)


@pytest.mark.parametrize(("windows", "in_training"), [(15, 1), (2000, 1), (2000, 0.2)])
def test_intervals_hold_their_share_when_a_series_grows_livelier_or_a_model_overfits(windows, in_training):
    random = np.random.default_rng(0)

    def errors_and_spreads(count, size):
        spreads = size * random.uniform(1, 3, (count, 2))
        return random.normal(size=(count, 40, 2)) * spreads[:, None] * np.linspace(1, 2, 40)[:, None], spreads

    errors, spreads = errors_and_spreads(windows, 1)
    intervals = Intervals.fit(
        Errors(*errors_and_spreads(windows, 1)), Errors(errors * in_training, spreads), (0.1, 0.9)
    )
    errors, spreads = errors_and_spreads(2000, 2)
    widths = (spreads + intervals.floor)[:, None, :, None] * np.array(intervals.offsets)
    forecast, low, high = np.moveaxis(widths, -1, 0)
    assert not forecast.any()
    assert ((low < errors) & (errors < high)).mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("family", ["linear", "forecaster"])
@pytest.mark.parametrize(("window", "columns"), [(1, ["load"]), (50, ["at", "load", "price/kWh"])])
def test_each_start_of_a_family_is_whole_and_follows_the_level_of_its_window(family, window, columns):
    waves(200)[columns].to_csv("log.csv", index=False)
    options = DataOptions(target="load", forecast=3, window=window)
    manifest = prepare(read_file(Path("log.csv"), options, []), Path("data"), options, [])
    spec = manifest.spec(Path("data"), manifest.rows["train"], 1)
    module, (x, y) = importlib.import_module(f"search_spaces.{family}"), spec.sample(8)
    raised = x + np.eye(x.shape[2], dtype="float32")[0] * 10
    for params in module.TRAITS["portfolio"]:
        trial = optuna.trial.FixedTrial(params)  # which warns of a value that is out of its range
        model = module.build(trial, spec)
        model.set_weights([weight + 0.01 for weight in model.get_weights()])
        assert model(x).shape == y.shape
        assert np.asarray(model(raised)) == pytest.approx(np.asarray(model(x)) + 10, abs=1e-2)
