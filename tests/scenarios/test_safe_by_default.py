"""The model that is used is the one that was trained, and nothing of the user's is run or lost unasked."""

import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, write_space

import nas_runner
from nas_runner.data.manifest import Manifest
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.utils.model_notes import ANSWERS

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


def test_a_space_in_a_package_keeps_its_layers_and_an_export_needs_none_of_it():
    Path("src/proj").mkdir(parents=True)
    write_space("", name="src/proj/__init__.py")
    write_space("def gain(): return 1.0", name="src/proj/sizes.py")
    write_space(GAIN.format("sizes.gain()") + "    from . import sizes", name="src/proj/parts.py")
    write_space(WITH_GAIN.replace("import keras, parts", "import keras; from . import parts"), name="src/proj/space.py")
    nas_runner.search("proj.space", data=(X, X[:, 0]), trials=1, epochs=16, seed=0)
    write_space("def gain(): return -30.0", name="src/proj/sizes.py")
    exported = nas_runner.export("space", "best.keras")
    shutil.rmtree("src")
    for model in ("space", exported):
        assert nas_runner.predict(model, X, trust_code=True).prediction.tolist() == pytest.approx(X[:, 0], abs=0.2)


FORGETFUL = """
    import keras
    TRAITS = {"scale": "none"}
    class Gain(keras.layers.Layer):
        def __init__(self, gain=-30.0, **options):
            super().__init__(**options)
            self.gain = gain
        def call(self, x):
            return x * self.gain
        def get_config(self):
            return super().get_config()
    class Net(keras.Model):
        def __init__(self, gain):
            super().__init__()
            self.gain, self.last = Gain(gain), keras.layers.Dense(1)
        def call(self, x):
            return self.last(self.gain(x))
    def build(trial, spec):
        gain = trial.suggest_float("gain", 1, 1.1)
        model = keras.Sequential([keras.Input((3,)), Gain(gain), keras.layers.Dense(1)])
        model = Net(gain) if trial.suggest_categorical("subclassed", [False, True]) else model
        model.compile(keras.optimizers.SGD(0.1), "mse")
        return model
"""


@pytest.mark.parametrize(("subclassed", "refusal"), [(False, "off by up to"), (True, "give it a get_config")])
def test_a_model_that_its_configuration_does_not_give_back_is_built_again(subclassed, refusal):
    options = {"trials": 1, "epochs": 8, "enqueue": {"subclassed": subclassed}}
    nas_runner.search(write_space(FORGETFUL), study="s", data=(X, X[:, 0]), **options)
    assert nas_runner.predict("s", X).prediction.tolist() == pytest.approx(X[:, 0], abs=0.2)
    with pytest.raises((nas_runner.UsageError, nas_runner.SearchError), match=refusal):
        nas_runner.export("s", "best.keras")
    assert not Path("best.keras").exists()


def test_a_model_that_no_longer_answers_as_in_training_is_refused():
    write_space(GAIN.format('float(pathlib.Path("gain").read_text())'), name="parts.py")
    Path("gain").write_text("1")
    nas_runner.search(write_space(WITH_GAIN), study="s", data=(X, X[:, 0]), trials=1, epochs=2)
    with zipfile.ZipFile(nas_runner.export("s", "best.keras")["path"]) as exported:
        assert ANSWERS not in exported.namelist()
    Path("gain").write_text("2")
    with pytest.raises(nas_runner.UsageError, match="answers otherwise than it did in training"):
        nas_runner.export("s", "other.keras")


@pytest.mark.parametrize(
    ("at_import", "in_function"),
    [
        ("None", 'numpy.load("/".join(["in", "rows"]) + chr(46) + "npy")'),
        ('numpy.load(Path("in") / "rows.npy")', "ROWS"),
    ],
)
def test_the_files_that_load_data_reads_are_watched(at_import, in_function):
    loader = f"""
    import numpy
    from pathlib import Path
    ROWS = {at_import}
    def load_data():
        rows = {in_function}
        return rows[:, :3], rows[:, 3]
    """
    Path("in").mkdir()
    write_space(GAIN.format(1.0), name="parts.py")
    np.save("in/rows.npy", np.c_[X, X[:, 0]])
    nas_runner.search(write_space(WITH_GAIN + loader), study="s", trials=1, epochs=1)
    np.save("in/rows.npy", np.c_[X, X[:, 1]])
    with pytest.raises(nas_runner.UsageError, match=r"rows\.npy has changed"):
        nas_runner.resume("s", trials=2)


def test_a_pipeline_that_is_sorted_by_class_has_all_its_classes():
    space = """
    import keras, nas_runner, numpy
    def rows():
        for label in range(3):
            for _ in range(25):
                yield numpy.zeros((100, 2), "f4"), numpy.full(100, label)
    def load_data():
        return nas_runner.Data(rows, rows)
    def build(trial, spec):
        assert spec.outputs == 3
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, "softmax")])
        model.compile("sgd", spec.loss)
        return model
    """
    nas_runner.search(write_space(space), study="s", trials=1, epochs=1)
    assert nas_runner.export("s", "best.keras")["classes"] == (0, 1, 2)


def test_a_sequential_model_is_written_as_code():
    nas_runner.search(
        write_space(WITH_GAIN.replace(" parts.Gain(),", "").replace(", parts", "")),
        study="s",
        data=(X, X[:, 0]),
        trials=1,
        epochs=1,
    )
    assert "Dense(1)" in Path(nas_runner.export("s", "built.py")["path"]).read_text()


def test_an_ensembles_folds_answer_in_the_export_as_they_did_for_their_own_rows():
    x = np.where(np.arange(120) % 9 == 0, np.nan, np.exp(X[:, 0]))
    x[5] = -999
    table = pd.DataFrame({"x": x, "z": X[:, 1], "y": 500 * np.exp(X[:, 1])})
    options = {"trials": 1, "epochs": 3, "folds": 3, "ensemble": True, "scale": "all"}
    study = nas_runner.search("mlp", data=table, target="y", **options)
    folder = Path(study["folder"])
    first, held_out = Manifest.read(folder / "data"), HeldOut.read(folder / "members/0.npz")
    rows = table.assign(x=table.x.replace(-999, np.nan)).iloc[
        np.abs(first.targets.decode(held_out.truth) - table.y.to_numpy()).argmin(axis=1)
    ]
    encoded = first.recipe.encode({name: rows[name].to_numpy() for name in "xz"})
    each = [
        np.asarray(keras.saving.load_model(folder / f"members/0.{fold}.keras")(encoded)).ravel() for fold in range(3)
    ]
    own = np.concatenate([outputs[40 * fold : 40 * (fold + 1)] for fold, outputs in enumerate(each)])
    assert own == pytest.approx(held_out.outputs.ravel(), abs=1e-4)
    raw = {name: table[name].to_numpy("f4")[rows.index] for name in "xz"}
    exported = keras.saving.load_model(nas_runner.export(study, "best.keras")["path"])(raw)
    assert np.ravel(exported) == pytest.approx(first.targets.decode(np.mean(each, axis=0)).clip(0), abs=0.1)
