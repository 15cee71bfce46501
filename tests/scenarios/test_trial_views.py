"""`trials`, `show --trial`, a trial's log, and the advice in a summary."""

import io
from pathlib import Path

import optuna
import pandas as pd
import pytest
from helpers import DENSE, STORAGE, cli, cli_json, write_space

import nas_runner

MIXED = """
    kind = trial.suggest_categorical('kind', ['=a', 'b'])
    loss, value = trial.suggest_float('loss', 0, 1), trial.suggest_int('value', 1, 9)
    if kind == 'b':
        trial.suggest_int('epochs', 1, 9)
    if trial.number == 2:
        print('about to fail')
        raise RuntimeError('planted')
    yield {'val_loss': loss + 1, 'loss': 7.0}
    yield {'val_loss': loss, 'loss': 5.0}
"""


def test_trials_sets_parameters_beside_scores(scripted):
    study = scripted(MIXED, trials=8)
    table = nas_runner.trials(study)
    assert [*table] == [
        *("trial", "ending", "value", "val_loss", "metric_loss", "trial_epochs", "seconds"),
        *("kind", "loss", "param_value", "epochs"),
    ]
    assert table.trial.tolist() == [*range(8)]
    assert (table.ending[2], table.value.isna().sum()) == ("error", 1)
    complete = table.drop(index=2)
    assert complete.value.tolist() == complete.loss.tolist()
    assert (set(complete.metric_loss), set(complete.trial_epochs)) == ({5.0}, {2})
    assert (table.epochs.isna() == (table.kind != "b")).all()
    heading, first, *_, last = map(str.split, cli("trials", "s").stdout.splitlines())
    assert (heading[:3], first[0], last[:3]) == (
        ["trial", "ending", "val_loss"],
        str(study["best"]["trial"]),
        ["2", "error", "-"],
    )
    assert [row["loss"] for row in cli_json("trials", "s")] == pytest.approx(table.loss.tolist())
    assert set(pd.read_csv(io.StringIO(cli("trials", "s", "--format", "csv").stdout)).kind) == {"'=a", "b"}


def test_trials_compares_studies_also_those_of_plain_optuna(scripted):
    scripted("yield trial.suggest_float('x', 0, 1)", trials=2)
    plain = optuna.create_study(study_name="plain", storage=STORAGE, direction="maximize")
    plain.optimize(lambda trial: trial.suggest_int("n", 5, 9), n_trials=3)
    optuna.create_study(study_name="empty", storage=STORAGE)
    table = nas_runner.trials(["s", "plain", "empty"])
    assert table.study.tolist() == ["s"] * 2 + ["plain"] * 3
    assert table.n.dropna().tolist() == table.value[2:].tolist()
    lines = cli("trials", "s", "plain", "empty").stdout.splitlines()
    assert lines[-2].split()[:4] == ["plain", "3", "value", f"{plain.best_value:g}"]
    assert cli("trials", "empty").stdout == "There are no trials yet.\n"
    assert nas_runner.show("plain", trial=1)["params"] == plain.trials[1].params


def test_show_tells_all_about_one_trial(scripted):
    scripted(MIXED, trials=3)
    trial = cli_json("show", "s", "--trial", 1)
    assert [own["val_loss"] for own in trial["curve"]] == [trial["params"]["loss"] + 1, trial["value"]]
    assert f"loss={trial['params']['loss']}" in Path(trial["log"]).read_text()
    text = cli("show", "s", "--trial", 2).stdout
    assert all(
        words in text for words in ("error", "Seed: ", "about to fail", "raise RuntimeError", "debug s --trial 2")
    )
    assert "has no trial 9" in cli("show", "s", "--trial", 9, status=2).stderr


def test_a_real_trials_log_says_what_it_trained_and_nothing_else(tiny_npz):
    space = write_space(DENSE, "def build(trial, spec): return dense(spec, trial.suggest_int('units', 3, 3))")
    nas_runner.search(space, study="s", data=tiny_npz, trials=1, epochs=2)
    lines = Path(nas_runner.show("s", trial=0)["log"]).read_text().splitlines()
    assert lines[:2] == ["Trial 0 had the parameters units=3.", "Its model had 19 weights, and trained for 2 epochs."]
    assert (len(lines), lines[-1]) == (4, "It ended as completed.")


def test_the_summary_and_the_report_say_what_was_learned(scripted):
    body = """
        import math
        rate, kind = trial.suggest_float('rate', 1e-5, 0.1, log=True), trial.suggest_categorical('kind', [*'ab<'])
        trial.suggest_float('idle', 1, 2)
        assert kind != '<'
        yield -math.log(rate)
    """
    study = scripted(body, trials=100, sampler="random", workers=2)
    assert {own["kind"]: set(own["names"]) for own in study["advice"]} == {
        "matters": {"rate", "kind"},
        "no-effect": {"idle"},
        "edge": {"rate"},
        "fails": {"kind"},
    }
    text = cli("show", "s").stdout
    assert "at the upper end of its range, which is 0.1." in " ".join(text.split())
    assert "Time in all" not in text
    assert "Time in all" in cli("diagnose", "s").stdout
    assert "trials with kind=&lt; failed" in Path(nas_runner.report("s", "report.html")["path"]).read_text()
    assert "no-effect" not in [own["kind"] for own in nas_runner.resume("s", trials=102, fix="idle=1.5")["advice"]]


def test_advice_on_epochs_and_on_a_lead_comes_from_real_curves(tiny_npz):
    build = "def build(trial, spec): return dense(spec, 8, trial.suggest_float('rate', 0.02, 0.03))"
    options = {"data": tiny_npz, "trials": 3, "epochs": 12, "seed": 1}
    (advice,) = nas_runner.search(write_space(DENSE, build), study="s", **options)["advice"]
    assert (advice["kind"], "resume s --epochs 24" in advice["next_step"]) == ("still-improving", True)
    assert "noise between seeds" in nas_runner.retrain("s", top=2)["advice"][-1]["text"]
