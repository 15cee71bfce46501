import pytest

from nas_runner.options import defaults


@pytest.fixture(autouse=True)
def no_real_trials(monkeypatch):
    """These tests need no backend, so any trial that they start is a scripted one."""
    monkeypatch.setattr(defaults, "PROGRAM", "scripted_program")
