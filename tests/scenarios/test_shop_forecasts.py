"""Many series with known columns, from a search to an exported model."""

import importlib
from pathlib import Path

import keras
import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import DENSE, cli, write_space
from test_forecasts import FLAT

import nas_runner
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file
from nas_runner.options.table import DataOptions

WEEK = np.array([0.8, 0.9, 1.0, 1.0, 1.2, 1.5, 0.6])


def shops(days=200):
    random, dates, frames = np.random.default_rng(0), pd.date_range("2024-01-01", periods=days), []
    for (store, item), level in {("a", "tea"): 5, ("a", "milk"): 500, ("b", "tea"): 50_000, ("b", "milk"): 20}.items():
        offer = random.random(days) < 0.25
        units = level * WEEK[dates.day_of_week] * np.where(offer, 2, 1) * random.normal(1, 0.02, days)
        frames.append(pd.DataFrame({"store": store, "item": item, "day": dates, "offer": offer * 1, "units": units}))
    return pd.concat(frames, ignore_index=True)


def with_plan(frame):
    is_plan = frame.day > frame.day.max() - pd.Timedelta("7D")
    return frame.assign(units=frame.units.mask(is_plan)), frame[is_plan]


def test_auto_uses_the_plan_and_gets_small_and_large_series_right():
    planned, truth = with_plan(frame := shops())
    planned.to_csv("sales.csv", index=False)
    flags = ["--forecast=7", "--group=store", "--group=item", "--known=offer", "--quantiles=0.1,0.9", "--seed=0"]
    said = cli("search", "--data=sales.csv", "--target=units", *flags, "--trials=1", "--epochs=30").stdout
    assert "loses to that guess on none of the 4 series" in " ".join(said.split())
    study = nas_runner.show("auto")
    assert study["ensemble"]["value"] == pytest.approx(study["best"]["metrics"]["val_mase"], rel=1e-4)
    nas_runner.export("auto", "m.keras")
    found = nas_runner.predict("m.keras", "sales.csv").assign(day=lambda own: pd.to_datetime(own.day))
    both = truth.merge(found, on=["store", "item", "day"], suffixes=("_true", ""))
    assert len(both) == 28
    assert (both.units / both.units_true - 1).abs().max() < 0.15
    assert ((both["units_q0.1"] < both["units_q0.9"]) & (both["units_q0.9"] < 1.3 * both.units)).all()

    window, own = 91, planned[(planned.store == "a") & (planned.item == "milk")]
    rows = own.assign(offer_ahead=own.offer.shift(-7), day=(own.day - pd.Timestamp(0)).dt.days)[-window - 7 : -7]
    given = {name: keras.ops.convert_to_tensor([rows[name].tolist()]) for name in rows}
    stock = keras.saving.load_model("m.keras")(given)
    assert np.ravel(stock) == pytest.approx(found.iloc[:7, -3:].to_numpy().ravel(), rel=1e-4)

    scores = nas_runner.evaluate("auto", frame)
    assert scores["scores"].keys() == {"mae", "rmse", "mase", "smape", "wql"}
    assert 0.6 < scores["coverage"] < 0.97
    assert "mase by step" in Path(nas_runner.report("auto", "report.html")["path"]).read_text()
    for suffix in ("onnx", "tflite"):
        assert nas_runner.export("auto", f"m.{suffix}")["check"]["rows"]


@pytest.mark.parametrize("metric", ["val_mae", "val_smape", "val_wql"])
def test_a_space_of_ones_own_is_scored_in_the_targets_units(metric):
    frame = shops().assign(other=lambda own: own.units / 50)
    options = {"target": ["units", "other"], "forecast": 2, "window": 7, "quantiles": [0.2, 0.8], "metric": metric}
    options |= {"group": ["store", "item"]} if metric != "val_mae" else {"drop": ["store", "item"]}
    frame = frame if metric != "val_mae" else frame[200:400]
    is_early = frame.day < "2024-06-01"
    data = {"data": frame[is_early], "validation_data": frame[~is_early]}
    study = nas_runner.search(write_space(DENSE, FLAT), **data, **options, trials=1, epochs=3, seed=0)
    scores = nas_runner.evaluate("space", frame[~is_early])["scores"]
    assert study["best"]["value"] == pytest.approx(scores[metric[4:]], rel=0.4 if metric == "val_wql" else 1e-3)
    assert "scaled_mae" in study["best"]["metrics"]


@pytest.mark.parametrize("ensemble", [False, True])
def test_the_final_model_has_learned_from_the_latest_rows(ensemble):
    """An offer does nothing until the rows that are held out, and from then on doubles the sales."""
    frame = shops(400).query("store == 'a' and item == 'tea'")[["day", "offer"]]
    frame["offer"] *= frame.index > 330
    frame["units"] = 10 + 10 * frame.offer + np.random.default_rng(0).normal(0, 0.1, 400)
    options = {"target": "units", "forecast": 1, "known": "offer", "window": 2, "ensemble": ensemble}
    space = write_space(DENSE, FLAT.replace("Dense(spec.outputs, spec.activation)", "Dense(1, None, True, 'zeros')"))
    nas_runner.search(space, data=frame, **options, trials=1, epochs=60, seed=0, validation_split=0.2)
    nas_runner.export("space", "searched.keras", trial=0)
    final, searched = (nas_runner.evaluate(own, frame[330:])["scores"]["mae"] for own in ("space", "searched.keras"))
    assert final < searched / 2
    assert nas_runner.export("space", "small.tflite", quantize=True)["check"]["scored_on"] is None


@pytest.mark.parametrize(
    "options",
    [
        {"group": ("store", "item"), "window": 1},
        {"group": ("store", "item"), "known": ("code",), "target": ("units", "offer")},
    ],
    ids=["bare", "everything"],
)
def test_each_start_of_nbeats_is_whole(options):
    shops(60).assign(code=lambda own: "c" + (own.index % 20).astype(str)).to_csv("log.csv", index=False)
    options = DataOptions(**{"target": "units", "forecast": 3} | options)
    manifest = prepare(read_file(Path("log.csv"), options, []), Path("data"), options, [], embeds=True)
    spec = manifest.spec(Path("data"), manifest.rows["train"], 1)
    module, (x, y) = importlib.import_module("search_spaces.nbeats"), spec.sample(8)
    for params in module.TRAITS["portfolio"]:
        outputs = np.asarray(module.build(optuna.trial.FixedTrial(params), spec)(x))
        assert (outputs.shape, np.isfinite(outputs).all()) == (y.shape, True)


@pytest.mark.parametrize("shift", [0, -100], ids=["positive", "signed"])
def test_padding_does_not_blur_the_classical_forecast_of_a_young_series(shift):
    values = np.resize(100 * WEEK, 24) + shift
    shops().to_csv("log.csv", index=False)
    options = DataOptions(target="units", forecast=3, group=("store", "item"), window=70)
    manifest = prepare(read_file(Path("log.csv"), options, []), Path("data"), options, [], embeds=True)
    trial = optuna.trial.FixedTrial({"kind": "classical", "reach": 1.0})
    model = importlib.import_module("search_spaces.nbeats").build(trial, manifest.spec(Path("data"), 1, 1))
    x = np.zeros((1, *manifest.input_shape), "float32")
    x[0, :, 0] = np.pad(values[:21], (49, 0), "edge")
    x, units = manifest.problem.units_of(x)
    assert np.ravel(model(x)) * units.item() == pytest.approx(values[21:], abs=4)
