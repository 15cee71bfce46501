"""`retrain --data` fits a study's answer to later data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, write_space

import nas_runner

BUILD = "def build(trial, spec): return dense(spec, trial.suggest_int('units', 16, 24), 0.2)"


def shops(count, seed, levels):
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=count).round(4), random.choice([*levels], count)
    return pd.DataFrame({"price": x + pd.Series(shop).map(levels), "x": x, "shop": shop, "note": random.random(count)})


@pytest.mark.parametrize("options", [{}, {"ensemble": True, "folds": 2}], ids=["one-model", "ensemble"])
def test_a_grown_file_gives_a_model_that_knows_its_new_category(options):
    old, levels = shops(300, 0, {"a": 0, "b": 2}), {"a": 0, "b": 2, "c": 9}
    old.to_csv("d.csv", index=False)
    options = options | {"data": "d.csv", "target": "price", "drop": "note", "trials": 2, "epochs": 25, "seed": 1}
    searched = nas_runner.search(write_space(DENSE, BUILD), study="s", **options)
    pd.concat([old, shops(200, 1, levels)]).iloc[:, ::-1].to_csv("d.csv", index=False)
    with pytest.raises(nas_runner.UsageError, match="retrain STUDY --data"):
        nas_runner.resume("s", trials=3)
    assert "on 40 rows that neither had seen" in cli("retrain", "s", "--data", "d.csv").stdout
    study = nas_runner.show("s")
    comparison = study["retrained"]["comparison"]
    assert comparison["new"]["rmse"] < 1 < 2 < comparison["old"]["rmse"]
    if searched["ensemble"]:
        before, after = (
            [(own["trial"], own["weight"]) for own in each["ensemble"]["members"]] for each in (searched, study)
        )
        assert before == after
    nas_runner.export("s", "new.keras")
    assert nas_runner.evaluate("new.keras", shops(99, 2, levels))["scores"]["rmse"] < 1
    assert Path(nas_runner.report("s", "report.html")["path"]).exists()

    assert nas_runner.resume("s", trials=4)["retrained"] == study["retrained"]
    with pytest.raises(nas_runner.UsageError, match="later data"):
        nas_runner.retrain("s")
    with pytest.raises(nas_runner.UsageError, match="lacks the column 'shop'"):
        nas_runner.retrain("s", data=old.drop(columns="shop"))
    # The rows of the second file are now as old as the first one's.
    third = pd.concat([shops(200, 1, levels), shops(150, 3, levels)])
    assert nas_runner.retrain("s", data=third, all_data=False)["retrained"]["comparison"]["rows"] == 30
    assert len([*Path(study["folder"], "retrained").iterdir()]) == 2  # its models, and its data
    assert nas_runner.retrain("s", data="d.csv")["retrained"]["data"] == "d.csv"


def test_no_row_that_either_model_trained_on_is_scored():
    """The labels are a coin toss, which a wide network learns by heart. Each new row comes twice."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(700, 60)), random.integers(2, size=700)
    loader = "import numpy as np\ndef load_data(): return tuple(np.load('old.npz').values())"
    np.savez("old.npz", x=x[:200], y=y[:200])
    rows = np.r_[:700, 400:700]
    np.savez("new.npz", x=x[rows], y=y[rows])
    nas_runner.search(
        write_space(DENSE, loader, "def build(trial, spec): return dense(spec, 200, 0.3)"), trials=1, epochs=1
    )
    comparison = nas_runner.retrain("space", data="new.npz", epochs=40)["retrained"]["comparison"]
    assert comparison["rows"] > 40
    assert comparison["new"]["accuracy"] < 0.68
    assert nas_runner.evaluate("space", "new.npz")["scores"]["accuracy"] > 0.98
    assert "comparison" not in nas_runner.retrain("space", data="new.npz", epochs=1)["retrained"]


def test_a_new_class_is_learned():
    table = shops(400, 0, {"a": 0, "b": 9, "c": 20}).drop(columns="note")
    nas_runner.search(write_space(DENSE, BUILD), data=table[table.shop != "c"], target="shop", trials=1, epochs=20)
    assert nas_runner.retrain("space", data=table)["classes"] == ("a", "b", "c")
    assert (nas_runner.predict("space", table).prediction == table.shop).mean() > 0.95


def test_a_forecast_is_compared_on_its_latest_windows_and_keeps_its_intervals():
    noise = np.random.default_rng(0).normal(0, 0.1, 600)
    log = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600), "load": np.arange(600) % 7 + noise})
    log[:400].to_csv("old.csv", index=False)
    log.to_csv("new.csv", index=False)
    nas_runner.search("linear", data="old.csv", forecast=3, quantiles="0.1,0.9", trials=1, epochs=2)
    comparison = nas_runner.retrain("linear", data="new.csv")["retrained"]["comparison"]
    assert comparison["rows"] == 40
    assert comparison["new"]["rmse"] < 0.2
    assert 0.6 < nas_runner.evaluate("linear", "new.csv")["coverage"] < 0.95
