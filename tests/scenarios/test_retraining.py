"""Retraining has the search's limits, and survives what it survives."""

import logging
import signal
from pathlib import Path

import pytest
from helpers import DENSE, start_cli, wait_until, write_space

import nas_runner
from nas_runner.diagnosis.telemetry import capacity

SPACE = """
    import os, pathlib, time
    from nas_runner.worker.fit import recorder

    recorder.CHECKPOINT_SECONDS = 0

    def build(trial, spec):
        with open("built", "a") as built:
            built.write("x")
        while os.path.exists("hang"):
            time.sleep(0.05)
        if os.path.exists("hog"):
            ballast = b"x" * 900_000_000
            time.sleep(600)
        return dense(spec)

    def pause(epoch, logs):
        with open("epochs", "a") as epochs:
            epochs.write(f"{epoch} ")
        if os.path.exists("pause") and len(pathlib.Path("built").read_text()) == 3 and epoch == 3:
            pathlib.Path("paused").touch()
            time.sleep(600)

    def fit_options(trial):
        return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_begin=pause)]}
"""


def search(**options):
    return nas_runner.search(write_space(DENSE, SPACE), study="s", data="tiny.npz", trials=1, epochs=2, **options)


@pytest.mark.parametrize(
    ("fault", "limit", "words"),
    [("hang", {"trial_timeout": 10}, "`trial_timeout` of 10 s"), ("hog", {"memory_limit": "800MB"}, "`memory_limit`")],
)
def test_a_model_that_breaks_a_limit_of_the_search_is_ended(tiny_npz, fault, limit, words):
    search(**limit)
    Path(fault).touch()
    with pytest.raises(nas_runner.SearchError, match=words):
        nas_runner.retrain("s", epochs=1)
    assert not nas_runner.export("s", "best.keras")["retrained"]


def test_after_a_kill_it_goes_on_as_if_unbroken_and_leaves_nothing_behind(tiny_npz, copy_of):
    copy_of("to-retrain", search)
    folder = Path(nas_runner.show("s")["folder"])
    Path("pause").touch()
    options = {"epochs": 5, "ensemble": 2, "workers": 1, "all_data": False}
    with start_cli("retrain", "s", "--epochs", 5, "--ensemble", 2, "--workers", 1, "--no-all-data") as retraining:
        wait_until(Path("paused").exists)
        retraining.send_signal(signal.SIGKILL)
    for name in ("pause", "epochs"):
        Path(name).unlink()
    resumed = nas_runner.retrain("s", **options)["retrained"]
    assert Path("epochs").read_text().split() == ["3", "4"]
    assert {path.name for path in folder.iterdir()} == {
        "checkpoints",
        "data",
        "logs",
        "models",
        "retrained",
        "space",
        "versions",
    }
    assert resumed == nas_runner.retrain("s", **options)["retrained"]
    assert (resumed["ensemble"], resumed["epochs"]) == (2, 5)


def test_when_memory_runs_short_the_models_train_in_turn(tiny_npz, copy_of, monkeypatch, capsys):
    copy_of("to-retrain", search)
    Path("hang").touch()

    def memory():
        is_short = Path("hang").exists() and Path("built").read_text() == "xxx"
        return (1e6 if is_short else 8e9), 16e9

    def put_back(record):
        if "is paused" in record.getMessage():
            Path("hang").unlink()
        return True

    monkeypatch.setattr(capacity, "memory", memory)
    monkeypatch.setattr(logging.getLogger("nas_runner"), "filters", [put_back])
    assert nas_runner.retrain("s", ensemble=2, workers=2)["retrained"]["ensemble"] == 2
    assert capsys.readouterr().err.count("is paused") == 1
