"""A space may change between runs, by an edit or by --fix."""

from pathlib import Path

import pytest
from helpers import cli, endings_of, start_cli, trials_of, wait_until, write_script

import nas_runner
from nas_runner.options.option import options_of
from nas_runner.options.table import SearchOptions

BOWL = "kind = trial.suggest_categorical('kind', {})\nyield (trial.suggest_float('x', {}) - 0.2) ** 2 + (kind != 'b')"


def params_from(number, name):
    return [trial.params[name] for trial in trials_of()[number:]]


@pytest.mark.parametrize("sampler", ["tpe", "evolution", "qmc", "random"])
def test_choices_ranges_kinds_and_scales_may_change(scripted, sampler, capsys):
    scripted(BOWL.format("['a', 'b', 'c']", "0, 1"), trials=14, sampler=sampler, workers=2)
    write_script(BOWL.format("['b', 'a', 'd']", "0.01, 0.9, log=True"))
    nas_runner.resume("s", trials=22)
    assert "has been edited" in capsys.readouterr().err
    assert "c" not in params_from(14, "kind")
    write_script("yield trial.suggest_categorical('x', [0.2, 5]) + trial.suggest_int('kind', 3, 9)")
    nas_runner.resume("s", trials=26)
    assert set(endings_of()) == {"completed"}
    assert set(params_from(22, "x")) <= {0.2, 5}
    assert len(nas_runner.trials("s")) == 26
    assert Path(nas_runner.report("s", "report.html")["path"]).exists()


def test_the_sampler_keeps_what_the_trials_that_still_fit_have_taught(scripted):
    """Here x is best at 0.2, but at 0.9 for the choice that is dropped, which had the best scores of all."""
    body = """
        kind, x = trial.suggest_categorical('kind', {}), trial.suggest_float('x', 0, 1)
        yield (x - 0.9) ** 2 - 5 if kind == 'c' else (x - 0.2) ** 2
    """
    scripted(body.format("['a', 'b', 'c']"), trials=45, sampler="random")
    write_script(body.format("['a', 'b']"))
    nas_runner.resume("s", trials=53, sampler="tpe")
    assert sorted(abs(x - 0.2) for x in params_from(45, "x"))[5] < 0.15


def test_brute_force_tries_only_the_choice_that_was_added(scripted):
    scripted("yield trial.suggest_categorical('n', [1, 2])", trials=9, sampler="brute-force")
    write_script("yield trial.suggest_categorical('n', [1, 2, 3])")
    nas_runner.resume("s")
    assert sorted(params_from(0, "n")) == [1, 2, 3]


def test_an_interrupted_trial_whose_choice_is_gone_ends_plainly(scripted):
    body = "n = trial.suggest_categorical('n', {})\npathlib.Path('began').touch()\ntime.sleep({})\nyield n"
    write_script(body.format("[1]", 60))
    with start_cli("search", "space.py", "--data", "tiny.npz", "--study", "s", "--workers", 1, scripted=True) as search:
        wait_until(Path("began").exists)
        search.terminate()
    write_script(body.format("[2, 3]", 0))
    nas_runner.resume("s", trials=2)
    assert endings_of() == ["pruned", "completed"]
    assert "n is 1, which is not among" in nas_runner.show("s", trial=0)["reason"]


def test_fix_holds_parameters_until_it_is_lifted(scripted):
    body = """
        trial.suggest_categorical('shape', [(3, 3), (5, 5)])
        yield trial.suggest_float('rate', 1e-3, 1, log=True) + trial.suggest_int('units', 8, 64, step=8)
    """
    scripted(body, trials=12)
    cli("resume", "s", "--trials", 14, "--fix", "shape=(5,5),rate=2", "--enqueue", "rate=0.5", scripted=True)
    assert nas_runner.resume("s", trials=16)["settings"]["fix"] == ["shape=(5,5)", "rate=2"]
    assert (params_from(12, "shape"), params_from(12, "rate")) == (["(5, 5)"] * 4, [0.5, 2, 2, 2])
    nas_runner.resume("s", trials=18, fix={"units": 12})
    assert params_from(16, "units") == [12, 12]
    nas_runner.resume("s", trials=22, fix="none")
    assert all(units % 8 == 0 for units in params_from(18, "units"))
    assert max(params_from(16, "rate")) <= 1
    assert set(endings_of()) == {"completed"}


@pytest.mark.parametrize(
    ("fix", "message"),
    [
        ("knid=a", "Did you mean 'kind'"),
        ("kind=z", "Choices: a, b"),
        ("x=much", "not a number"),
        ("kind", "must be NAME=VALUE"),
    ],
)
def test_a_wrong_fix_is_refused_and_costs_no_trial(scripted, fix, message):
    scripted(BOWL.format("['a', 'b']", "0, 1"), trials=2)
    with pytest.raises(nas_runner.UsageError, match=message):
        nas_runner.resume("s", trials=4, fix=fix)
    assert nas_runner.resume("s", trials=4)["trials"]["complete"] == 4


def test_a_resume_whose_trials_all_fail_ends_with_an_error(scripted):
    scripted("yield trial.suggest_float('x', 0, 1)", trials=2)
    write_script("yield trial.suggest_float('x', 0, 1) / 0")
    assert "1 trial failed. Trial 2: ZeroDivisionError" in cli("resume", "s", "--trials", 3, scripted=True).stdout
    assert "ZeroDivisionError" in cli("resume", "s", "--trials", 7, scripted=True, status=1).stderr


def test_resume_takes_every_flag_that_a_study_may_change(scripted, capsys):
    changeable = {name for name, declared in options_of(SearchOptions).items() if not declared.fixed}
    assert changeable <= nas_runner.resume.__wrapped__.__kwdefaults__.keys()
    best = scripted("yield trial.suggest_float('x', 0, 1)", trials=3, study="other")["best"]
    scripted(trials=1, seed=2)
    Path("tiny.npz").rename("moved.npz")
    study = nas_runner.resume("s", trials=2, warm_start="other", data="moved.npz", patience=3)
    assert (params_from(1, "x"), study["settings"]["patience"]) == ([best["params"]["x"]], 3)
    assert not any("at random" in warning for warning in study["warnings"])


def test_only_trials_that_the_space_still_has_are_continued(scripted):
    body = "kind = trial.suggest_categorical('kind', {})\nfor _ in range(2): yield ord(kind) + trial.number / 100"
    scripted(body.format([*"abc"]), trials=12, epochs=2, sampler="random", seed=0, pruner="none")
    write_script(body.format([*"bc"]))
    nas_runner.resume("s", trials=13)
    nas_runner.resume("s", epochs=4)
    assert params_from(13, "kind") == ["b"] * 3
