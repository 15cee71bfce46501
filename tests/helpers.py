import json
import os
import subprocess
import sys
import textwrap
import time
import wsgiref.util
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
import pytest

import nas_runner
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.protocol import Ending
from nas_runner.options import defaults

TESTS = Path(__file__).parent
SHARED = TESTS.parents[1] / "shared" / "data"
STORAGE = "sqlite:///studies/studies.db"
MODES = ["fork", "spawn", "clear-session"]
STORED_ENDINGS = set(Ending) - {Ending.UNFINISHED, Ending.NODE_LOST, Ending.BAD_INPUT, Ending.DISK_FULL}

needs_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data sets are not beside the checkout")


def slow_cases(*cases):
    """Cases that `make test-quick` leaves out."""
    return [pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.slow) for case in cases]


MODES_WITH_SLOW_REPEATS = [MODES[0], *slow_cases(*MODES[1:])]

DENSE = """
import keras

def dense(spec, units=4, learning_rate=0.01):
    inputs = keras.Input(spec.input_shape)
    outputs = keras.layers.Dense(spec.outputs, spec.activation)(keras.layers.Dense(units, "relu")(inputs))
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.SGD(learning_rate), spec.loss, metrics=spec.metrics)
    return model
"""
_SCRIPTED_MAIN = """
from nas_runner.api.cli.main import main
from nas_runner.options import defaults
defaults.PROGRAM = "scripted_program"
main()
"""


def use_scripted_trials(monkeypatch):
    """Their models are no networks, so an export copies one and cannot run it."""

    def write_unchecked(jobs, task, card, quantize):
        jobs.run("The export", task, Slot())
        return None, None

    monkeypatch.setattr(defaults, "PROGRAM", "scripted_program")
    monkeypatch.setattr("nas_runner.answer.export.writing.write_and_check", write_unchecked)


def write_space(*parts, name="space.py"):
    Path(name).write_text("\n".join(map(textwrap.dedent, parts)))
    return name


def write_script(body, name="space.py"):
    """A space whose `build` is a generator of each epoch's loss."""
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    return write_space("import os, signal, time, pathlib\n", f"def build(trial):\n{indented}\n", name=name)


def scripted_search(body=None, **options):
    if body is not None:
        write_script(body)
    defaults = {"data": "tiny.npz", "workers": 1, "pruner": "none", "seed": 1, "study": "s"}
    return nas_runner.search("space.py", **defaults | options)


def cli_command(*arguments, scripted=False):
    program = ["-c", _SCRIPTED_MAIN] if scripted else ["-m", "nas_runner"]
    return [sys.executable, *program, *map(str, arguments)]


def cli_environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS.parent)])}


def start_process(command, **options):
    """`conftest.py` puts a warm start in its place."""
    return subprocess.Popen(command, **options)


def start_cli(*arguments, scripted=False, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return start_process(cli_command(*arguments, scripted=scripted), env=cli_environment(), **streams | options)


def cli(*arguments, status=0, **options):
    with start_cli(*arguments, **options) as process:
        try:
            out, err = process.communicate(timeout=300)
        finally:
            process.kill()
    assert status is None or process.returncode == status, err
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def trials_of(study="s", storage=STORAGE):
    return optuna.load_study(study_name=study, storage=storage).trials


def endings_of(study="s"):
    return [trial.user_attrs.get("ending") for trial in trials_of(study)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def is_alive(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def processes_in(folder):
    """Other live processes that work in this folder."""
    found = psutil.process_iter(["cwd"])
    return [p for p in found if p.info["cwd"] == str(folder) and p.pid != os.getpid() and is_alive(p.pid)]


def wsgi_get(application, path):
    request = {"PATH_INFO": path, "wsgi.errors": sys.stderr}
    wsgiref.util.setup_testing_defaults(request)
    return json.loads(b"".join(application(request, lambda *_: None)))
