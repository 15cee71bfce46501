import os

import numpy as np
import pytest
from hypothesis import settings

from nas_runner import defaults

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
