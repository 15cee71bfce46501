import os
from contextlib import closing

import numpy as np
import pytest
from hypothesis import settings
from postgres_server import Server
from warm_start import WarmStart

from nas_runner import defaults
from nas_runner.isolation import head_start
from nas_runner.isolation.fork import ForkIsolation
from nas_runner.models import jobs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["KERAS_BACKEND"] = "tensorflow"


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
    from helpers import scripted_search

    monkeypatch.setattr(defaults, "PROGRAM", "scripted_program")
    return scripted_search


@pytest.fixture(scope="session")
def warm_starts():
    by_program = {}
    yield by_program
    for warm in by_program.values():
        warm.close()


@pytest.fixture(autouse=True)
def warm_start(request, monkeypatch, warm_starts):
    cold = head_start._start

    def start(program, environment):
        if environment or program == "command_program":
            return cold(program, environment)
        if program not in warm_starts:
            warm_starts[program] = WarmStart(program)
        return warm_starts[program].start_template()

    if not request.node.get_closest_marker("cold"):
        monkeypatch.setattr(head_start, "_start", start)
        monkeypatch.setattr(jobs, "SpawnIsolation", ForkIsolation)


@pytest.fixture(scope="session")
def postgres_server():
    with closing(Server()) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    return postgres_server.new_database()
