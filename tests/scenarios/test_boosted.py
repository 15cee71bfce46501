"""The bundled trees, and the option `learner` by which they train."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, write_space

import nas_runner


def write_table(name, rows, seed):
    """Of many columns only two matter: a sharp threshold, and a column of 30 categories."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 12)).round(3)).add_prefix("x")
    shop = random.integers(30, size=rows)
    table["shop"] = [f"shop {number}" for number in shop]
    table["amount"] = 10.0 * (table.x3 > 0.4) + 5 * (shop * 7 % 30 < 15) + random.normal(0, 0.1, rows)
    table["kind"] = pd.cut(table.amount, [-9, 2.5, 7.5, 12.5, 99], labels=list("abcd"))
    table.to_csv(name, index=False)
    return table


@pytest.mark.parametrize(("target", "other", "score"), [("amount", "kind", "r2"), ("kind", "amount", "accuracy")])
def test_trees_find_a_threshold_and_a_category_and_go_on_from_a_checkpoint(target, other, score):
    write_table("t.csv", 900, 0), write_table("new.csv", 300, 1)
    options = {"data": "t.csv", "target": target, "drop": [other], "trials": 1, "seed": 0}
    straight = nas_runner.search("boosted", study="long", epochs=3, **options)["best"]
    assert straight["trainer"] == "learner"
    assert nas_runner.evaluate("long", data="new.csv")["scores"][score] > 0.9
    nas_runner.search("boosted", study="s", epochs=1, **options)
    assert nas_runner.resume("s", epochs=3)["best"]["value"] == straight["value"]


def test_rows_count_by_their_weights():
    x = np.random.default_rng(0).normal(size=400).round(3)
    pd.DataFrame({"x": x, "w": [1, 0.001] * 200, "y": np.tile([10, 20], 200) + x / 100}).to_csv("t.csv", index=False)
    nas_runner.search("boosted", study="s", data="t.csv", target="y", task="regression", weight="w", trials=1, epochs=2)
    assert nas_runner.predict("s", data="t.csv").iloc[:, 0].mean() == pytest.approx(10, abs=0.2)


def test_a_learner_sees_all_rows_in_retraining_and_ends_its_trial_when_it_is_done(tiny_npz):
    learner = """
    def build(trial, spec):
        return dense(spec)

    def fit_options(trial):
        def learner(model, x, y, weights, first_epoch):
            with open("rows", "a") as file:
                print(len(x), len(y), weights.sum(), file=file)
            yield
        return {"learner": learner}
    """
    result = nas_runner.search(write_space(DENSE, learner), study="s", data=tiny_npz, trials=1, epochs=9)
    assert (result["best"]["ending"], result["best"]["best_epoch"]) == ("early-stopped", 0)
    nas_runner.retrain("s", all_data=True, seeds=0)
    assert Path("rows").read_text().split() == ["64", "64", "64.0", "80", "80", "80.0"]


def test_trees_are_exported_whole_and_left_out_of_a_quantized_model():
    write_table("t.csv", 300, 0)
    options = {"data": "t.csv", "target": "kind", "drop": ["amount"], "validation_split": 0.3}
    study = nas_runner.search(["boosted", "tabm"], study="s", trials=2, epochs=5, ensemble=True, seed=0, **options)
    assert study["ensemble"]["members"][0]["trial"] == 0
    assert nas_runner.export("s", "m.tflite")["check"]["largest_difference"] < 1e-4
    quantized = nas_runner.export("s", "q.tflite", quantize=True)
    assert quantized["trials"] == [1]
    assert quantized["check"]["largest_difference"] < 0.3
    trees = nas_runner.export("s", "q.tflite", quantize=True, trial=0)["check"]
    assert (trees["quantized"], trees["largest_difference"]) == (None, pytest.approx(0, abs=1e-4))
