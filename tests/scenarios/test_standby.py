"""A second command in one process does not import again, and inherits nothing of the first."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli_environment, endings_of, is_alive, trials_of, wait_until, write_script, write_space

import nas_runner

NOTING = """
    import neighbour, psutil, scripted_program
    trial.set_user_attr("imported by", scripted_program.IMPORTED_BY)
    trial.set_user_attr("place", [os.getcwd(), os.environ.get("WHO"), psutil.Process().parent().ppid()])
    yield neighbour.VALUE
"""
pytestmark = pytest.mark.cold


def search_in(folder, value, scripted, monkeypatch):
    data = Path("tiny.npz").absolute()
    Path(folder).mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        write_space(f"VALUE = {value}", name="neighbour.py")
        scripted("\n    import sys; sys.path.insert(0, os.getcwd())" + NOTING, trials=1, data=str(data))
        assert (endings_of(), trials_of()[0].value) == (["completed"], value)
        assert trials_of()[0].user_attrs["place"][0] == str(Path.cwd())
        return trials_of()[0].user_attrs


def test_the_import_is_paid_again_only_if_the_environment_changes_or_the_standby_dies(scripted, monkeypatch):
    first, second = (search_in(name, value, scripted, monkeypatch) for value, name in enumerate("ab"))
    assert first["imported by"] == second["imported by"]
    standby = second["place"][2]
    os.kill(standby, signal.SIGKILL)
    wait_until(lambda: not is_alive(standby))
    third = search_in("c", 2, scripted, monkeypatch)
    monkeypatch.setenv("WHO", "another")
    fourth = search_in("d", 3, scripted, monkeypatch)
    assert len({each["imported by"] for each in (second, third, fourth)}) == 3
    assert fourth["place"][1] == "another"


def test_the_standby_outlasts_an_import_of_scikit_learn_and_ends_with_its_caller(tiny_npz):
    write_script("import psutil\nyield psutil.Process().parent().ppid()")
    program = """
import nas_runner
from nas_runner.options import defaults
defaults.PROGRAM = "scripted_program"
for study in "as":
    nas_runner.search("space.py", study=study, data="tiny.npz", trials=1)
    import sklearn
"""
    environment = {name: value for name, value in cli_environment().items() if not name.startswith("KMP_")}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    caller, standby = (int(nas_runner.show(study)["best"]["value"]) for study in "as")
    assert standby != caller
    wait_until(lambda: not is_alive(standby))
