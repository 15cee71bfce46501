"""A study that is given more epochs or more time trains its trials on, and a trial's folds are rungs."""

import time
from pathlib import Path

import numpy as np
import pytest
from helpers import DENSE, cli, endings_of, trials_of, write_space

import nas_runner
from nas_runner.data.manifest import Manifest
from nas_runner.options.settings.budget import Budget, Cost
from nas_runner.options.settings.settings import Settings
from nas_runner.store.study import StoredStudy

ADAM = """
    def build(trial, spec):
        model = dense(spec, trial.suggest_int("units", 2, 60))
        model.compile(keras.optimizers.Adam(RATE), spec.loss)
        return model
"""


def space(rate="0.01"):
    return write_space(DENSE, ADAM.replace("RATE", rate))


def losses(study, trial):
    epochs = nas_runner.timings(study)
    return list(epochs[epochs.trial == trial].val_loss)


def parents(study="s"):
    return [trial.user_attrs.get("parent_trial") for trial in trials_of(study)]


def checkpointed():
    return sorted({int(path.name.split(".")[0]) for path in Path("studies").glob("s*/checkpoints/*")})


@pytest.mark.parametrize("options", [{}, {"folds": 2, "ensemble": True}], ids=["one split", "folds"])
def test_a_continued_trial_ends_where_one_long_training_does(tiny_npz, options):
    options |= {"data": tiny_npz, "trials": 1, "seed": 0, "workers": 1}
    straight = nas_runner.search(space(), study="long", epochs=7, **options)["best"]
    nas_runner.search(space(), study="s", epochs=2, **options)
    nas_runner.resume("s", epochs=4)
    result = nas_runner.resume("s", epochs=7)
    assert parents() == [None, 0, 1]
    assert result["trials"]["finished"] == result["trials"]["total"] == 3
    best = result["best"]
    assert (best["trial"], best["parent_trial"], best["max_epochs"]) == (2, 1, 7)
    assert (best["value"], best["params"]) == (straight["value"], straight["params"])
    assert losses("s", 2)[:3] == losses("long", 0)[4:7]
    assert len(losses("s", 2)) == 3 * options.get("folds", 1)
    assert checkpointed() == [2]
    assert any("trial 0 with 2, trial 1 with 4, trial 2 with 7" in warning for warning in result["warnings"])


def test_the_best_three_go_on_once_and_new_trials_get_the_new_epochs(tiny_npz, monkeypatch):
    first = nas_runner.search(space(), study="s", data=tiny_npz, trials=5, epochs=2, pruner="none", seed=0)
    best = [entry["trial"] for entry in first["top"][:3]]
    assert checkpointed() == sorted(best)
    with monkeypatch.context() as patched:  # as a kill after the first of them was queued
        patched.setattr(StoredStudy, "params", lambda *_: next(queued))
        queued = iter([first["best"]["params"]])
        with pytest.raises(StopIteration):
            nas_runner.resume("s", epochs=4, trials=6)
    nas_runner.resume("s")
    nas_runner.resume("s")
    assert parents() == [None] * 5 + best + [None]
    assert [len(losses("s", trial)) for trial in range(5, 9)] == [2, 2, 2, 4]
    assert "parent" in cli("show", "s").stdout


def test_a_schedule_is_made_anew_for_the_new_length_and_one_that_cannot_be_is_named(tiny_npz, capsys):
    options = {"data": tiny_npz, "trials": 1, "epochs": 3, "seed": 0}
    for study, epochs in (("follows", "spec.epochs"), ("fixed", 3)):
        nas_runner.search(space(f"keras.optimizers.schedules.CosineDecay(0.01, 2 * {epochs})"), study=study, **options)
        assert "learns nothing" not in capsys.readouterr().err
        nas_runner.resume(study, epochs=6)
    assert losses("follows", 1)[-1] < losses("follows", 0)[-1]
    assert set(losses("fixed", 1)) == {losses("fixed", 0)[-1]}
    assert "learns nothing" in capsys.readouterr().err


def test_patience_begins_afresh_and_a_trial_that_stopped_early_is_left_alone(tiny_npz):
    flat = """
    def build(trial, spec):
        return dense(spec, learning_rate=0.0)

    def fit_options(trial):
        return {"callbacks": [keras.callbacks.EarlyStopping(patience=3)]}
    """
    nas_runner.search(write_space(DENSE, flat), study="s", data=tiny_npz, trials=1, epochs=3, patience=3)
    nas_runner.resume("s", epochs=20)
    nas_runner.resume("s", epochs=40)
    assert endings_of() == ["completed", "early-stopped"]
    assert len(losses("s", 1)) == 4


LATE = """
    import pathlib, time

    def fit_options(trial):
        def run_out_of_time(epoch, logs):
            if epoch == 1 and pathlib.Path("late").exists():
                time.time = lambda: %r
        return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=run_out_of_time)]}
"""


@pytest.mark.parametrize("options", [{}, {"folds": 2, "ensemble": True}], ids=["one split", "folds"])
def test_a_trial_that_ran_out_of_time_goes_on_at_the_next_resume(tiny_npz, options):
    write_space(DENSE, ADAM.replace("RATE", "0.01"), LATE % (time.time() + 1000))
    options |= {"data": tiny_npz, "trials": 1, "epochs": 6, "timeout": 500, "seed": 0, "workers": 1}
    straight = nas_runner.search("space.py", study="long", **options)["best"]["value"]
    Path("late").touch()
    assert nas_runner.search("space.py", study="s", **options)["best"]["value"] > straight
    Path("late").unlink()
    assert nas_runner.resume("s")["best"]["value"] == straight
    assert (endings_of(), parents()) == (["time-up", "completed"], [None, 0])


def test_epochs_grow_with_the_time_that_a_study_has_had_and_has(tiny_npz):
    stops = "def fit_options(trial):\n    trial.study.stop()\n    return {}"
    write_space(DENSE, ADAM.replace("RATE", "0.01"), 'TRAITS = {"cost": {"trials": 4, "most_epochs": 3}}', stops)
    nas_runner.search("space.py", study="s", data=tiny_npz, timeout=60, workers=1)
    nas_runner.resume("s")
    assert [trial.user_attrs["max_epochs"] for trial in trials_of()] == [3, 3]
    assert nas_runner.resume("s", timeout=3600)["best"]["max_epochs"] == 23


def test_a_trial_fits_its_run_however_long_the_study_has_been():
    manifest, cost = Manifest((8,), None, rows={"train": 100}), Cost(trials=4, most_epochs=10**6, epoch_seconds=1)
    epochs = [Budget(*times, workers=2).epochs(manifest, cost) for times in [(60,), (240,), (120, 120), (60, 3600)]]
    assert epochs == [30, 60, 60, 45]
    assert Budget(60, workers=64).epochs(manifest, cost) == 45
    assert Budget(None, seconds_had=3600).epochs(manifest, cost) == 15


def test_a_trial_that_falls_behind_in_later_folds_is_cut_there(tiny_npz):
    by_fold = """
    LOSSES = [[1, 1, 1, 1, 1], [0.9, 2, 2, 2, 2], [0.8] * 5]
    folds = []

    def build(trial, spec):
        folds.append(trial.number)
        return dense(spec)

    def fit_options(trial):
        loss = LOSSES[trial.number][folds.count(trial.number) - 1]
        return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(val_loss=loss))]}
    """
    nas_runner.search(
        write_space(DENSE, by_fold), study="s", data=tiny_npz, trials=3, epochs=2, folds=5, workers=1, pruner_warmup=0
    )
    assert endings_of() == ["completed", "pruned", "completed"]
    assert list(trials_of()[1].intermediate_values.items())[-1] == (5, pytest.approx(np.mean([0.9, 2, 2])))


def test_an_objective_with_no_study_of_its_own_is_pruned_from_its_second_trial():
    objective = """
    import optuna

    def objective(trial):
        for epoch in range(12):
            trial.report(trial.number + 1 / (epoch + 1), epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return trial.number
    """
    entry, options = f"{write_space(objective)}:objective", {"direction": "minimize", "workers": 1}
    nas_runner.search(entry, study="s", trials=6, **options)
    assert [len(trial.intermediate_values) for trial in trials_of()] == [12, 2, 1, 1, 1, 1]
    assert nas_runner.search(entry, study="few", trials=2, **options)["trials"]["complete"] == 2


def test_only_a_complete_continuation_takes_its_parents_place(tiny_npz):
    fails = "def fit_options(trial):\n    assert trial.number != 2\n    return {}"
    write_space(DENSE, ADAM.replace("RATE", "0.01"), fails)
    options = {"data": tiny_npz, "trials": 2, "epochs": 2, "seed": 0, "workers": 1, "ensemble": True, "folds": 2}
    best = nas_runner.search("space.py", study="s", **options)["best"]["trial"]
    result = nas_runner.resume("s", epochs=3, trials=1)
    assert endings_of()[2:] == ["error", "completed"]
    assert set(result["ensemble"]["candidates"]) == {best, 3}


def test_several_objectives_keep_the_gentler_pruner():
    assert Settings.new({"space": "mlp", "metric": ["val_loss", "parameters"]}).pruner == "median"
    assert Settings.new({"space": "mlp"}).pruner == "adaptive-halving"
