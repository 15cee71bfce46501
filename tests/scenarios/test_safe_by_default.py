"""The model that is used is the one that was trained, and nothing of the user's is run or lost unasked."""

from pathlib import Path

import numpy as np
import pytest
from helpers import DENSE, write_space

import nas_runner

X = np.random.default_rng(0).normal(size=(120, 3)).astype("float32")
GAIN = """
    import keras, pathlib
    pathlib.Path("code-ran").touch()
    class Gain(keras.layers.Layer):
        def call(self, x):
            return x * {}
"""
WITH_GAIN = """
    import keras, parts
    TRAITS = {"scale": "none"}
    def build(trial, spec):
        model = keras.Sequential([keras.Input((3,)), parts.Gain(), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(trial.suggest_float("rate", 0.05, 0.1)), "mse")
        return model
"""


def search_with_own_layer():
    write_space(GAIN.format(1.0), name="parts.py")
    nas_runner.search(write_space(WITH_GAIN), study="s", data=(X, X[:, 0]), trials=1, epochs=8)


def test_a_model_runs_with_the_code_that_it_trained_with_and_no_file_of_the_users_is_lost(copy_of):
    copy_of("own-layer", search_with_own_layer)
    write_space(GAIN.format(-30.0), name="parts.py")
    exported = nas_runner.export("s", "best.keras")
    for model in ("s", exported):
        assert nas_runner.predict(model, X, trust_code=True).prediction.tolist() == pytest.approx(X[:, 0], abs=0.2)
    nas_runner.export("s", "best.keras")
    with Path("best_code.py").open("a") as code:
        code.write("# my edit\n")
    for name in ("best.keras", "parts.py", "space.py"):
        with pytest.raises(nas_runner.UsageError, match="would be lost"):
            nas_runner.export("s", name)


def test_a_report_runs_no_code_unless_it_is_trusted_and_says_why_scores_are_missing(copy_of):
    def page(**options):
        return Path(nas_runner.report("s", "r.html", **options)["path"]).read_text()

    copy_of("own-layer", search_with_own_layer)
    Path("code-ran").unlink()
    assert "has code of its own" in page()
    assert not Path("code-ran").exists()
    assert "Residuals" in page(trust_code=True)
    next(Path("studies").glob("*/models/0.keras")).unlink()
    assert "0.keras is gone" in page()


def test_a_quantity_that_is_never_negative_is_not_predicted_below_zero_and_gelu_runs_in_onnx():
    study = nas_runner.search("mlp", data=(X, np.exp(2 * X[:, 0])), trials=1, epochs=5, enqueue="activation=gelu")
    assert nas_runner.predict(study, X - [3, 0, 0]).prediction.min() >= 0
    assert nas_runner.export(study, "m.onnx")["check"]["largest_difference"] < 1e-3


def test_auto_does_without_an_ensemble_where_there_can_be_none():
    study = nas_runner.search(data=(X, (X[:, :2] > 0).astype(int)), trials=1, epochs=2)
    assert (study["trials"]["complete"], study["ensemble"]) == (1, None)


def test_a_tuner_reads_a_hyperparameter_before_it_builds_and_takes_a_sampling_in_capitals():
    script = """
        import keras, keras_tuner, numpy as np
        def build(hp):
            hp.Choice("batch", [16, 32])
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(hp.Float("rate", 1e-4, 1e-2, sampling="LOG")), "mse")
            return model
        class Tuner(keras_tuner.RandomSearch):
            def run_trial(self, trial, *args, **kwargs):
                return super().run_trial(trial, *args, batch_size=trial.hyperparameters.get("batch"), **kwargs)
        Tuner(build, "loss", max_trials=1, overwrite=True).search(np.ones((64, 2)), np.ones(64), epochs=1)
    """
    study = nas_runner.search(write_space(script) + ":build")
    assert nas_runner.timings(study).steps.tolist() == [64 // study["best"]["params"]["batch"]]


def test_folds_under_a_distribution_strategy_train_and_are_not_called_retracing():
    script = """
        import numpy as np, tensorflow as tf, types
        spec = types.SimpleNamespace(input_shape=(2,), outputs=1, activation=None, loss="mse", metrics=[])
        def objective(trial):
            for fold in range(4):
                with tf.distribute.OneDeviceStrategy("CPU:0").scope():
                    model = dense(spec)
                loss = model.fit(np.ones((64, 2)), np.ones(64), epochs=2).history["loss"][-1]
            return loss
    """
    study = nas_runner.search(write_space(DENSE, script) + ":objective", direction="minimize", trials=1)
    assert study["trials"]["complete"] == 1
    assert "retracing" not in [finding["cause"] for finding in study["health"]["findings"]]
