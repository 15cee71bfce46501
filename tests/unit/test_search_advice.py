"""Advice on parameters and curves, where the truth is known."""

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from nas_runner.compat.optuna_trials import Draw
from nas_runner.tuning.advice.effects import Tried
from nas_runner.tuning.advice.parameters import advice_on_parameters
from nas_runner.tuning.advice.winner import is_still_improving, lead_in_reruns, wavering

X = FloatDistribution(1, 2)


def advice_for(space, loss, count=50, sampler=None):
    study = optuna.create_study(sampler=sampler or optuna.samplers.TPESampler(seed=0))
    for _ in range(count):
        trial = study.ask(space)
        study.tell(trial, loss(**trial.params))
    trials = [
        Tried(own.number, {name: Draw(value, space[name]) for name, value in own.params.items()}, (own.value,))
        for own in study.trials
    ]
    return {(own["kind"], name): own["text"] for own in advice_on_parameters(trials) for name in own["names"]}


def test_an_edge_is_named_only_for_a_parameter_whose_best_lies_there():
    found = advice_for({"x": X, "y": X, "idle": X}, lambda x, y, idle: x + 4 * (y - 1.5) ** 2)
    assert found.keys() - {("no-effect", "idle")} == {("matters", "x"), ("matters", "y"), ("edge", "x")}
    assert "lower end of its range, which is 1." in found["edge", "x"]


@pytest.mark.parametrize(
    ("distribution", "sign", "is_named"),
    [
        (FloatDistribution(0, 0.5), 1, False),
        (IntDistribution(1, 9), 1, False),
        (FloatDistribution(0.5, 1), -1, False),
        (IntDistribution(1, 9), -1, True),
        (CategoricalDistribution([16, 32, 64]), -1, True),
    ],
)
def test_an_end_beyond_which_nothing_lies_is_no_edge(distribution, sign, is_named):
    found = advice_for({"x": distribution, "y": X}, lambda x, y: sign * x + 0.01 * (y - 1.5) ** 2)
    assert (("edge", "x") in found, ("matters", "x") in found) == (is_named, True)


def test_a_choice_that_always_loses_is_named():
    space, sampler = {"kind": CategoricalDistribution([*"abc"]), "x": X}, optuna.samplers.RandomSampler(0)
    found = advice_for(space, lambda kind, x: (x - 1.5) ** 2 + (kind == "c"), sampler=sampler)
    assert "kind=c are in the worse half" in found["loses", "kind"]


def test_few_trials_or_pure_noise_give_no_advice():
    assert advice_for({"x": X}, lambda x: x, count=10) == {}
    random, space = np.random.default_rng(0), dict.fromkeys("abcd", X)
    for seed in range(5):
        found = advice_for(space, lambda **_: random.random(), 30, optuna.samplers.TPESampler(seed=seed))
        assert {kind for kind, _ in found} <= {"no-effect"}


def test_a_curve_is_still_improving_only_if_it_clearly_falls_at_its_end():
    epochs, noise = np.arange(1, 21), np.random.default_rng(0).normal(0, 0.02, 20)
    assert is_still_improving((1 / np.sqrt(epochs)).tolist())
    assert not is_still_improving(np.exp(-epochs).tolist())
    assert not is_still_improving((np.exp(-epochs) + noise).tolist())
    assert not is_still_improving(((epochs - 12.0) ** 2).tolist())
    assert wavering((1 - 0.03 * epochs + noise).tolist()) == pytest.approx(0.02, rel=0.5)


def test_a_lead_is_set_against_the_noise_between_seeds():
    assert lead_in_reruns({"reruns": [1, 2, 3]}, {"reruns": [2, 3, 4]}) == (1, False)
    assert lead_in_reruns({"reruns": [1, 2, 3]}, {"reruns": [7, 8, 9]}) == (6, True)
    assert lead_in_reruns({"reruns": [1, 2]}, {"reruns": [7, 8]}) is None
