"""A study whose files are damaged, read-only or cut off is mended or named, and loses no finished work."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import DENSE, cli, cli_command, cli_environment, endings_of, start_cli, write_space

import nas_runner

BUILD = "def build(trial, spec):\n    return dense(spec, 500)"


def the(pattern):
    return next(Path("studies").glob(f"s-*/{pattern}"))


def test_damaged_arrays_are_loaded_again_and_damaged_models_are_named():
    Path("d.csv").write_text("a,y\n" + "".join(f"{n}.5,{n % 2}\n" for n in range(60)))
    nas_runner.search(write_space(DENSE, BUILD), study="s", data="d.csv", trials=1, epochs=1)
    os.truncate(the("data/train.x.npy"), 200)
    best = nas_runner.resume("s", trials=2)["best"]["trial"]
    assert endings_of() == ["completed"] * 2

    limited = subprocess.run(
        cli_command("export", "s", "-o", "m.keras"),
        # Python would keep bytecode files that the limit cut short, and later imports would fail.
        env=cli_environment() | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (33_000, 33_000)),
        capture_output=True,
        text=True,
    )
    assert ("ulimit -f" in limited.stderr, "Traceback" in limited.stderr) == (True, False)

    os.truncate(the(f"models/{best}.keras"), 3000)
    with pytest.raises(nas_runner.UsageError, match=rf"is damaged. `nas-runner retrain s --trial {best}` makes one"):
        nas_runner.export("s", "m.keras")
    the(f"models/{best}.keras").unlink()
    with pytest.raises(nas_runner.UsageError, match=rf"{best}.keras is gone"):
        nas_runner.export("s", "m.keras")
    nas_runner.retrain("s", trial=best, epochs=1, ensemble=2)
    the("retrained/*/1.keras").unlink()
    with pytest.raises(nas_runner.UsageError, match=r"The retrained model .* is gone or damaged"):
        nas_runner.export("s", "m.keras")


READ_ONLY = """
import os, nas_runner
look = lambda: (nas_runner.show("s"), nas_runner.diagnose("s"), nas_runner.timings("s"), nas_runner.list_studies())
look()  # for its imports, which the other user may not be able to read
from nas_runner.api import launching
os.system("chmod -R a-w,a+rX .")
if os.geteuid() == 0:
    os.setuid(65534)
print(look()[0]["trials"]["complete"])
try:
    nas_runner.resume("s")
except nas_runner.UsageError as error:
    print(error)
"""


def test_a_read_only_study_is_shown(scripted, monkeypatch):
    data = Path("tiny.npz").read_bytes()
    with tempfile.TemporaryDirectory() as folder:  # which, unlike pytest's, another user can reach
        monkeypatch.chdir(folder)
        Path("tiny.npz").write_bytes(data)
        scripted("yield 1.0", trials=2)
        shown = subprocess.run([sys.executable, "-c", READ_ONLY], env=cli_environment(), capture_output=True, text=True)
    assert shown.stdout.startswith("2\n"), shown.stderr
    assert "is read-only. Work on a copy" in shown.stdout


INTERRUPTED_IMPORT = """
import os, signal, sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
from nas_runner.api.cli.main import main
main()
"""


@pytest.mark.parametrize("module", ["typer", "rich"])
def test_ctrl_c_during_the_first_imports(module):
    ended = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_IMPORT, module], env=cli_environment(), capture_output=True
    )
    assert (ended.returncode, ended.stderr) == (130, b"Interrupted.\n")


KILLING = """
import os, pathlib, signal

class Count(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        with open("epochs", "a") as file:
            file.write("x")
        if os.path.getsize("epochs") == 5 and os.path.exists("runner"):
            os.kill(int(pathlib.Path("runner").read_text()), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

def fit_options(trial):
    return {"callbacks": [Count()]}
"""


def test_finished_folds_are_not_trained_again_after_a_kill(tiny_npz):
    flags = (
        "search",
        write_space(DENSE, BUILD, KILLING),
        "--data",
        tiny_npz,
        "--folds",
        3,
        "--epochs",
        2,
        "--trials",
        1,
        "--seed",
        0,
    )
    with start_cli(*flags, "--study", "s") as runner:
        Path("runner").write_text(str(runner.pid))
        runner.communicate(timeout=120)
    assert runner.returncode == -signal.SIGKILL
    resumed = nas_runner.resume("s")
    assert Path("epochs").read_text() == "x" * 7  # only the one that was cut off is trained again
    assert len(nas_runner.timings("s")) == 6
    cli(*flags, "--study", "unbroken")
    assert resumed["best"]["value"] == pytest.approx(nas_runner.show("unbroken")["best"]["value"])


AVERAGING = """
def build(trial, spec):
    model = dense(spec)
    model.compile(keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.9), spec.loss)
    return model

def fit_options(trial):
    return {"callbacks": [keras.callbacks.SwapEMAWeights()]}
"""


def test_the_saved_weights_are_those_that_were_scored(tiny_npz):
    import keras

    study = nas_runner.search(write_space(DENSE, AVERAGING), study="s", data=tiny_npz, trials=1, epochs=3)
    x, y = (np.load(the(f"data/validation.{name}.npy")) for name in "xy")
    loss = keras.saving.load_model(the("models/0.keras")).evaluate(x, y, verbose=0)
    assert loss == pytest.approx(study["best"]["value"], rel=1e-5)
