"""Whole searches with real TensorFlow, through the API."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import DENSE, MODES, endings_of, slow_cases, trials_of, write_space

import nas_runner
from nas_runner.jobs.protocol import PHASES

TWO_WAY = """
    import os, keras, numpy as np, nas_runner, tensorflow as tf
    from neighbour import ROWS

    {at_import}

    def load_data():
        with open("loads", "a") as loads:
            loads.write("x")
        a, b = np.random.randn(2, ROWS, 3)
        return {{"a": a, "b": b}}, {{"sign": a[:, 0] > 0, "sum": b.sum(axis=1)}}

    def build(trial, spec):
        trial.set_user_attr("pid", os.getpid())
        trial.set_user_attr("first_name", keras.layers.Dense(1).name)
        threads = tf.config.threading.get_intra_op_parallelism_threads()
        trial.set_user_attr("share", [len(os.sched_getaffinity(0)), threads])
        if trial.number == 1:
            raise RuntimeError("only this one")
        inputs = {{name: keras.Input(shape, name=name) for name, shape in spec.input_shape.items()}}
        x = keras.layers.Dense(trial.suggest_int("units", 2, 8))(keras.layers.Concatenate()(list(inputs.values())))
        outputs = {{n: keras.layers.Dense(spec.outputs[n], spec.activation[n], name=n)(x) for n in spec.outputs}}
        model = keras.Model(inputs, outputs)
        model.compile("sgd", spec.loss, metrics=spec.metrics)
        return model
"""


@pytest.mark.parametrize("mode", MODES)
def test_a_space_that_starts_tensorflow_at_import_searches_in_each_mode(mode):
    Path("neighbour.py").write_text("ROWS = 50")
    write_space(TWO_WAY.format(at_import="tf.constant(1.0) + 1"))
    result = nas_runner.search(
        "space.py", study="s", trials=3, epochs=2, workers=2, isolation=mode, metric="val_sum_mae"
    )

    assert endings_of() == ["completed", "error", "completed"]
    assert Path("loads").read_text() == "x"
    attributes = [trial.user_attrs for trial in trials_of()]
    assert len({entry["pid"] for entry in attributes}) == (2 if mode == "clear-session" else 3)
    assert {entry["first_name"] for entry in attributes} == {"dense"}
    cores = len(os.sched_getaffinity(0))
    assert all(0 < share <= max(1, cores // 2) for entry in attributes for share in entry["share"])
    assert result["trainers"] == [{"trainer": "compiled", "trainer_reason": None, "trials": 2}]
    failure = result["failures"][0]
    assert (failure["reason"], failure["phase"]) == ("RuntimeError: only this one", "build")
    assert "space.py" in failure["traceback"]
    assert "nas_runner/" not in failure["traceback"]


def test_the_best_epoch_gives_the_value_the_metrics_and_the_weights(tiny_npz):
    import keras

    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])(np.ones((1, 1)))  # as a notebook would have
    space = """
        def build(trial, spec):
            return dense(spec, trial.suggest_int("units", 4, 4))

        def fit_options(trial):
            ruin = keras.callbacks.LearningRateScheduler(lambda epoch: 0.3 if epoch < 4 else 200.0)
            return {"callbacks": [ruin, keras.callbacks.TerminateOnNaN()], "batch_size": 64, "epochs": 30}
    """
    result = nas_runner.search(write_space(DENSE, space), study="s", data=tiny_npz, trials=1, patience=1, seed=0)

    best, epochs = result["best"], nas_runner.timings("s")
    assert best["ending"] == "early-stopped"
    assert best["best_epoch"] == len(epochs) - 2
    assert best["value"] == epochs.val_loss.min() == best["metrics"]["val_loss"] < epochs.val_loss.iloc[-1]
    assert list(epochs.columns[:3]) == ["trial", "epoch", "seconds"]
    assert (epochs.seconds >= epochs.training_seconds + epochs.validation_seconds).all()
    phases = nas_runner.timings("s", by="trial").iloc[0]
    assert all(phases[f"{phase}_seconds"] > 0 for phase in PHASES)
    assert {"tensorflow", "keras", "optuna"} <= result["runs"][0]["versions"].keys()

    nas_runner.export("s", "out/best.keras")
    x, y = (np.load(f"{result['folder']}/data/validation.{part}.npy") for part in "xy")
    assert keras.saving.load_model("out/best.keras").evaluate(x, y, verbose=0)[0] == pytest.approx(
        best["value"], rel=1e-5
    )


def test_a_seeded_study_repeats_its_scores_in_any_mode(tiny_npz):
    write_space(DENSE, "def build(trial, spec):\n    return dense(spec, trial.suggest_int('units', 2, 9))")
    for mode in ("fork", "clear-session"):
        nas_runner.search("space.py", study=mode, data=tiny_npz, trials=3, epochs=2, workers=1, seed=5, isolation=mode)
    forked, cleared = ([(trial.params, trial.value) for trial in trials_of(mode)] for mode in ("fork", "clear-session"))
    assert forked == cleared
    assert len({value for _, value in forked}) == 3


def test_pipelines_and_subclassed_models_train_through_fit():
    space = """
        import keras, numpy as np, nas_runner, tensorflow as tf

        def samples():
            x = np.random.default_rng(0).standard_normal((60, 3)).astype("float32")
            return tf.data.Dataset.from_tensor_slices((x, x.argmax(axis=1)))

        def batches():
            return samples().batch(30, drop_remainder=True)

        def load_data():
            return nas_runner.Data(train=samples, validation=batches)

        class Net(keras.Model):
            def __init__(self, outputs):
                super().__init__()
                self.last = keras.layers.Dense(outputs, "softmax")

            def call(self, x):
                return self.last(x)

        def build(trial, spec):
            assert (spec.input_shape, spec.outputs) == ((3,), 3)
            model = Net(spec.outputs)
            model.compile("sgd", spec.loss)
            return model

        def fit_options(trial):
            return {"batch_size": 8}
    """
    result = nas_runner.search(write_space(space), study="s", trials=1, epochs=2)
    assert (result["best"]["trainer"], result["best"]["parameters"]) == ("fit", 12)
    assert "pipeline" in result["best"]["trainer_reason"]
    assert nas_runner.timings("s").steps.tolist() == [8, 8]


@pytest.mark.slow
def test_by_default_no_trial_is_pruned_in_its_first_dozens_of_steps(tiny_npz):
    write_space(
        DENSE, "def build(trial, spec):\n    return dense(spec, learning_rate=0.5 if trial.number < 5 else 0.0)"
    )
    nas_runner.search("space.py", study="s", data=tiny_npz, trials=7, epochs=160, workers=2, seed=0)
    pruned = [trial.user_attrs["epochs"] for trial in trials_of() if trial.state.name == "PRUNED"]
    assert pruned
    assert min(pruned) * 2 >= 150  # two steps an epoch


@pytest.mark.parametrize("space", ["mlp", "conv1d", *slow_cases("conv2d", "rnn")])
def test_a_bundled_space_learns_the_sample_data(space, capsys):
    result = nas_runner.search(space, trials=1, epochs=6, metric="val_accuracy", seed=0, sampler="random")
    assert result["best"]["value"] > 0.6
    assert result["trials"]["complete"] == 1
    assert "digits" in capsys.readouterr().err


@pytest.mark.cold
def test_a_trial_leaves_no_temporary_file_behind(tiny_npz, monkeypatch):
    (scratch := Path("scratch").absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    build = """
        def build(trial, spec):
            import os, tempfile, tensorflow as tf
            tf.function(lambda x: x + 1)(tf.ones([]))
            trial.set_user_attr("files", len(os.listdir(tempfile.gettempdir())))
            return dense(spec)
    """
    nas_runner.search(write_space(DENSE, build), study="s", data=tiny_npz, trials=1, epochs=1, scale="all")
    assert trials_of()[0].user_attrs["files"] > 0
    assert [*scratch.glob("*.py")] == []
