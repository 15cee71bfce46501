"""The runner itself is interrupted or killed."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    MODES_WITH_SLOW_REPEATS,
    cli,
    cli_json,
    endings_of,
    processes_in,
    slow_cases,
    start_cli,
    trials_of,
    wait_until,
    write_script,
    write_space,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nas_runner
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.trial_record import TrialRecord
from nas_runner.store.rows import TrialRow

STATEFUL = """
    import os, signal, time, keras
    from nas_runner.worker.fit import recorder

    recorder.CHECKPOINT_SECONDS = 0

    def build(trial, spec):
        inputs = keras.Input(spec.input_shape)
        x = keras.layers.Dense(trial.suggest_int("units", 4, 9))(inputs)
        x = keras.layers.Dropout(0.3)(keras.layers.BatchNormalization()(x))
        model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
        model.compile("adam", spec.loss)
        return model

    def note(epoch, logs):
        with open("epochs", "a") as epochs:
            epochs.write(f"{epoch} ")
        if epoch == 5 and os.path.exists("runner"):
            os.kill(int(open("runner").read()), signal.SIGKILL)
            time.sleep(600)

    def fit_options(trial):
        halve = keras.callbacks.ReduceLROnPlateau(min_delta=10, patience=2, factor=0.5)
        stop = keras.callbacks.EarlyStopping(min_delta=10, patience=8)
        return {"callbacks": [halve, stop, keras.callbacks.LambdaCallback(on_epoch_begin=note)]}
"""
SLOW = """
    x = trial.suggest_float("x", 0, 1)
    for epoch in range(4):
        pathlib.Path("busy").touch()
        time.sleep(0.1)
        yield x + 1 / (epoch + 1)
"""


def command(mode="fork", *more):
    return [
        "search",
        "space.py",
        "--data",
        "tiny.npz",
        "--seed",
        3,
        "--pruner",
        "none",
        "--isolation",
        mode,
        "--study",
        "s",
        *more,
    ]


def kill_by_trial(*arguments, **options):
    """Run a search whose trial may kill it. Returns its exit status."""
    with start_cli(*arguments, **options) as runner:
        Path("runner").write_text(str(runner.pid))
        runner.communicate(timeout=200)
    Path("runner").unlink()
    wait_until(lambda: not processes_in(Path.cwd()), 10)
    return runner.returncode


@pytest.mark.parametrize("mode", ["fork", *slow_cases("spawn")])
def test_a_killed_trial_goes_on_from_its_checkpoint_as_if_unbroken(tiny_npz, mode):
    write_space(STATEFUL)
    assert kill_by_trial(*command(mode, "--trials", 1, "--workers", 1)) == -signal.SIGKILL
    resumed = cli_json("resume", "s")
    assert Path("epochs").read_text().split() == list("0123455678")
    assert nas_runner.timings("s").learning_rate.tolist() == pytest.approx(
        [0.001 / 2**halvings for halvings in (0, 0, 0, 1, 1, 2, 2, 3, 3)]
    )
    assert endings_of() == ["early-stopped"]
    assert not list(Path(resumed["folder"]).glob("checkpoints/*"))
    if mode == "fork":  # once is enough: a seeded study gives the same scores in every mode
        unbroken = nas_runner.search("space.py", study="whole", data=tiny_npz, seed=3, trials=1, workers=1)
        ours, theirs = (nas_runner.timings(name)[["epoch", "loss", "val_loss"]] for name in ("s", "whole"))
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
        assert resumed["best"]["value"] == pytest.approx(unbroken["best"]["value"], rel=1e-5)


@pytest.mark.parametrize("mode", ["fork", *slow_cases("clear-session")])
def test_kills_at_random_moments_end_with_exactly_n_trials(scripted, mode):
    write_script(SLOW)
    arguments, moments = command(mode, "--trials", 8, "--workers", 2, "--sampler", "random"), random.Random(0)
    for kill in range(3):
        Path("busy").unlink(missing_ok=True)
        with start_cli(*arguments, scripted=True) as runner:
            wait_until(lambda: Path("busy" if kill else "studies/studies.db").exists() or runner.poll() is not None)  # noqa: B023
            time.sleep(moments.uniform(0, 0.6))
            runner.kill()
        wait_until(lambda: not processes_in(Path.cwd()), 10)
    cli(*arguments, scripted=True)
    scripted(study="whole", seed=3, trials=8, sampler="random", workers=2)
    assert endings_of() == ["completed"] * 8
    assert [(t.params, t.value) for t in trials_of()] == [(t.params, t.value) for t in trials_of("whole")]
    assert nas_runner.timings("s").groupby("trial").epoch.agg(list).tolist() == [[0, 1, 2, 3]] * 8


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_even_a_stubborn_trial_and_prints_the_way_on(tiny_npz, mode, number):
    write_script(
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\nyield 1\npathlib.Path('busy').touch()\ntime.sleep(600)"
    )
    with start_cli(*command(mode, "--storage", "sqlite:///my db/x.db"), scripted=True) as runner:
        wait_until(Path("busy").exists)
        runner.send_signal(number)
        said = runner.communicate(timeout=30)[1]
    assert runner.returncode == 130
    assert f"nas-runner resume s --storage 'sqlite:///{Path.cwd()}/my db/x.db'" in said
    assert "Traceback" not in said
    assert not processes_in(Path.cwd())
    assert {trial.state.name for trial in trials_of("s", "sqlite:///my db/x.db")} == {"WAITING"}


def test_a_trial_that_kills_the_runner_each_time_is_given_up(tiny_npz):
    write_script("""
        if trial.number == 1:
            os.kill(int(open("runner").read()), signal.SIGKILL)
        time.sleep(0.3)
        yield trial.suggest_float("x", 0, 1)
    """)
    statuses = []
    while 0 not in statuses and len(statuses) < 8:
        statuses.append(kill_by_trial(*command("fork", "--trials", 4, "--workers", 2), scripted=True))
    assert statuses[-1] == 0
    assert endings_of() == ["completed", "killed-runner", "completed", "completed"]


def test_kills_before_a_trial_has_begun_are_not_held_against_it():
    def is_given_up(deaths):
        return TrialRecord(None, TrialRow(0, runner_deaths=deaths)).kills_the_runner()

    assert not is_given_up([None] * 20 + [0, 0, 0])
    assert not is_given_up(list(range(30)))
    assert is_given_up([3, None, 3, 3, 3])


FAULTS = {
    "yield trial.number": "completed",
    "raise ValueError": "error",
    "os._exit(0)": "crashed",
    "os.kill(os.getpid(), signal.SIGKILL)": "crashed",
    "raise MemoryError": "out-of-memory",
    "raise __import__('optuna').TrialPruned": "pruned",
    "time.sleep(600)": "timed-out",
    "os.kill(os.getpid(), signal.SIGSTOP)": "timed-out",
    "first and os.kill(os.getppid(), signal.SIGKILL) if forked else 0; yield trial.number": "completed",
    "first and (os.kill(RUNNER, signal.SIGINT), time.sleep(600)); yield trial.number": "completed",
}


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(sorted(FAULTS)), min_size=3, max_size=7),
    st.integers(1, 3),
    st.sampled_from(["fork", "clear-session"]),
)
def test_under_random_faults_each_trial_ends_once_in_its_own_way(scripted, faults, workers, mode):
    faults, study = ["yield trial.number", *faults], f"s{len(nas_runner.list_studies())}"
    body = [
        f"RUNNER, forked, mark = {os.getpid()}, {mode == 'fork'}, pathlib.Path(f'{study}-{{trial.number}}')",
        "first = not mark.exists(); mark.touch(); trial.suggest_float('x', 0, 1); yield 100",
        *(f"if trial.number == {number}: {fault}" for number, fault in enumerate(faults)),
    ]
    write_script("\n".join(body))
    result = None
    while result is None:
        try:
            result = scripted(study=study, trials=len(faults), workers=workers, isolation=mode, trial_timeout=2, keep=2)
        except KeyboardInterrupt:
            continue
    assert endings_of(study) == [FAULTS[fault] for fault in faults]
    assert result["best"]["trial"] == 0
    kept = sorted(int(path.stem) for path in Path(result["folder"]).glob("models/*"))
    assert kept == [number for number, fault in enumerate(faults) if FAULTS[fault] == "completed"][:2]
    wait_until(lambda: not processes_in(Path.cwd()), 10)


def test_a_signal_lets_a_write_finish_but_does_not_wait_for_one_that_is_stuck():
    steps = []

    def write(seconds):
        with Interrupts() as interrupts, interrupts.deferred():
            signal.raise_signal(signal.SIGTERM)
            time.sleep(seconds)
            steps.append(seconds)
            interrupts.raise_if_received()

    for seconds in (0, 60):
        with pytest.raises(KeyboardInterrupt):
            write(seconds)
    assert steps == [0]
