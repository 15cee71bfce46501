import gc
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, closing
from functools import cache
from types import SimpleNamespace

import helpers
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from postgres_server import Server
from warm_start import WarmPopen, WarmStart

from nas_runner.jobs.isolation import guardian, processes
from nas_runner.options import defaults

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["KERAS_BACKEND"] = "tensorflow"
_WORKERS_IMPORTS = """
import os
os.environ.update({})
import {} as program
program.warm_up(None)
"""
_SUPERVISORS_IMPORTS = """
import alembic.command, alembic.context, optuna_dashboard, sqlalchemy.orm
import nas_runner.api.launching, nas_runner.api.cli.commands, nas_runner.api.cli.main, nas_runner.tuning.supervisor
"""


def pytest_addoption(parser):
    parser.addoption("--expected-skips", help="fail a test that skips for a reason that this pattern does not match")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report, expected = (yield), item.config.getoption("expected_skips")
    if report.skipped and expected and not re.search(expected, report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This test should not skip here. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports TensorFlow, whose objects would else be walked by every `clear_session`."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_npz(tmp_path):
    x = np.random.default_rng(0).standard_normal((80, 4)).astype("float32")
    np.savez(tmp_path / "tiny.npz", x=x, y=(x[:, 0] > 0).astype(int))
    return "tiny.npz"


@pytest.fixture
def scripted(monkeypatch, tiny_npz):
    """Search with scripted trials in real processes, where the supervisor alone is under test."""
    helpers.use_scripted_trials(monkeypatch)
    return helpers.scripted_search


@pytest.fixture
def copy_of(tmp_path, tmp_path_factory, worker_id):
    """Copy what `make` leaves in a folder, such as a finished study. It runs once for all tests, by `name`."""

    def copy(name, make):
        base = tmp_path_factory.getbasetemp()
        folder = (base if worker_id == "master" else base.parent) / f"shared-{name}"
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                make()
                shutil.copytree(tmp_path, folder, symlinks=True)
                return
        shutil.copytree(folder, tmp_path, symlinks=True, dirs_exist_ok=True)

    return copy


@pytest.fixture(scope="session")
def warm():
    """Gives the process that has run these imports."""
    with ExitStack() as stack:
        yield cache(lambda imports: stack.enter_context(closing(WarmStart.after(imports))))


@pytest.fixture(autouse=True)
def warm_start(request, monkeypatch, warm):
    def start_worker(command, **options):
        if guardian.__name__ in command:
            return WarmPopen(warm(f"import {guardian.__name__}"), command, **options)
        read_at_import = dict(sorted(options["env"].items() - os.environ.items()))
        return WarmPopen(warm(_WORKERS_IMPORTS.format(read_at_import, defaults.PROGRAM)), command, **options)

    def start_command(command, **options):
        is_scripted = "-c" in command
        imports = _SUPERVISORS_IMPORTS + ("" if is_scripted else _WORKERS_IMPORTS.format({}, "nas_runner.worker.main"))
        return WarmPopen(warm(imports), command, **options)

    if not request.node.get_closest_marker("cold"):
        monkeypatch.setattr(processes, "subprocess", SimpleNamespace(Popen=start_worker, DEVNULL=subprocess.DEVNULL))
        monkeypatch.setattr(helpers, "start_process", start_command)


@pytest.fixture(scope="session")
def postgres_server():
    with closing(Server()) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    return postgres_server.new_database()
