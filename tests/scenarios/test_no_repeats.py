"""The default sampler tries no configuration twice, and a configuration that is refused costs no trace."""

import random
from pathlib import Path

import optuna
import pytest
from helpers import DENSE, cli, endings_of, trials_of, write_script, write_space
from hypothesis import given
from hypothesis import strategies as st

import nas_runner
from nas_runner.tuning.samplers.kind import sampler_kind
from nas_runner.tuning.samplers.no_repeats import NoRepeats, is_used_up

CONDITIONAL = """
    if trial.suggest_categorical("deep", [False, True]):
        trial.suggest_int("depth", 2, 4)
    yield trial.suggest_float("rate", 0.1, 0.4, step=0.1)
"""


def configurations(trials):
    return [tuple(sorted((name, round(value, 9)) for name, value in trial.params.items())) for trial in trials]


@given(st.integers(0, 99), st.integers(1, 3), st.integers(1, 4))
def test_every_combination_is_drawn_once_whatever_the_workers(seed, workers, size):
    study = optuna.create_study(sampler=NoRepeats(sampler_kind("tpe").make(seed, lambda study: study), seed))
    running = []
    while running or not is_used_up(study.trials):
        while len(running) < workers and not is_used_up(study.trials):
            running.append(trial := study.ask())
            if trial.suggest_categorical("deep", [False, True]):
                trial.suggest_int("depth", 1, size)
            trial.suggest_float("rate", 0.1, 0.4, step=0.1)
        trial = running.pop(0)
        study.tell(trial, trial.params["rate"])
    assert len(set(configurations(study.trials))) == len(study.trials) == 4 * (size + 1)


@given(st.integers(0, 9999), st.integers(2, 3), st.integers(2, 4))
def test_trials_that_draw_at_the_same_time_take_different_combinations(seed, workers, size):
    study = optuna.create_study(sampler=NoRepeats(sampler_kind("tpe").make(seed, lambda study: study), seed))

    def steps(trial):
        yield
        if trial.suggest_categorical("deep", [False, True]):
            yield
            trial.suggest_int("depth", 1, size)
        yield
        rate = trial.suggest_float("rate", 0.1, 0.4, step=0.1)
        yield
        study.tell(trial, rate)

    running, chance = [], random.Random(seed)
    while running or not is_used_up(study.trials):
        while len(running) < workers and not is_used_up(study.trials):
            running.append(steps(study.ask()))
        if next(one := chance.choice(running), "ended") == "ended":
            running.remove(one)
    assert len(set(configurations(study.trials))) == len(study.trials) == 4 * (size + 1)


def test_a_search_ends_when_its_space_is_used_up_and_goes_on_once_that_is_edited(scripted):
    write_script(CONDITIONAL)
    said = cli("search", "space.py", "--data", "tiny.npz", "--study", "s", "--trials", 30, scripted=True)
    assert "Every combination in the space has been tried" in said.stderr
    assert len(set(configurations(trials_of()))) == len(trials_of()) == 16
    assert "nas-runner resume" not in said.stdout
    write_script(CONDITIONAL.replace("2, 4", "2, 5"))
    nas_runner.resume("s", workers=1)
    assert len(set(configurations(trials_of()))) == 20


def test_more_trials_are_not_advised_for_a_space_that_is_used_up(scripted):
    body = 'yield trial.suggest_int("x", 1, 3)'
    assert "Give it more --trials" in scripted(body, trials=2)["warnings"][0]
    assert scripted(body, trials=5)["warnings"] == []


def test_enqueued_repeats_other_samplers_and_a_space_with_no_choice_are_obeyed(scripted):
    body = 'yield trial.suggest_int("x", 0, 1) + trial.suggest_int("y", 0, 1)'
    scripted(body, trials=3, enqueue=[{"x": 0, "y": 0}, {"x": 0, "y": 0, "again": 1}])
    assert [trial.value for trial in trials_of()][:2] == [0, 0]
    assert scripted(body, trials=6, sampler="random", study="random")["trials"]["complete"] == 6
    assert scripted('yield trial.suggest_int("x", 1, 1)', trials=3, study="one")["trials"]["complete"] == 3


@pytest.mark.parametrize("limit", [{"max_params": 100}, {}])
def test_a_refused_or_invalid_model_is_never_traced(tiny_npz, limit):
    build = """
    class Noted(keras.layers.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            open(f"traced {x.shape[-1]}", "w").close()
            return x

    def build(trial, spec):
        units = trial.suggest_categorical("units", [4, 50, 7])
        shape = [keras.layers.Reshape((7, 1)), keras.layers.MaxPooling1D(9)] if units == 7 else []
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(units), Noted(), *shape, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model
    """
    nas_runner.search(write_space(DENSE, build), study="s", data=tiny_npz, epochs=1, **limit)
    assert sorted(endings_of()) == ["completed", "infeasible" if limit else "completed", "invalid-architecture"]
    assert sorted(path.name for path in Path().glob("traced*")) == ["traced 4", "traced 50"][: 1 if limit else 2]
