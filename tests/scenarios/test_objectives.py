"""Several objectives, limits, and configurations to try first."""

from pathlib import Path

import optuna
import optuna_dashboard
import pytest
from helpers import DENSE, STORAGE, endings_of, trials_of, write_space, wsgi_get
from hypothesis import given
from hypothesis import strategies as st

import nas_runner
from nas_runner.store.ranking import pareto_front

WIDE = "def build(trial, spec):\n    return dense(spec, trial.suggest_int('units', 1, 100))"


def best_in_the_dashboard():
    return {trial["number"] for trial in wsgi_get(optuna_dashboard.wsgi(STORAGE), "/api/studies/1")["best_trials"]}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, unique=True))
def test_the_front_is_optunas(points):
    study = optuna.create_study(directions=["maximize", "minimize"])
    study.add_trials([optuna.trial.create_trial(values=list(point)) for point in points])
    assert set(pareto_front(dict(enumerate(points)), ["maximize", "minimize"])) == {t.number for t in study.best_trials}


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_two_objectives_prune_on_the_first_and_keep_the_fronts_models(scripted, pruner):
    body = """
        x = trial.suggest_float("x", 0, 1)
        for epoch in range(4):
            yield {"val_accuracy": x + epoch - (trial.number % 4 == 3), "val_loss": x}
    """
    study = scripted(
        body, metric=["val_accuracy", "val_loss"], trials=16, epochs=4, keep=1, pruner=pruner, pruner_warmup=1
    )
    front = {trial["trial"] for trial in study["pareto_front"]}
    assert "pruned" in endings_of()
    assert len(front) > 1
    assert front == best_in_the_dashboard() == {int(path.stem) for path in Path("studies").glob("*/models/*")}
    assert nas_runner.export("s", "m.keras", trial=max(front))["trial"] == max(front)


def test_a_trial_that_breaks_its_own_constraint_is_never_the_best(scripted):
    study = scripted("trial.set_constraint('c', 1 - trial.number)\nyield trial.number", trials=2)
    assert endings_of() == ["infeasible", "completed"]
    assert {study["best"]["trial"]} == best_in_the_dashboard() == {1}


@pytest.mark.slow
def test_models_are_measured_and_a_limit_on_nine_in_ten_still_finds_a_winner(tiny_npz):
    options = {
        "study": "s",
        "data": tiny_npz,
        "epochs": 1,
        "seed": 0,
        "workers": 1,
        "metric": ["val_loss", "latency_ms"],
    }
    with pytest.raises(nas_runner.SearchError, match=r"No model fits.*601, is over the limit of 61"):
        nas_runner.search(write_space(DENSE, WIDE), max_params=61, trials=1, enqueue="units=100", **options)
    study = nas_runner.resume("s", trials=17)
    units, measures = study["best"]["params"]["units"], study["best"]["measures"]
    assert units <= 10
    assert (measures["parameters"], measures["flops"]) == (6 * units + 1, 2 * 5 * units)
    assert measures["size_mb"] == pytest.approx(4e-6 * measures["parameters"])
    assert study["best"]["values"][1] == measures["latency_ms"] > 0
    rejected = {trial.number for trial in trials_of() if trial.params["units"] > 10}
    assert rejected.isdisjoint({*nas_runner.timings("s").trial, *best_in_the_dashboard()})
    assert study["trials"]["infeasible"] == len(rejected)


def test_latency_is_corrected_to_the_studys_usual_speed():
    import keras
    import tensorflow as tf

    from nas_runner.worker.measure.latency import latency_ms

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    assert latency_ms(model, tf.zeros((1, 4)), 1.0) > 100 * latency_ms(model, tf.zeros((1, 4)), 1e-4)


def test_enqueued_configurations_come_first_and_only_once(scripted, capsys):
    Path("known.json").write_text('[{"x": 2, "kind": "b"}]')
    body = "trial.suggest_categorical('kind', ['a', 'b'])\nyield trial.suggest_int('x', 0, 999)"
    for total in (2, 3):
        scripted(body, trials=total, enqueue=["x=1, kind=a, knd=b", "known.json"])
    assert [trial.params for trial in trials_of()[:2]] == [{"x": 1, "kind": "a"}, {"x": 2, "kind": "b"}]
    assert trials_of()[2].params["x"] > 2
    assert "No trial has a parameter knd" in capsys.readouterr().err
