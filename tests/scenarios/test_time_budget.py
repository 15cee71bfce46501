"""Under --timeout, a search begins with cheap models, and starts none that the time left cannot serve."""

import statistics
import time
from types import SimpleNamespace

import optuna
import pytest
from helpers import DENSE, endings_of, write_space

import nas_runner
from nas_runner.options.settings.budget import Budget
from nas_runner.store.rows import TrialRow
from nas_runner.tuning import time_budget
from nas_runner.tuning.samplers.cheap_first import CheapFirst
from nas_runner.tuning.samplers.kind import sampler_kind
from nas_runner.tuning.time_budget import TimeBudget


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, time=lambda: clock.now)
    monkeypatch.setattr(time_budget, "time", clock)
    return clock


def row(number, seconds, epochs=10):
    return TrialRow(number, ending="completed", epochs=epochs, epoch_seconds=seconds / 10, phase_seconds={"build": 0.0})


def simulate(clock, seed, loss_of):
    """Give the seconds of each trial in a search of 1,000 s, in which the costliest model takes all of that."""
    clock.now, budget, costs = 0.0, TimeBudget(1000, Budget(1000)), []
    study = optuna.create_study(sampler=CheapFirst(sampler_kind("tpe").make(seed, lambda study: study), seed, budget))
    while budget.has_time_for_a_trial() and len(costs) < 25:
        trial = study.ask()
        units, depth = trial.suggest_int("units", 8, 512, log=True), trial.suggest_int("depth", 1, 4)
        batch = trial.suggest_categorical("batch_size", [32, 64, 128])
        costs.append(units * depth * 16 / batch)
        clock.now += costs[-1]
        study.tell(trial, loss_of(units * depth) + trial.suggest_float("rate", 0, 0.001))
        budget.note(row(trial.number, costs[-1]))
    return costs


def test_costly_models_are_tried_only_as_they_prove_better(clock):
    growing = [simulate(clock, seed, lambda size: 1 / size) for seed in range(8)]
    small = [simulate(clock, seed, lambda size: size) for seed in range(8)]
    assert max(costs[0] for costs in growing) < 20
    assert statistics.median(map(max, growing)) > 100 > statistics.median(map(max, small))
    assert statistics.median(map(sum, growing)) < 1050


@pytest.mark.parametrize(("folds", "least"), [(1, 25), (5, 85)])
def test_no_trial_starts_that_could_say_nothing(clock, folds, least):
    budget = TimeBudget(1000, Budget(1000, folds=folds))
    budget.note(row(0, 400), in_this_run=False)
    clock.now = 999
    assert budget.has_time_for_a_trial()
    budget.note(row(1, 100))
    clock.now = 1000 - least - 1
    assert budget.has_time_for_a_trial()
    clock.now += 2
    assert not budget.has_time_for_a_trial()


@pytest.mark.parametrize(("second", "ending"), [(-1, "completed"), (1, "time-up")])
def test_only_a_leading_trial_finishes_after_the_deadline(tiny_npz, second, ending):
    build = f"""
    import time

    def build(trial, spec):
        return dense(spec)

    def fit_options(trial):
        def note(epoch, logs):
            logs["val_loss"] = {second} * trial.number
            if trial.number and epoch == 1:
                time.time = lambda: {time.time() + 505}  # this trial's clock is now just past the deadline
        return {{"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=note)]}}
    """
    options = {"data": tiny_npz, "epochs": 5, "trials": 2, "timeout": 500, "workers": 1}
    nas_runner.search(write_space(DENSE, build), study="s", **options)
    assert endings_of() == ["completed", ending]
