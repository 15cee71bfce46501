"""`debug` runs a trial where a debugger reaches it, and it and `retrain` give a trial's own score again."""

import os
import pty
import select
import subprocess
from pathlib import Path

import pytest
from helpers import DENSE, cli, cli_command, cli_environment, cli_json, write_space

import nas_runner

SPACE = """
    def build(trial, spec):
        inputs = keras.Input(spec.input_shape)
        x = keras.layers.Dense(trial.suggest_int("units", 4, 40), "relu")(inputs)
        model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(keras.layers.Dropout(0.3)(x)))
        rate = keras.optimizers.schedules.CosineDecay(trial.suggest_float("rate", 0.01, 0.1), 2 * spec.epochs)
        # here
        model.compile(keras.optimizers.Adam(rate), spec.loss)
        return model
"""


def files_of_studies():
    return {
        path: path.read_bytes() for path in Path("studies").rglob("*") if path.is_file() and ".db-" not in path.name
    }


@pytest.mark.parametrize("flags", [[], ["--folds", 2, "--ensemble"]], ids=["plain", "folds"])
def test_debug_and_retrain_give_a_trials_own_score_again(tiny_npz, flags):
    cli("search", write_space(DENSE, SPACE), "--study", "s", "--data", tiny_npz, "--trials", 2, "--epochs", 3, *flags)
    nas_runner.resume("s", epochs=5)
    values, before = nas_runner.trials("s").value, files_of_studies()
    for trial in (1, 3):  # the second is a continuation
        assert cli_json("debug", "s", "--trial", trial)["value"] == values[trial]
    assert files_of_studies() == before
    again = nas_runner.retrain("s", trial=1, epochs=3, all_data=False)
    assert again["retrained"]["ensemble_values"] == [values[1]]


@pytest.mark.cold
def test_pdb_works_through_a_terminal_and_a_search_skips_it(tiny_npz):
    write_space(DENSE, SPACE.replace("# here", "breakpoint()"))
    search = cli("search", "space.py", "--study", "s", "--data", tiny_npz, "--trials", 1, "--epochs", 1)
    assert "breakpoint() is skipped" in search.stderr
    trial = nas_runner.show("s", trial=0)
    ours, theirs = pty.openpty()

    def read_until(words):
        text = ""
        while words not in text:
            assert select.select([ours], [], [], 240)[0], text
            text += os.read(ours, 4096).decode(errors="replace")
        return text

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(cli_command("debug", "s", "--trial", 0), env=cli_environment(), **streams) as process:
        try:
            assert "space.py" in read_until("(Pdb) ")
            os.write(ours, b"p 'units', x.shape[-1]\n")
            assert f"('units', {trial['params']['units']})" in read_until("(Pdb) ")
            os.write(ours, b"continue\n")
            assert f"completed: val_loss {trial['value']:.4g}." in read_until("Nothing was stored")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_space_is_debugged_before_there_is_a_study():
    loader = """
        import numpy as np
        def load_data():
            print("loading")
            return np.eye(40), np.arange(40) % 2
    """
    space = write_space(DENSE, loader, SPACE.replace("# here", "assert trial.params['units'] != 5, 'planted'"))
    result = cli("debug", space, "--params", "units=4")
    assert all(words in result.stdout + result.stderr for words in ("loading", "units=4", "Epoch 1: loss="))
    Path("typed").write_text("p 'seen', x.shape\nquit\n")
    with Path("typed").open() as typed:
        result = cli("debug", space, "--params", "units=5", "--pdb", stdin=typed, status=1)
    assert "('seen', (None, 5))" in result.stdout
    assert "AssertionError: planted" in result.stderr
    assert not Path("studies").exists()
    assert "Leave out --seed" in cli("debug", space, "--trial", 0, "--seed", 1, status=2).stderr


def test_a_python_callers_next_debug_sees_an_edit_to_any_module(tiny_npz):
    space = write_space(
        DENSE, "import sizes", "def build(trial, spec): return dense(spec, trial.suggest_int('n', *sizes.N))"
    )
    for size in (3, 44):
        Path("sizes.py").write_text(f"N = {size}, {size}")
        assert nas_runner.debug(space, data=tiny_npz, epochs=1)["params"] == {"n": size}


def test_a_scripts_objective_is_debugged_too():
    script = write_space("def objective(trial): return trial.suggest_float('x', 0, 1) ** 2", name="train.py")
    assert cli_json("debug", f"{script}:objective", "--params", "x=0.5")["value"] == 0.25
    best = nas_runner.search(f"{script}:objective", trials=2, direction="minimize")["best"]
    assert cli_json("debug", "train", "--trial", best["trial"])["value"] == best["value"]


@pytest.mark.parametrize(
    ("params", "message"), [("kind=z", "Choices: a, b"), ("knd=a", "Did you mean 'kind'"), ("x=much", "not a number")]
)
def test_parameters_that_cannot_be_are_refused(params, message):
    body = "return len(trial.suggest_categorical('kind', ['a', 'b'])) * trial.suggest_float('x', 0, 1)"
    with pytest.raises(nas_runner.UsageError, match=message):
        nas_runner.debug(f"{write_space(f'def objective(trial): {body}')}:objective", params=params)
