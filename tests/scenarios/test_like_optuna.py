"""One study, run by Optuna and by nas-runner, ends with the same trials."""

import math
import time
from pathlib import Path

import optuna
import pytest
from helpers import cli, trials_of, write_space
from optuna.samplers import GridSampler, NSGAIISampler, TPESampler

import nas_runner
from nas_runner.compat.patch import SWITCH

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def both_ways(make, objective, count):
    ours, plain = make(), make()
    summary = nas_runner.optimize(ours, objective, count, workers=1)
    plain.optimize(objective, count)
    assert outcome(ours.trials) == outcome(plain.trials)
    return ours, summary


def outcome(trials):
    own = [{name: value for name, value in trial.user_attrs.items() if name.startswith("own")} for trial in trials]
    return [(t.state, t.params, t.values, t.constraints, attributes) for t, attributes in zip(trials, own, strict=True)]


def test_infeasible_trials_advance_a_generation():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("far", x - 0.001)
        return x, 1 - x

    def make():
        return optuna.create_study(directions=["minimize"] * 2, sampler=NSGAIISampler(population_size=2, seed=0))

    study, summary = both_ways(make, objective, 6)
    assert [v for t in study.trials for k, v in t.system_attrs.items() if "generation" in k] == [0, 0, 1, 1, 2, 2]
    assert (summary["best"], summary["trials"]["infeasible"], summary["trials"]["complete"]) == (None, 6, 0)
    assert "No trial has finite values and meets its constraints" in summary["warnings"][0]


def test_infinity_is_a_penalty_and_no_failure():
    _, summary = both_ways(optuna.create_study, lambda trial: 1.0 if trial.number == 4 else math.inf, 5)
    assert (summary["best"]["trial"], summary["trials"]["failed"]) == (4, 0)


@pytest.mark.parametrize("off", ["", "optuna-rows"])
def test_the_best_trial_meets_a_constraints_func(monkeypatch, off):
    monkeypatch.setenv(SWITCH, off)

    def make():
        sampler = TPESampler(seed=0, n_startup_trials=3, constraints_func=lambda trial: [0.6 - trial.params["x"]])
        return optuna.create_study(sampler=sampler)

    study, summary = both_ways(make, lambda trial: trial.suggest_float("x", 0, 1), 7)
    assert summary["best"]["value"] == study.best_value > 0.6 > min(trial.value for trial in study.trials)
    assert summary["trials"]["infeasible"] == sum(trial.value < 0.6 for trial in study.trials)


def test_a_grid_with_an_enqueued_point_keeps_attributes_and_durations():
    def objective(trial):
        time.sleep(0.1)
        trial.set_user_attr("own", trial.study.user_attrs["data"])
        return trial.suggest_int("x", 0, 9)

    def make():
        study = optuna.create_study(sampler=GridSampler({"x": [1, 2, 3]}, seed=0))
        study.set_user_attr("data", "a.csv")
        study.enqueue_trial({"x": 7})
        return study

    study, summary = both_ways(make, objective, 10)
    assert min(trial.duration.total_seconds() for trial in study.trials) >= 0.1
    assert summary["trials"]["total"] == 4


def test_a_trial_that_plain_optuna_is_running_is_left_alone():
    study = optuna.create_study(storage="sqlite:///own.db")
    theirs = study.ask()
    nas_runner.optimize(study, lambda _: 1.0, 2)
    study.tell(theirs, -1.0)
    assert [trial.value for trial in study.trials] == [-1, 1, 1]


SCRIPTS = {
    "constraints_func": """
        def limits(trial):
            return [trial.user_attrs["own excess"], trial.params["x"] - 0.95]
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=3, constraints_func=limits)
        study = optuna.create_study(sampler=sampler)
        study.optimize(objective, 7, n_jobs=1)
    """,
    "earlier trials and attributes": """
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=2))
        study.set_user_attr("least", 0.2)
        space = {"x": optuna.distributions.FloatDistribution(0, 1)}
        study.add_trial(optuna.create_trial(params={"x": 0.5}, distributions=space, value=0.5))
        study.enqueue_trial({"x": 0.25}, user_attrs={"own note": "a guess"})
        study.optimize(objective, 4, n_jobs=1)
    """,
    "a grid of over twenty with no n_trials": """
        study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [n / 22 for n in range(22)]}))
        study.optimize(objective, n_jobs=1)
    """,
}
OBJECTIVE = """
import optuna

def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    trial.set_user_attr("own excess", trial.study.user_attrs.get("least", 0.6) - x)
    return x
"""


@pytest.mark.parametrize("case", SCRIPTS)
def test_a_script_ends_as_it_would_alone(case):
    said = cli("search", write_space(OBJECTIVE, SCRIPTS[case]) + ":objective", "--study", "s")
    exec(Path("space.py").read_text(), alone := {})
    assert outcome(trials_of()) == outcome(alone["study"].trials)
    assert nas_runner.show("s")["best"]["value"] == alone["study"].best_value
    assert "nas-runner resume" not in said.stdout
    assert "more searches" not in said.stderr


def test_a_search_in_a_loop_and_one_with_no_end_are_warned_of():
    code = "for seed in (1, 2):\n    optuna.create_study().optimize(objective)"
    write_space(OBJECTIVE.replace("return x", "trial.study.stop()\n    return x"), code)
    said = " ".join(cli("search", "space.py:objective").stderr.split())
    assert "more searches than one" in said
    assert "gives no n_trials, so 20 trials are run" in said
