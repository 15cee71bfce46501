"""The evolution sampler, in plain Optuna and in a search."""

import pickle

import optuna
import pytest
from helpers import trials_of
from optuna.trial import TrialState

from nas_runner import EvolutionSampler

CHOICES = ["a", "b", "c", None, 7]


def misses(trial):
    return sum(trial.suggest_categorical(f"edge_{place}", CHOICES) != CHOICES[place % 5] for place in range(6))


def study_of(objective, trials, seed=0, **options):
    study = optuna.create_study(sampler=EvolutionSampler(seed), **options)
    study.optimize(objective, trials, catch=ZeroDivisionError)
    return study


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_it_finds_one_wiring_of_15625_and_tries_none_twice(direction, sign):
    study = study_of(lambda trial: sign * misses(trial), 60, direction=direction)
    assert study.best_value == 0
    assert len({str(trial.params) for trial in study.trials}) == 60


def test_it_takes_mixed_and_conditional_parameters_and_leaves_failing_and_pruned_regions():
    def objective(trial):
        if trial.suggest_categorical("kind", ["fails", "pruned", "fine"]) == "fails":
            return 1 / 0
        rate, width = trial.suggest_float("rate", 1e-5, 1, log=True), trial.suggest_int("width", 8, 64, step=8)
        if trial.params["kind"] == "pruned":
            trial.report(float("nan"), 1)
            raise optuna.TrialPruned
        layers = [trial.suggest_float(f"x{n}", 0, 1, step=0.25) for n in range(trial.suggest_int("depth", 1, 3))]
        return abs(rate - 0.01) + abs(width - 40) / 64 + 3 - sum(layers) + trial.suggest_int("fixed", 0, 0)

    study = study_of(objective, 80)
    assert sum(trial.state is TrialState.COMPLETE for trial in study.trials[40:]) >= 32
    assert study.best_value < 0.3


def test_it_spreads_along_a_front_and_keeps_to_a_constraint():
    def objective(trial):
        x, waste = trial.suggest_float("x", 0, 1), trial.suggest_float("waste", 0, 1)
        trial.set_constraint("most", x - 0.8)
        return x + waste, x**2 - waste

    study = study_of(objective, 70, directions=["minimize", "maximize"])
    front = [trial.params["x"] for trial in study.best_trials if trial.params["waste"] < 0.03]
    assert min(front) < 0.15 < 0.65 < max(front) <= 0.8
    assert sum(trial.params["x"] > 0.8 for trial in study.trials[10:]) < 15


def test_running_trials_get_different_children_and_a_reloaded_study_goes_on_alike():
    whole, broken = study_of(misses, 20), study_of(misses, 12)
    broken.sampler = pickle.loads(pickle.dumps(EvolutionSampler(0)))
    broken.optimize(misses, 8)
    assert [trial.params for trial in whole.trials] == [trial.params for trial in broken.trials]
    for _ in range(8):
        misses(whole.ask())
    assert len({str(trial.params) for trial in whole.trials}) == 28


def test_it_goes_on_when_a_small_space_is_used_up_or_a_range_has_changed():
    study = study_of(lambda trial: trial.suggest_int("x", 0, 2), 12)
    study.optimize(lambda trial: trial.suggest_int("x", 5, 6), 3)
    assert [trial.params["x"] >= 5 for trial in study.trials] == [False] * 12 + [True] * 3


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_a_choice_may_be_a_list():
    study = study_of(lambda trial: sum(trial.suggest_categorical("a", [[3, 4], [1, 2], [5]])) + misses(trial), 25)
    assert study.best_params["a"] == [1, 2]


def test_a_search_with_it_tries_each_combination_once_with_two_workers(scripted):
    draw = "yield trial.suggest_int('a', 0, 3) + len(trial.suggest_categorical('b', ['x', 'yy', 'zzz']))"
    study = scripted(draw, sampler="evolution", trials=20, workers=2, timeout=100)
    assert len({str(trial.params) for trial in trials_of()}) == study["trials"]["finished"] == 12
