"""Scripts that were written for Optuna or KerasTuner run unedited."""

import os
from pathlib import Path

import numpy as np
import optuna
import pytest
from helpers import STORAGE, endings_of, trials_of, write_space

import nas_runner
from nas_runner.worker.adapters.hyperparameters import Hyperparameters

DATA = """
import os, signal
import keras
import numpy as np

with open("imports", "a") as imports:
    imports.write("x")
x = np.random.default_rng(0).standard_normal((90, 4)).astype("float32")
y = (x[:, 0] > 0).astype(int)

def network(units):
    model = keras.Sequential([keras.layers.Dense(units, "relu"), keras.layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""
OPTUNA = """
import optuna
from optuna_integration import KerasPruningCallback

def objective(trial, epochs):
    keras.backend.clear_session()
    keras.utils.set_random_seed(trial.number)
    model = network(trial.suggest_int("units", 2, 30))
    if trial.number == 1 and os.path.exists("crash"):
        os.kill(os.getpid(), signal.SIGSEGV)
    pruning = KerasPruningCallback(trial, "val_loss")
    history = model.fit(x, y, validation_split=0.3, epochs=epochs, shuffle=False, callbacks=[pruning], verbose=0)
    trial.set_user_attr("losses", history.history["val_loss"])
    return model.evaluate(x, y, verbose=0)[1]

sampler, pruner = optuna.samplers.RandomSampler(seed=3), optuna.pruners.ThresholdPruner(upper=9, n_warmup_steps=1)
study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
study.enqueue_trial({"units": 7})
study.optimize(lambda trial: objective(trial, 3), n_trials=3)
open("after", "w").close()
"""


def test_an_optuna_script_gives_its_own_results_through_a_crash_and_a_resume():
    import keras

    write_space(DATA, OPTUNA, name="train.py")
    study = nas_runner.search("train.py:objective", workers=1)
    assert (study["direction"], study["trainers"][0]["trainer"]) == ("maximize", "compiled")
    assert Path("imports").read_text() == "xx"  # once for all the trials, and once for what follows the search
    assert Path("after").exists()
    assert len(nas_runner.timings("train")) == 9
    exec(Path("train.py").read_text(), alone := {})
    for ours, theirs in zip(trials_of("train"), alone["study"].trials, strict=True):
        assert (ours.params, ours.value) == (theirs.params, pytest.approx(theirs.value))
        assert ours.user_attrs["losses"] == pytest.approx(theirs.user_attrs["losses"], rel=1e-4)
        assert ours.intermediate_values == pytest.approx(theirs.intermediate_values, rel=1e-4)
    nas_runner.export("train", "best.keras")
    assert (
        keras.saving.load_model("best.keras").evaluate(alone["x"], alone["y"], verbose=0)[1] == study["best"]["value"]
    )

    Path("crash").touch()
    nas_runner.search("train.py:objective", study="s", trials=2)
    Path("train.py").write_text(Path("train.py").read_text().replace("upper=9", "upper=0"))
    nas_runner.resume("s", trials=3)
    assert endings_of() == ["completed", "crashed", "pruned"]


def test_repeated_fits_pipelines_and_several_values_under_a_main_guard(capsys):
    script = """
        import optuna
        import tensorflow as tf

        def objective(trial):
            model = network(trial.suggest_int("units", 2, 3))
            for _ in range(3):
                data = (tf.data.Dataset.from_tensor_slices((x, y)).batch(size),) if trial.number else (x, y)
                loss = model.fit(*data, epochs=2).history["loss"][-1]
            return loss, model.count_params()

        if __name__ == "__main__":
            size = 30
            optuna.delete_study(study_name="old", storage="sqlite:///own.db")
            sampler = optuna.samplers.GridSampler({"units": [2, 3]})
            study = optuna.create_study(storage="sqlite:///own.db", directions=["minimize"] * 2, sampler=sampler)
            study.optimize(objective)
    """
    study = nas_runner.search(write_space(DATA, script) + ":objective", study="s")
    assert sorted(trial.values[1] for trial in trials_of()) == [16, 23]
    assert sorted(entry["trainer"] for entry in study["trainers"]) == ["compiled", "fit"]
    epochs = nas_runner.timings("s")
    assert epochs.epoch.tolist() == list(range(6)) * 2
    assert epochs.traces[epochs.epoch > 0].sum() == 0
    assert not Path("own.db").exists()
    assert "own storage is left alone" in capsys.readouterr().err


def test_optunas_older_ways_to_suggest_are_taken():
    write_space(
        """
        def objective(trial):
            trial.suggest_loguniform("b", 1, 100), trial.suggest_discrete_uniform("c", 0, 1, 0.5)
            return trial.suggest_uniform("a", 2, 3)
        """
    )
    nas_runner.search("space.py:objective", study="s", trials=1, direction="minimize")
    kind = optuna.distributions.FloatDistribution
    assert trials_of()[0].distributions == {"a": kind(2, 3), "b": kind(1, 100, log=True), "c": kind(0, 1, step=0.5)}


def test_a_plain_optuna_study_is_continued_and_a_direction_is_never_guessed():
    write_space("def objective(trial):\n    return trial.suggest_float('x', 0, 1) + 0 * len(trial.study.trials)")
    with pytest.raises(nas_runner.UsageError, match="Add direction='minimize'"):
        nas_runner.search("space.py:objective")
    write_space("import optuna\ndef objective(trial): pass\noptuna.create_study().optimize(abs)", name="two.py")
    with pytest.raises(nas_runner.UsageError, match="Add direction='minimize'"):
        nas_runner.search("two.py:objective")
    with pytest.raises(nas_runner.UsageError, match="Did you mean 'objective'"):
        nas_runner.search("space.py:objectiv")
    plain = optuna.create_study(study_name="s", storage=STORAGE, direction="maximize")
    plain.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    before = plain.trials
    study = nas_runner.search("space.py:objective", study="s", trials=5)
    assert trials_of()[:3] == before
    assert study["best"]["value"] == max(trial.value for trial in trials_of())
    assert study["trials"]["complete"] == 5


@pytest.mark.parametrize("storage", [None, "sqlite:///own.db"])
def test_optimize_runs_a_closure_as_the_study_itself_would(storage):
    offset, seen = np.float64(2), []

    def objective(trial):
        trial.set_user_attr("pid", os.getpid())
        return (trial.suggest_float("x", -5, 5) - offset) ** 2

    def stop_at_five(study, trial):
        seen.append(trial.number)
        if len(study.trials) == 5:
            study.stop()

    ours, plain = (
        optuna.create_study(storage=where, sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=2))
        for where in (storage, None)
    )
    for study in (ours, plain):
        study.enqueue_trial({"x": 0.0})
    nas_runner.optimize(ours, objective, n_trials=3, workers=1, callbacks=[stop_at_five])
    nas_runner.optimize(ours, objective, n_trials=30, workers=1, callbacks=[stop_at_five])
    plain.optimize(objective, n_trials=5)
    assert seen == [0, 1, 2, 3, 4]
    assert [(t.params, t.value) for t in ours.trials] == [(t.params, t.value) for t in plain.trials]
    assert len({trial.user_attrs["pid"] for trial in ours.trials} - {os.getpid()}) == 5


TUNER = """
import keras_tuner

def build_model(hp):
    if os.path.exists("crash"):
        os.remove("crash")
        os.kill(os.getpid(), signal.SIGSEGV)
    return network(hp.Int("units", 8, 32, step=8))

class Tuned(keras_tuner.HyperModel):
    def build(self, hp):
        return build_model(hp)

    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, batch_size=hp.Choice("batch_size", [10, 20]), **kwargs)

tuner = keras_tuner.RandomSearch(build_model, "val_accuracy", max_trials=2, overwrite=True, directory="earlier")
tuner.search_space_summary()
stop = keras.callbacks.EarlyStopping(patience=5)
tuner.search(x[:60], y[:60], epochs=3, validation_data=(x[60:], y[60:]), callbacks=[stop])
open("after", "w").close()
"""


def test_a_keras_tuner_script_through_a_crash_and_a_resume():
    write_space(DATA, TUNER)
    Path("earlier/untitled_project").mkdir(parents=True)
    Path("crash").touch()
    nas_runner.search("space.py:build_model", study="s", workers=1)
    study = nas_runner.resume("s", trials=3)
    assert endings_of() == ["crashed", "completed", "completed"]
    assert (study["metric"], study["direction"], study["settings"]["sampler"]) == ("val_accuracy", "maximize", "random")
    assert [trial.value for trial in trials_of()[1:]] == nas_runner.timings("s").groupby(
        "trial"
    ).val_accuracy.max().tolist()
    assert len(nas_runner.timings("s")) == 6
    assert Path("earlier/untitled_project").is_dir()
    assert Path("after").exists()


@pytest.mark.parametrize(("entry", "steps"), [("Tuned", {7, 4}), ("build_model", {2})])
def test_keras_tuner_code_on_a_data_file(tiny_npz, entry, steps):
    study = nas_runner.search(f"{write_space(DATA, TUNER)}:{entry}", study="s", data=tiny_npz, trials=1, epochs=2)
    assert study["best"]["model_kept"]
    assert study["best"]["epochs"] == 2
    assert set(nas_runner.timings("s").steps) <= steps


def define(hp):
    kind = hp.Choice("kind", ["a", "b"])
    hp.Int("stepped", 1, 10, step=4)
    hp.Int("doubling", 2, 40, step=2, sampling="log")
    hp.Float("share", 0, 0.5, step=0.25)
    hp.Int("reversed", 1, 9, step=3, sampling="reverse_log")
    hp.Fixed("fixed", 3)
    with hp.conditional_scope("kind", ["a"]):
        assert (hp.Boolean("only_a") is None) == (kind != "a")
    with hp.name_scope("block"):
        hp.Boolean("wide")
    hp.Int("only_b", 1, 2, parent_name="kind", parent_values=["b"])
    assert hp.get("kind") == hp["kind"] == hp.Choice("kind", ["a", "b"]) == kind


def test_hyperparameters_take_the_values_that_keras_tuners_own_do():
    import keras_tuner

    define(theirs := keras_tuner.HyperParameters())
    study, drawn = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), []
    for _ in range(60):
        define(hp := Hyperparameters(study.ask()))
        drawn.append(hp.values)
    for definition in theirs.space:
        assert {values[definition.name] for values in drawn if definition.name in values} == set(definition.values)
    assert all(
        ("only_a" in values, "only_b" in values) == (values["kind"] == "a", values["kind"] == "b") for values in drawn
    )
    with pytest.raises(nas_runner.UsageError, match=r"hp\.merge is not supported"):
        hp.merge(theirs)


def test_a_tuners_own_hyperparameters_override_the_models():
    import keras_tuner

    (given := keras_tuner.HyperParameters()).Float("rate", 0.1, 0.2, sampling="log")
    hp = Hyperparameters(optuna.create_study().ask(), given.space, tune_new_entries=False)
    assert 0.1 <= hp.Float("rate", 5, 6) <= 0.2
    assert hp.Int("units", 3, 99) == 3


def test_two_objectives_of_one_file_do_not_share_a_study():
    write_space("def small(trial): return 0.0\ndef big(trial): return 100.0")
    nas_runner.search("space.py:small", direction="minimize", trials=1)
    with pytest.raises(nas_runner.UsageError, match=r"searches .*:small, not .*:big"):
        nas_runner.search("space.py:big", direction="minimize", trials=2)


def test_a_call_of_optimize_does_not_inherit_the_last_ones_timeout():
    study = optuna.create_study()
    nas_runner.optimize(study, lambda _: 1.0, timeout=0.001)
    nas_runner.optimize(study, lambda _: 1.0, callbacks=[lambda study, _: study.stop()], workers=1)
    assert [trial.value for trial in study.trials] == [1]
