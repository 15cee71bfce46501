import pytest
from helpers import use_scripted_trials


@pytest.fixture(autouse=True)
def no_real_trials(monkeypatch):
    """These tests need no backend, so any trial that they start is a scripted one."""
    use_scripted_trials(monkeypatch)
