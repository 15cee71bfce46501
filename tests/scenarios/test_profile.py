from pathlib import Path

import pytest
from helpers import DENSE, cli, write_space

import nas_runner
from nas_runner.jobs import running_job
from nas_runner.views.profile import print_profile
from nas_runner.views.words import plain_console

SLOW_TO_START = """
    import time, numpy as np, nas_runner, tensorflow as tf
    from keras.models import load_model

    def load_data():
        time.sleep(1.5)  # the load
        return nas_runner.Data(train, train)

    def elements():
        time.sleep(1.5)  # the first batch
        yield from ((np.float32([index, 1]), index % 2) for index in range(400))

    def train():
        signature = (tf.TensorSpec([2]), tf.TensorSpec([], tf.int64))
        return tf.data.Dataset.from_generator(elements, output_signature=signature)

    class SlowToTrace(keras.layers.Layer):
        def call(self, x, training=False):
            time.sleep(1.5 * bool(training))  # the trace
            return x

    def build(trial, spec):
        dense(spec).save("saved.keras")
        model = keras.Sequential([keras.Input((2,)), SlowToTrace(), load_model("saved.keras")])
        model.compile("sgd", spec.loss)
        return model
"""


@pytest.mark.cold
def test_each_slow_phase_is_named_with_its_seconds_and_its_line(capsys):
    profile = nas_runner.profile(write_space(DENSE, SLOW_TO_START))
    phases = {row["phase"]: row for row in profile["phases"]}
    lines = Path("space.py").read_text().splitlines()
    for phase, comment in (("load_data", "# the load"), ("first batch", "# the first batch"), ("trace", "# the trace")):
        line = next(number for number, text in enumerate(lines, start=1) if comment in text)
        assert phases[phase]["seconds"] >= 1.5
        assert phases[phase]["busy_cores"] < 0.9
        assert any(f"space.py line {line} " in stack["place"] for stack in phases[phase]["stacks"]), phases[phase]
    # Only the second of these counts the wait for the first batch.
    assert profile["steady_step_seconds"] < profile["input"]["together_seconds"]
    assert phases["load model"]["seconds"] > 0
    assert 0.95 <= sum(row["seconds"] for row in phases.values()) / profile["seconds"] <= 1.001
    assert profile["input"]["input_wait_share"] > 0.3
    assert profile["input"]["pipeline_seconds"] > 0
    assert not Path("studies").exists()
    print_profile(plain_console(), profile)
    assert "first batch" in capsys.readouterr().out


@pytest.mark.slow
def test_a_trial_of_a_study_is_replayed(tiny_npz, monkeypatch, capsys):
    monkeypatch.setattr(running_job, "STARTING_SECONDS", 0.5)
    monkeypatch.setattr(running_job, "at_place", lambda _: Path("noticed").touch() or "")
    build = """
        import os, time

        def build(trial, spec):
            deadline = time.monotonic() + 30
            while not os.path.exists("noticed") and time.monotonic() < deadline:
                time.sleep(0.05)
            return dense(spec, trial.suggest_int("units", 2, 999))
    """
    study = nas_runner.search(write_space(DENSE, build), data=tiny_npz, trials=1, epochs=1)
    assert "Trial 0 has been building its model" in capsys.readouterr().err
    shown = cli("profile", "space.py", "--trial", 0).stdout
    assert f"compiled epochs: units={study['best']['params']['units']}" in shown
    assert all(
        phase in shown for phase in ("import", "conversion", "device set-up", "compile", "steady steps", "saving")
    )
    assert nas_runner.show("space") == study
    with pytest.raises(nas_runner.UsageError, match="no trial 5"):
        nas_runner.profile("space.py", trial=5)


def test_a_profile_takes_the_flags_that_a_files_errors_advise():
    Path("d.csv").write_text("a,b,y\n" + "".join(f"{n}.5,{n % 3},{n % 2}\n" for n in range(30)) + "broken,1,0\n")
    with pytest.raises(nas_runner.UsageError, match="`na_value`"):
        nas_runner.profile("mlp", data="d.csv")
    assert nas_runner.profile("mlp", data="d.csv", na_value="broken", drop="b")["steps"] == 2
