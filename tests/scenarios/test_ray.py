"""A real Ray cluster, in namespaces with no route out, since Ray contacts outside addresses when it starts."""

import importlib.util
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import DENSE, TESTS, cli_environment, trials_of, write_space

import nas_runner

# The end of the PID namespace's first process ends all that Ray has started.
SEALED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
SEALED += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SPACE = """
    import os, pathlib, time
    from neighbour import SIGNALS
    from nas_runner.worker.fit import recorder

    recorder.CHECKPOINT_SECONDS = 0

    def build(trial, spec):
        trial.set_user_attr("folder", os.getcwd())
        return dense(spec, trial.suggest_int("units", 2, 9))

    def pause(epoch, logs):
        if epoch == 3 and not pathlib.Path(SIGNALS, "go-on").exists():
            time.sleep(2)  # for its checkpoint to reach the supervisor
            pathlib.Path(SIGNALS, os.environ["NODE"] + "-busy").touch()
            while os.environ["NODE"] == "doomed" or not pathlib.Path(SIGNALS, "go-on").exists():
                time.sleep(0.05)

    def fit_options(trial):
        return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_begin=pause)]}
"""

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="Ray is not installed")


def can_seal():
    try:
        return subprocess.run([*SEALED, "true"], check=False, capture_output=True).returncode == 0
    except OSError:
        return False


def test_a_node_joins_and_is_lost_and_its_trial_goes_on_elsewhere(tiny_npz):
    import keras

    if not can_seal():
        pytest.skip("no network namespace can be made here")
    Path("neighbour.py").write_text(f"SIGNALS = {str(Path.cwd())!r}")
    write_space(DENSE, SPACE)
    with tempfile.TemporaryDirectory() as home:  # short, since Ray puts sockets in it
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks for cloud metadata
        variables = {
            "HOME": home,
            "TMPDIR": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "for-this-test",
        }
        variables |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [*SEALED, sys.executable, TESTS / "ray_scenario.py"]
        run = subprocess.run(
            command, env=cli_environment() | variables, capture_output=True, text=True, timeout=300, check=False
        )
    print(run.stderr)
    assert run.returncode == 0
    assert run.stderr.count("has joined") == 2
    assert "Trial 1 will go on elsewhere" in run.stderr
    assert "Trial 1 goes on from its checkpoint, after 3 epochs" in run.stderr
    assert [trial.state.name for trial in trials_of()] == ["COMPLETE"] * 3
    assert not any(Path(trial.user_attrs["folder"]).is_relative_to(Path.cwd()) for trial in trials_of())
    assert nas_runner.timings("s").epoch.tolist() == list(range(5)) * 3
    assert nas_runner.timings("s", by="reading").probe_seconds.notna().all()
    assert sorted(nas_runner.show("s")["ensemble"]["candidates"]) == [0, 1, 2]
    nas_runner.export("s", "single.keras", trial=nas_runner.show("s")["best"]["trial"])
    nas_runner.export("s", "best.keras")
    assert keras.saving.load_model("best.keras").output_shape == (None, 1)


def test_an_address_that_does_not_answer_is_refused(scripted):
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        with pytest.raises(nas_runner.UsageError, match="does not answer"):
            scripted("yield 1.0", ray=f"127.0.0.1:{unlistened.getsockname()[1]}")
