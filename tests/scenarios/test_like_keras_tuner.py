"""One KerasTuner script, run by KerasTuner and by nas-runner, tries the same points and scores them alike."""

from pathlib import Path

import pytest
from helpers import cli, endings_of, trials_of, write_space

import nas_runner

START = """
import keras, keras_tuner as kt, numpy as np, tensorflow as tf
from keras.layers import *

x = np.random.default_rng(0).standard_normal((60, 3)).astype("float32")
y = x.sum(axis=1, keepdims=True)
data = dict(x=x, y=y, validation_split=0.25, shuffle=False, verbose=0)

def network(units, start=0.1, **first):
    constant = dict(kernel_initializer=keras.initializers.Constant(start))
    model = keras.Sequential([Input((3,)), Dense(units, **constant, **first), Dense(1, **constant)])
    model.compile(keras.optimizers.SGD(0.1), "mse", metrics=["mae"])
    return model

def build(hp):
    return network(hp.Choice("units", [2, 3]))

class Model(kt.HyperModel):
    def build(self, hp):
        return build(hp)
"""
# Each makes `tuner`, and the arguments of its search. The first line names the entry.
SCRIPTS = {
    "no epochs means one": """build
tuner = kt.GridSearch(build, "val_loss")
""",
    "several objectives": """build
tuner = kt.GridSearch(build, [kt.Objective("val_loss", "min"), kt.Objective("mae", "max")])
data["epochs"] = 4
""",
    "compile arguments": """build
tuner = kt.GridSearch(build, "val_mse", optimizer=keras.optimizers.Adam(0.05), loss="mae", metrics=["mse"])
""",
    "tuned epochs": """Tuned
class Tuned(Model):
    def fit(self, hp, model, **given):
        return model.fit(epochs=hp.Choice("epochs", [1, 3]), **given)
    def declare_hyperparameters(self, hp):
        hp.Choice("epochs", [1, 3])
tuner = kt.GridSearch(Tuned(), "val_loss")
""",
    "changed epochs, and a score that no epoch logs": """Tuned
class Tuned(Model):
    def fit(self, hp, model, x, y, epochs, **_):
        model.fit(x, y, epochs=2 * epochs, shuffle=False, verbose=0)
        return {"val_loss": model.evaluate(x, y, verbose=0)[0]}
tuner = kt.GridSearch(Tuned(), "val_loss")
data["epochs"] = 2
""",
    "executions": """varying
import itertools
starts = itertools.cycle([0.1, 0.3])
def varying(hp):
    return network(hp.Choice("units", [2, 3]), next(starts))
tuner = kt.GridSearch(varying, "val_loss", executions_per_trial=2)
data["epochs"] = 2
""",
    "own run_trial": """build
class Own(kt.GridSearch):
    def run_trial(self, trial, **given):
        return super().run_trial(trial, batch_size=4 * trial.hyperparameters.Choice("units", [2, 3]), **given)
tuner = Own(build, "val_loss")
""",
    "own run_trial with an oracle and no model": """Own
class Own(kt.Tuner):
    def run_trial(self, trial, **_):
        a = trial.hyperparameters.Int("a", 1, 3)
        for step, score in enumerate([a, 3 * a, 2 * a]):
            self.oracle.update_trial(trial.trial_id, {"score": score}, step)
tuner = Own(kt.oracles.GridSearchOracle(kt.Objective("score", "max")))
""",
    "a grid of over twenty, with numbers that have no step": """Cheap
class Cheap(kt.HyperModel):
    def build(self, hp):
        self.score = hp.Float("rate", 1e-4, 1e-2, sampling="log") + hp.Int("a", 1, 2)
        return keras.Sequential([Input((1,))])
    def fit(self, hp, model, **_):
        return self.score
tuner = kt.GridSearch(Cheap())
""",
    "max_model_size counts what trains": """frozen
def frozen(hp):
    return network(hp.Choice("units", [20, 200]), trainable=False)
tuner = kt.GridSearch(frozen, "val_loss", max_model_size=50)
""",
    "a loop by hand": """ByHand
class ByHand(kt.HyperModel):
    def build(self, hp):
        self.descent = keras.optimizers.SGD(hp.Choice("rate", [0.01, 0.1]))
        return keras.Sequential([Input((3,)), Dense(1, kernel_initializer="zeros")])
    def fit(self, hp, net, x, y, **_):
        for _ in range(30):
            with tf.GradientTape() as tape:
                error = tf.reduce_mean((net(x) - y) ** 2)
            self.descent.apply(tape.gradient(error, net.trainable_weights), net.trainable_weights)
        return float(error)
tuner = kt.GridSearch(ByHand())
""",
    "a load_data of its own": """build
def load_data():
    return x, y
data["y"] = 5 * load_data()[1]
tuner = kt.GridSearch(build, "val_loss")
""",
}


def write(case):
    entry, code = SCRIPTS[case].split("\n", 1)
    return f"{write_space(START, code, 'tuner.search(**data)')}:{entry}"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("case", SCRIPTS)
def test_the_same_points_get_the_same_scores(case):
    study = nas_runner.search(write(case), study="s")
    exec(Path("space.py").read_text(), alone := {})
    theirs = [trial for trial in alone["tuner"].oracle.trials.values() if trial.status == "COMPLETED"]
    ours = {tuple(sorted(trial.params.items())): trial.value for trial in trials_of() if trial.value is not None}
    expected = {tuple(sorted(trial.hyperparameters.values.items())): trial.score for trial in theirs}
    assert len(ours) > (case != "max_model_size counts what trains")
    assert ours == pytest.approx(expected, rel=1e-3)
    assert study["trials"]["total"] == study["trials"]["finished"]
    if case == "a loop by hand":
        assert study["best"]["model_kept"]
        assert study["phase_seconds"]["training"] > study["phase_seconds"]["build"]


def test_executions_and_a_sum_on_the_studys_data(tiny_npz):
    tuner = 'kt.GridSearch(build, ["val_loss", "val_mae"], executions_per_trial=2).search(epochs=2)'
    space = write_space(START.replace("Input((3,))", "Input((4,))"), tuner)
    best = nas_runner.search(f"{space}:build", study="s", data=tiny_npz, trials=1)["best"]
    assert best["value"] == pytest.approx(best["metrics"]["val_loss"] + best["metrics"]["val_mae"])
    assert len(nas_runner.timings("s")) == 4


def test_hyperband_draws_as_many_configurations_as_there():
    code = """
        class Cheap(kt.HyperModel):
            def build(self, hp):
                hp.Float("a", 0, 1)
                return keras.Sequential([Input((1,))])
            def fit(self, hp, model, epochs, initial_epoch, **_):
                return hp.get("a") + epochs
        tuner = kt.Hyperband(Cheap(), max_epochs=3)
        tuner.search(verbose=0)
    """
    nas_runner.search(write_space(START, code) + ":Cheap", study="s")
    exec(Path("space.py").read_text(), alone := {})
    drawn = [t for t in alone["tuner"].oracle.trials.values() if t.hyperparameters.values["tuner/round"] == 0]
    assert [int(trial.value) for trial in trials_of()] == [3] * len(drawn)


def test_what_does_not_carry_over_is_said():
    code = """
        network(2).fit(x, y, verbose=0)
        class Own(kt.BayesianOptimization):
            def on_trial_end(self, trial):
                pass
        Own(build, "val_loss", max_trials=1, max_retries_per_trial=1).search(**data)
        kt.RandomSearch(build, "val_loss").search(**data)
    """
    said = " ".join(cli("search", write_space(START, code) + ":build", "--study", "s").stderr.split())
    for words in ("trains a model when it is imported", "more searches than one", "on_trial_end", "max_retries", "TPE"):
        assert words in said
    assert endings_of() == ["completed"]


def test_what_cannot_be_kept_is_refused():
    write_space(START, "class Own(kt.Oracle): pass\nkt.Tuner(Own('val_loss'), build).search(**data)")
    with pytest.raises(nas_runner.UsageError, match="The oracle Own is not supported"):
        nas_runner.search("space.py:build")
