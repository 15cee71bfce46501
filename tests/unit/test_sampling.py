"""Samplers, pruners and budgets, with scripted trials."""

import pytest
from helpers import STORAGE, endings_of, slow_cases, trials_of

import nas_runner
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.tuning import study_writer

BOWL = """
    x = trial.suggest_float("x", -1, 1)
    trial.suggest_categorical("kind", ["a", "b", "c"])
    yield x * x
"""


@pytest.mark.parametrize("sampler", ["tpe", *slow_cases("random", "qmc")])
def test_ten_and_ten_trials_give_the_parameters_of_twenty(scripted, sampler):
    scripted(BOWL, sampler=sampler, trials=20, study="whole")
    scripted(sampler=sampler, trials=10)
    nas_runner.resume("s", trials=20)
    whole, resumed = ([trial.params for trial in trials_of(name)] for name in ("whole", "s"))
    assert whole == resumed
    assert len({params["x"] for params in whole}) == 20


def test_another_seed_gives_other_parameters(scripted):
    first, second = (scripted(BOWL, trials=1, seed=seed, study=f"s{seed}")["best"]["params"] for seed in (1, 2))
    assert first != second


@pytest.mark.parametrize("workers", [1, 3])
def test_brute_force_tries_each_combination_once_and_ends(scripted, workers):
    body = """
        if trial.suggest_categorical("deep", [False, True]):
            trial.suggest_int("layers", 2, 4)
        yield trial.suggest_float("rate", 0.1, 0.3, step=0.1)
    """
    scripted(body, sampler="brute-force", trials=5, workers=workers)
    nas_runner.resume("s", trials=50)
    assert nas_runner.resume("s")["trials"]["finished"] == 12
    assert len({str(sorted(trial.params.items())) for trial in trials_of()}) == 12


def test_brute_force_outlives_a_trial_that_dies_between_two_suggestions(scripted):
    body = """
        a = trial.suggest_int("a", 0, 1)
        if trial.number == 1:
            os._exit(1)
        yield a + trial.suggest_int("b", 0, 2)
    """
    scripted(body, sampler="brute-force", trials=50)
    assert endings_of().count("crashed") == 1
    assert endings_of().count("completed") in (3, 6)  # 3 if the dead trial was alone on its branch


def test_brute_force_refuses_a_continuous_range(scripted):
    with pytest.raises(nas_runner.UsageError, match=r"'x'.*step"):
        scripted(BOWL, sampler="brute-force")
    assert nas_runner.list_studies() == []


@pytest.mark.parametrize("pruner", ["median", "successive-halving", "hyperband"])
def test_a_pruner_cuts_poor_trials_but_none_in_its_warm_up(scripted, pruner):
    scripted(
        "yield from (trial.number + 1 / e for e in range(1, 13))", trials=12, epochs=12, pruner=pruner, pruner_warmup=3
    )
    pruned = [trial for trial in trials_of() if trial.state.name == "PRUNED"]
    assert len(pruned) >= 3
    assert min(trial.user_attrs["epochs"] for trial in pruned) > 3
    assert trials_of()[0].state.name == "COMPLETE"


def test_maximising_keeps_the_best_few_models(scripted):
    result = scripted("yield [3, 9, 1, 7, 8, 2][trial.number]", trials=6, metric="val_accuracy", keep=2)
    assert [(trial["trial"], trial["model_kept"]) for trial in result["top"][:3]] == [(1, True), (4, True), (3, False)]
    assert nas_runner.export("s", "m.keras", trial=4)["value"] == 8
    with pytest.raises(nas_runner.UsageError, match="a trial that has one with `trial`: 1, 4"):
        nas_runner.export("s", "m.keras", trial=3)


def test_a_timeout_alone_lifts_the_default_total(scripted):
    body = "yield trial.suggest_float('x', 0, 1)"
    assert scripted(body, timeout=4)["trials"]["total"] is None
    assert {trial.state.name for trial in trials_of()} == {"COMPLETE"}
    assert nas_runner.resume("s", trials=len(trials_of()) + 2)["trials"]["total"] == len(trials_of())


def test_the_trial_offers_what_optunas_does(scripted):
    body = """
        import numpy as np
        shape = trial.suggest_categorical("shape", [(8, 4), (16,)])
        function = trial.suggest_categorical("function", [min, max])
        size = trial.suggest_int("size", np.int64(1), np.int64(4))
        trial.set_user_attr("seen", [isinstance(shape, tuple), callable(function), np.float32(0.5)])
        trial.set_user_attr("epochs", "mine")
        trial.set_constraint("small", -1)
        assert trial.params["size"] == size and trial.constraints == {"small": -1}
        assert trial.distributions["size"].high == 4 and trial.datetime_start and trial.user_attrs["seen"]
        yield size
    """
    scripted(body, trials=13)  # past TPE's random start, where Optuna itself fails on tuples
    assert endings_of() == ["completed"] * 13
    assert {trial.params["shape"] for trial in trials_of()} == {"(8, 4)", "(16)"}
    assert trials_of()[0].user_attrs.items() >= {"seen": [True, True, 0.5], "epochs": "mine"}.items()


def test_a_pruner_asked_from_memory_decides_as_one_that_reads_the_database(scripted, monkeypatch):
    body = "x = trial.suggest_float('x', 0, 1)\nyield from (x + (trial.number * e % 5) / e for e in range(1, 9))"
    options = {"trials": 14, "epochs": 8, "pruner": "median", "pruner_warmup": 1, "sampler": "random"}
    scripted(body, study="memory", **options)
    monkeypatch.setattr(study_writer, "NEED_ONLY_REPORTS", ())
    scripted(body, study="database", **options)
    quick, plain = ([(t.state.name, t.intermediate_values) for t in trials_of(name)] for name in ("memory", "database"))
    assert quick == plain
    assert "PRUNED" in dict(quick)


def test_resuming_a_finished_study_says_how_to_get_more(scripted, capsys):
    scripted(BOWL, trials=1)
    assert "already" not in capsys.readouterr().err
    scripted(trials=1, cache=True)
    said = capsys.readouterr().err
    assert "--cache on (was off)" in said
    assert "For more, raise --trials" in said


def test_a_new_total_lifts_a_stored_timeout_and_none_a_stored_cluster(scripted):
    assert scripted(BOWL, trials=2, timeout=0.001)["trials"]["finished"] == 0
    with Database(Location.parse(STORAGE)) as database:
        stored = database.get("s")
        stored.update(stored.settings.with_values({"ray": "gone"}), stored.origin)
    assert nas_runner.resume("s", trials=2, ray="none")["trials"]["finished"] == 2
