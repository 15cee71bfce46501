"""A study that ends with an ensemble of its trials."""

import os
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, start_cli, wait_until, write_space

import nas_runner
from nas_runner.answer.blending import ENOUGH_ROWS, blended, greedy_weights, spread_out
from nas_runner.data.fold_units import input_change
from nas_runner.data.manifest import Manifest
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.tuning import retention

BUILD = "def build(trial, spec): return dense(spec, 6, trial.suggest_float('rate', 0.05, 0.2))"


def write_table(name, seed, kind, rows=120):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": random.normal(50, 9, rows).round(1), "town": random.choice(["Bonn", "Graz"], rows)})
    level = frame["size"] + 5 * (frame.town == "Bonn") + random.normal(0, 3, rows)
    labels = {"binary": np.where(level > 55, "b", "a"), "multiclass": np.digitize(level, [48, 56]), "regression": level}
    frame["label"] = labels[kind]
    frame.to_csv(name, index=False)
    return frame


def search(kind="binary", **options):
    write_table("train.csv", 0, kind)
    usual = {"data": "train.csv", "study": "s", "ensemble": True, "trials": 3, "epochs": 4, "folds": 2, "seed": 0}
    return nas_runner.search(write_space(DENSE, BUILD), **usual | options)


def search_whole():
    search(study="whole", workers=1)


def test_members_that_err_apart_are_joined_and_a_useless_one_is_left_out():
    truth, error = np.random.default_rng(0).normal(size=(2, 200, 1))
    own = HeldOut(truth, truth, np.ones(200))
    candidates = {
        n: replace(own, outputs=outputs) for n, outputs in enumerate([truth + error, truth - 3 * error, -truth])
    }
    assert greedy_weights(candidates, HeldOut.loss, lambda _: True) == {0: 0.75, 1: 0.25}
    assert greedy_weights(candidates, HeldOut.loss, lambda trials: len(trials) < 2) == {0: 1.0}


def test_on_few_rows_a_lucky_candidate_does_not_take_all_the_weight():
    def weights(rows, fits=lambda _: True):
        truth, *errors = np.random.default_rng(0).normal(size=(4, rows, 1))
        outputs = (truth + 0.3 * errors[0], truth + 0.33 * errors[1], errors[2])
        candidates = {n: HeldOut(truth, own, np.ones(rows)) for n, own in enumerate(outputs)}
        return spread_out({0: 1.0}, candidates, fits)

    assert weights(20).keys() == {0, 1}
    assert weights(20)[1] > 0.2
    assert weights(20)[1] > weights(400)[1]
    assert weights(ENOUGH_ROWS) == {0: 1.0}
    assert len(weights(20, lambda trials: len(trials) < 2)) == 1


def test_an_overconfident_ensemble_is_calibrated():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, 20_000)
    truth, second = random.random(20_000) < 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-1.5 * logits))
    own = HeldOut(truth * 1, np.c_[1 - second, second], np.ones(20_000))
    assert blended({0: own}, {0: 1.0})[1] == pytest.approx(1.5, abs=0.08)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_stock_keras_gives_the_calibrated_mean_of_the_members(kind):
    new = write_table("new.csv", 1, kind)
    study = search(kind, test_data="new.csv")
    ensemble, folder = study["ensemble"], Path(study["folder"])
    kept = {member["weight"]: HeldOut.read(folder / f"members/{member['trial']}.npz") for member in ensemble["members"]}
    assert len(kept) == len(ensemble["members"])
    truth, mean = next(iter(kept.values())).truth, sum(weight * own.outputs for weight, own in kept.items())
    target = Manifest.read(folder / "data").targets
    if kind == "regression":
        assert np.sort(target.decode(truth[:, 0])) == pytest.approx(np.sort(pd.read_csv("train.csv").label), abs=1e-3)
        error = np.sqrt(np.mean((mean - truth) ** 2)) * target.scale
    else:
        raised = mean ** (1 / ensemble["temperature"])
        error = -np.log(raised[np.arange(len(truth)), truth] / raised.sum(axis=1)).mean()
    assert ensemble["value"] == pytest.approx(error, rel=1e-4)
    assert sum(member["weight"] for member in ensemble["members"]) == pytest.approx(1)
    if kind != "regression":
        assert ensemble["best_trial_value"] == pytest.approx(study["best"]["value"], rel=0.02)

    exported = nas_runner.export("s", "m.keras")
    assert exported["ensemble"] == 2 * len(ensemble["members"])
    inputs = {"size": new["size"].to_numpy(), "town": new.town.to_numpy(object)}
    outputs = keras.saving.load_model("m.keras").predict(inputs, verbose=0)
    x, mean = np.load(folder / "data/test.x.npy"), 0
    for member in ensemble["members"]:
        for fold in member["folds"]:
            model = keras.saving.load_model(folder / f"members/{member['trial']}.{fold}.keras")
            mean += member["weight"] / 2 * model(x).numpy()
    if kind == "regression":
        assert outputs == pytest.approx(target.decode(mean), rel=1e-4)
        assert np.sqrt(np.mean((outputs[:, 0] - new.label) ** 2)) == pytest.approx(
            study["test"]["scores"]["rmse"], 1e-4
        )
    else:
        raised = (np.c_[1 - mean, mean] if kind == "binary" else mean) ** (1 / ensemble["temperature"])
        expected = raised / raised.sum(axis=1, keepdims=True)
        assert outputs == pytest.approx(expected[:, -outputs.shape[1] :], abs=1e-4)
        truth = np.unique(new.label, return_inverse=True)[1]
        log_loss = -np.log(expected[np.arange(len(truth)), truth]).mean()
        assert study["test"]["scores"]["log_loss"] == pytest.approx(log_loss, rel=1e-3)


def test_each_row_is_predicted_by_the_model_that_held_it_out_and_small_data_gets_folds():
    study = search(folds=None, trials=1)
    folder = Path(study["folder"])
    assert study["settings"]["folds"] == 5
    parts = [folder / "data" / (f"partition-{fold}" if fold else "") for fold in range(5)]
    models = [keras.saving.load_model(folder / f"members/0.{fold}.keras") for fold in range(5)]
    first, outputs = Manifest.read(parts[0]), []
    for model, part in zip(models, parts, strict=True):
        x, change = np.load(part / "validation.x.npy"), input_change(Manifest.read(part), first)
        outputs.append(model(change(x) if change else x))
    held_out = HeldOut.read(folder / "members/0.npz")
    assert len(held_out.truth) == 120
    assert held_out.outputs[:, 1:] == pytest.approx(np.concatenate(outputs), abs=1e-5)

    shown = cli("show", "s").stdout
    assert "Ensemble: 5 models from 1 trial" in shown
    assert "optimistic" in shown
    assert nas_runner.export("s", "one.keras", trial=0)["ensemble"] == 1
    page = Path(nas_runner.report("s", "r.html")["path"]).read_text()
    assert all(words in page for words in ("5 models from 1 trial", "What each class was predicted as", "matter most"))


def test_the_whole_ensemble_keeps_to_a_limit():
    study = search(max_params=3 * 31 + 5, folds=4)
    assert study["best"]["parameters"] == 31
    assert 2 <= nas_runner.export("s", "m.keras")["ensemble"] <= 3
    assert keras.saving.load_model("m.keras").count_params() <= 3 * 31


def test_the_latencies_of_an_ensembles_models_are_summed_for_its_limit():
    study = search(max_latency_ms=1000, folds=4, trials=1)
    assert len(study["ensemble"]["members"][0]["folds"]) == 4
    # A model that really takes 400 ms would take minutes to train.
    with closing(sqlite3.connect("studies/studies.db")) as database, database:
        database.execute("UPDATE nas_trials SET measures = json_set(measures, '$.latency_ms', 400)")
        database.execute("DELETE FROM nas_results WHERE name = 'answer'")
    assert nas_runner.export("s", "m.keras")["ensemble"] == 2


def test_only_the_best_trials_and_the_last_members_keep_their_files(monkeypatch):
    monkeypatch.setattr(retention, "MOST_CANDIDATES", 2)
    first = search(trials=1, keep=1)
    study = nas_runner.resume("s", trials=5)
    kept = {int(path.name.split(".")[0]) for path in Path(study["folder"], "members").iterdir()}
    assert kept == {0, *(trial["trial"] for trial in study["top"][:2])} == set(study["ensemble"]["candidates"])
    assert study["ensemble"]["best_trial_value"] <= first["ensemble"]["best_trial_value"]


def test_a_killed_search_has_an_ensemble_and_resumes_to_that_of_an_unbroken_one(copy_of):
    copy_of("whole-ensemble", search_whole)
    whole = nas_runner.show("whole")["ensemble"]
    flags = ["--data=train.csv", "--study=s", "--ensemble", "--trials=3", "--epochs=4", "--folds=2", "--seed=0"]
    with start_cli("search", "space.py", *flags, "--workers=1") as process:
        wait_until(lambda: list(Path("studies").glob("s-*/members/1.0.keras")))
        os.kill(process.pid, signal.SIGKILL)
    assert 0 in nas_runner.show("s")["ensemble"]["candidates"]
    assert nas_runner.export("s", "m.keras")["ensemble"] >= 2
    resumed = nas_runner.resume("s")["ensemble"]
    assert resumed["value"] == pytest.approx(whole["value"], rel=1e-5)


def test_the_folds_share_a_time_that_is_too_short_and_the_summary_says_so():
    study = search(trials=1, epochs=10**6, timeout=8)
    assert study["best"]["ending"] == "time-up"
    assert study["ensemble"]["members"][0]["folds"] == [0, 1]
    assert any("before any member had finished" in warning for warning in study["warnings"])


def test_damaged_files_are_named(copy_of):
    copy_of("whole-ensemble", search_whole)
    folder = Path(nas_runner.show("whole")["folder"], "members")
    for trial in range(3):
        (folder / f"{trial}.1.keras").write_bytes(b"")
    with pytest.raises(nas_runner.UsageError, match=r"1\.keras is gone or damaged\. Delete .*npz"):
        nas_runner.export("whole", "m.keras")
    (folder / "0.npz").unlink()
    assert sorted(nas_runner.show("whole")["ensemble"]["candidates"]) == [1, 2]


@pytest.mark.slow
def test_another_host_exports_the_ensemble_from_postgresql(postgres, monkeypatch, tmp_path):
    members = search(storage=postgres, trials=2)["ensemble"]["members"]
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert nas_runner.export("s", "m.keras", storage=postgres)["ensemble"] == 2 * len(members)


def test_what_cannot_be_an_ensemble_is_refused():
    with pytest.raises(nas_runner.UsageError, match="needs one `metric`"):
        search(metric=["val_loss", "latency_ms"])
    np.savez("flags.npz", x=np.eye(40), y=np.random.default_rng(0).integers(2, size=(40, 3)))
    with pytest.raises(nas_runner.UsageError, match="needs one output"):
        search(data="flags.npz")
