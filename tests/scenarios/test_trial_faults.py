"""A trial ends badly, and the study goes on."""

import os
from pathlib import Path

import optuna
import pytest
from helpers import (
    DENSE,
    MODES,
    MODES_WITH_SLOW_REPEATS,
    cli,
    endings_of,
    is_alive,
    trials_of,
    wait_until,
    write_script,
    write_space,
)

import nas_runner
from nas_runner.diagnosis.telemetry import capacity
from nas_runner.jobs import running_job
from nas_runner.jobs.isolation import fork

HELPERS = """
    import ctypes, os, signal, subprocess, sys, time

    def hang():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
        open("hanging", "w").write(f"{os.getpid()} {child.pid}")
        time.sleep(600)

    def hoard():
        kept = b"x" * 700_000_000
        time.sleep(600)
"""
SCRIPTED = """
    def build(trial):
        trial.suggest_int("units", 2, 40)
        print("last words", flush=True)
        yield 1
        eval(FAULTS[trial.number])
"""
REAL = """
    import tensorflow as tf

    def build(trial, spec):
        trial.suggest_int("units", 2, 40)
        print("last words", flush=True)
        if FAULTS[trial.number] == "'too small'":
            x = keras.layers.MaxPooling1D(4)(keras.layers.Reshape((4, 1))(keras.Input(spec.input_shape)))
            keras.layers.Conv1D(2, 3)(x)
        return dense(spec, learning_rate=float("inf") if FAULTS[trial.number] == "'diverge'" else 0.01)

    def fit_options(trial):
        return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: eval(FAULTS[trial.number]))]}
"""
PROCESS_CAUSES = {
    "hang()": ("timed-out", "in hang", "training"),
    "1 / 0": ("error", "ZeroDivisionError", "training"),
    "ctypes.string_at(0)": ("crashed", "SIGSEGV", "training"),
    "os.abort()": ("crashed", "SIGABRT", "training"),
    "os._exit(0)": ("crashed", "status 0", "training"),
    "os.kill(os.getpid(), signal.SIGKILL)": ("crashed", "SIGKILL", "training"),
    "hoard()": ("out-of-memory", "--memory-limit", "training"),
}
OF_THE_MODEL = {
    "'too small'": ("invalid-architecture", "negative", "build"),
    "'diverge'": ("diverged", "in epoch 1", "training"),
    "tf.zeros([2**46]).numpy()": ("out-of-memory", "ResourceExhaustedError", "training"),
}


def assert_each_ends_alone(parts, faults, **options):
    space = write_space(f"FAULTS = {['None', *faults]!r}", HELPERS, *parts)
    options |= {"study": "s", "data": "tiny.npz", "trials": len(faults) + 1, "epochs": 3, "memory_limit": "600MB"}
    result = nas_runner.search(space, **options)

    assert endings_of() == ["completed", *(ending for ending, _, _ in faults.values())]
    assert result["best"]["trial"] == 0
    shown = cli("show", "s").stdout
    for failure, trial, (_, words, phase) in zip(result["failures"], trials_of()[1:], faults.values(), strict=True):
        assert words.lower() in failure["reason"].lower()
        assert words.lower() in shown.lower()
        assert (failure["phase"], list(failure["params"])) == (phase, ["units"])
        assert trial.user_attrs.items() >= {name: failure[name] for name in ("reason", "phase", "log_tail")}.items()
        assert "last words" in Path(result["folder"], f"logs/{trial.number}.log").read_text()
    if "hang()" in faults:
        assert "in hang" in result["failures"][0]["traceback"]
        wait_until(lambda: not any(is_alive(int(pid)) for pid in Path("hanging").read_text().split()), 5)


@pytest.mark.parametrize("mode", MODES)
def test_a_fault_of_the_process_ends_only_its_trial_and_is_put_into_words(mode, scripted):
    assert_each_ends_alone([SCRIPTED], PROCESS_CAUSES, isolation=mode, workers=2, trial_timeout=5)


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
def test_so_does_a_fault_of_the_model(mode, tiny_npz):
    # Where a new process is cheap, the process's faults strike under TensorFlow too.
    faults = PROCESS_CAUSES | OF_THE_MODEL if mode == "fork" else OF_THE_MODEL
    # TensorFlow waits 10 s for memory before it gives up.
    workers = 1 + (mode != "clear-session")
    assert_each_ends_alone([DENSE, REAL], faults, isolation=mode, workers=workers, trial_timeout=20)


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
def test_a_silent_trial_gets_a_warning_with_its_line(scripted, mode, monkeypatch, capsys):
    monkeypatch.setattr(running_job, "QUIET_SECONDS", 1.0)
    scripted("yield 1\ntime.sleep(3)", trials=1, isolation=mode)
    assert endings_of() == ["completed"]
    assert "training phase, at " + str(Path("space.py").absolute()) + " line 5" in capsys.readouterr().err


def test_a_slow_import_gets_a_warning_with_its_line(tiny_npz, monkeypatch, capsys):
    monkeypatch.setattr(fork, "QUIET_SECONDS", 2.0)
    slow = "import os, time\nwhile 'space.py' not in open(f'/proc/{os.getpid()}/fd/2').read(): time.sleep(0.1)"
    nas_runner.search(
        write_space(slow, DENSE, "def build(trial, spec): return dense(spec)"), data=tiny_npz, trials=1, epochs=1
    )
    assert "imports are still running, at " + str(Path("space.py").absolute()) + " line 2" in capsys.readouterr().err


def machine_of(monkeypatch, megabytes):
    """Fake only the kernel's figure of free memory: it falls by what the trials say they hold."""

    def memory():
        held = sum(
            int(path.name.split("-")[1]) for path in Path().glob("holds-*") if is_alive(int(path.name.split("-")[2]))
        )
        return (megabytes - held) * 1e6, megabytes * 1e6

    monkeypatch.setattr(capacity, "memory", memory)


HOLD = """
    size = {sizes}[trial.number]
    kept = bytearray(b"x") * (size * 10**6)
    pathlib.Path(f"holds-{{size}}-{{os.getpid()}}").touch()
    with open("starts", "a") as starts:
        starts.write(str(trial.number))
    time.sleep({seconds})
    del kept
    pathlib.Path(f"holds-{{size}}-{{os.getpid()}}").unlink()
    yield size
"""


@pytest.mark.parametrize("mode", MODES)
def test_a_trial_that_would_exhaust_the_machine_is_ended(scripted, mode, monkeypatch):
    machine_of(monkeypatch, 400)
    scripted(HOLD.format(sizes=[390, 10], seconds="30 * (size > 100)"), trials=2, isolation=mode)
    assert endings_of() == ["out-of-memory", "completed"]


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
def test_a_trial_crowded_out_by_its_neighbour_is_retried_alone(scripted, mode, monkeypatch):
    machine_of(monkeypatch, 400)
    scripted(HOLD.format(sizes=[240, 150], seconds=3), trials=2, workers=2, isolation=mode)
    assert endings_of() == ["completed", "completed"]
    assert sorted(Path("starts").read_text()) == ["0", "0", "1"]


@pytest.mark.slow
def test_tpe_learns_to_avoid_the_half_that_fails(scripted):
    def objective(trial):
        x = trial.suggest_float("x", -1, 1)
        if x > 0:
            raise ValueError("infeasible")
        return -x

    plain = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1))
    plain.optimize(objective, n_trials=60, catch=[ValueError])
    scripted("x = trial.suggest_float('x', -1, 1)\nassert x <= 0\nyield -x", trials=60)
    theirs, ours = (sum(trial.params["x"] > 0 for trial in trials[30:]) for trials in (plain.trials, trials_of()))
    assert len(trials_of()) == 60
    assert ours <= theirs / 2


@pytest.mark.parametrize("mode", MODES_WITH_SLOW_REPEATS)
def test_a_typo_stops_the_search_after_a_few_trials(tiny_npz, mode):
    space = write_script("x = trial.suggest_float('x', 0, 1)\nyield lose(x)")
    said = cli("search", space, "--data", tiny_npz, "--trials", 50, "--isolation", mode, scripted=True, status=1).stderr
    assert "yield lose(x)" in said
    assert "NameError" in said
    assert f"{os.sep}nas_runner{os.sep}" not in said
    assert len(trials_of("space")) <= 7


def test_a_log_is_capped_but_keeps_its_end(scripted):
    result = scripted(
        "if trial.number:\n    print('x' * 5_000_000, 'the end', sep='\\n')\n    os._exit(1)\nyield 1", trials=2
    )
    assert result["failures"][0]["log_tail"].endswith("the end")
    assert Path(result["folder"], "logs/1.log").stat().st_size <= 256 * 1024
