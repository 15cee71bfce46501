"""Each patch of another library does what it should, and a search goes on without it."""

import importlib
import pkgutil
import subprocess
import sys
from unittest import mock

import optuna
import pytest
from helpers import DENSE, TESTS, endings_of, trials_of, write_space

import nas_runner
from nas_runner import compat
from nas_runner.compat import optuna_cache
from nas_runner.compat import optuna_studies as insides
from nas_runner.compat.patch import SWITCH, Patch

ARRAYS = """
    def build(trial, spec):
        return dense(spec, trial.suggest_int("units", 2, 9))
"""
PIPELINE = """
    import numpy as np, nas_runner, tensorflow as tf

    x = np.random.default_rng(0).standard_normal((64, 3)).astype("float32")

    def train():
        rows = nas_runner.cached(tf.data.Dataset.from_tensor_slices((x, (x[:, :1] > 0).astype("int32"))))
        return rows.filter(lambda x, y: x[1] > -1).batch(8, drop_remainder=True)

    def load_data():
        return nas_runner.Data(train, train)

    def build(trial, spec):
        assert spec.input_shape == (3,)
        return dense(spec)
"""
SCRIPT = """
    import numpy as np, nas_runner, optuna

    x = np.random.default_rng(0).standard_normal((40, 3))

    def objective(trial):
        model = dense(nas_runner.Spec((3,), "regression", 1, None, "mse", [], None))
        return model.fit(x, x[:, 0], shuffle=False, verbose=0).history["loss"][-1]

    if __name__ == "__main__":
        optuna.create_study().optimize(objective)
"""


def all_patches():
    modules = [importlib.import_module(f"{compat.__name__}.{m.name}") for m in pkgutil.iter_modules(compat.__path__)]
    return {value.name: value for module in modules for value in vars(module).values() if isinstance(value, Patch)}


def values_of(space, name, **options):
    study = nas_runner.search(space, study=name, epochs=2, seed=0, workers=1, **{"trials": 1} | options)
    assert study["trials"]["complete"] == study["trials"]["total"]
    return [value for trial in trials_of(name) for value in (trial.value, *trial.intermediate_values.values())]


def on_arrays(name):
    return values_of(write_space(DENSE, ARRAYS), name, data="tiny.npz", trials=2)


def on_jax(name):
    return values_of(write_space(DENSE, ARRAYS), name, data="tiny.npz", backend="jax")


def on_torch(name):
    space = write_space(DENSE, ARRAYS, "def fit_options(trial):\n    return {'batch_size': 4}")
    return values_of(space, name, data="tiny.npz", backend="torch")


def on_folds(name):
    return values_of(write_space(DENSE, ARRAYS), name, data="tiny.npz", folds=3)


def on_a_pipeline(name):
    return values_of(write_space(DENSE, PIPELINE), name)


def from_a_script(name):
    nas_runner.search(write_space(DENSE, SCRIPT) + ":objective", study=name, trials=1, seed=0, direction="minimize")
    return [trials_of(name)[0].value]


def through_optimize(name):
    study = optuna.create_study(study_name=name, sampler=optuna.samplers.GridSampler({"x": [1, 2]}, seed=0))
    nas_runner.optimize(study, lambda trial: trial.suggest_int("x", 0, 3), n_trials=5, workers=1)
    return sorted(trial.value for trial in study.trials)


def in_a_profile(name):
    return [nas_runner.profile(write_space(DENSE, ARRAYS), data="tiny.npz")["parameters"]]


USES = {
    "runtime-state": on_arrays,
    "direct-call": on_arrays,
    "simple-executor": on_arrays,
    "eager-variables": on_arrays,
    "optuna-rows": on_arrays,
    "saving-cache": on_arrays,
    "throttled-cache": through_optimize,
    "study-insides": through_optimize,
    "trace-hook": on_a_pipeline,
    "pipeline-stages": on_a_pipeline,
    "quick-filter": on_a_pipeline,
    "iterator-closing": on_a_pipeline,
    "train-function": on_a_pipeline,
    "script-fit": from_a_script,
    "script-search": from_a_script,
    "model-loading": in_a_profile,
    "model-graph": on_folds,
    "first-weights": on_jax,
    "step-replay": on_torch,
    "without-tensorflow": on_jax,
}
WITH_ALL_PATCHES = {}  # each use's result, which several cases compare with


def test_every_patch_fits_the_installed_libraries_and_is_tried_and_documented():
    patches = all_patches()
    assert [name for name, patch in patches.items() if not patch.probe()] == []
    assert patches.keys() == USES.keys()
    assert [name for name in patches if f"`{name}`" not in (TESTS.parent / "docs/architecture.md").read_text()] == []


@pytest.mark.slow
@pytest.mark.parametrize(("off", "use"), [*USES.items(), ("all", on_arrays), ("all", on_a_pipeline)])
def test_without_a_patch_the_result_is_the_same_and_one_warning_says_so(off, use, tiny_npz, monkeypatch, capsys):
    if use not in WITH_ALL_PATCHES:
        WITH_ALL_PATCHES[use] = use("patched")
    assert "is off" not in capsys.readouterr().err
    monkeypatch.setenv(SWITCH, f"{off},{use.__name__}")  # a value of its own, since a process warns once for each
    assert use("plain") == pytest.approx(WITH_ALL_PATCHES[use], rel=1e-5)
    warned = [line.split("'")[1] for line in capsys.readouterr().err.splitlines() if "is off" in line]
    assert len(warned) == len(set(warned))
    assert len(warned) > 5 if off == "all" else warned == [off]


def test_without_patches_a_study_of_two_objectives_runs_past_pruned_and_failed_trials(scripted, monkeypatch):
    monkeypatch.setenv(SWITCH, "all")
    body = """
        x = trial.suggest_float("x", 0, 1)
        yield {"val_loss": x, "val_accuracy": x}
        trial.set_constraint("odd", trial.number % 2)
        assert trial.number != 2
    """
    scripted(body, trials=24, metric=["val_loss", "val_accuracy"], pruner="median", pruner_warmup=0)
    assert endings_of() == ["completed", "infeasible", "error", "infeasible", *["completed", "infeasible"] * 10]


@pytest.mark.parametrize("probe", [lambda: False, lambda: optuna.no_such_name])
def test_a_probe_that_fails_turns_its_patch_off_with_one_warning(probe, caplog):
    patch = Patch("mine", probe, "It is slower.")
    assert [patch.is_on(), patch.is_on()] == [False, False]
    assert [message.endswith("has changed what it relies on. It is slower.") for message in caplog.messages] == [True]


def test_the_runtimes_start_is_seen():
    code = """
import tensorflow as tf
from nas_runner.compat.runtimes import runtime_may_be_started
assert not runtime_may_be_started("tensorflow")
tf.config.list_physical_devices()
assert runtime_may_be_started("tensorflow")
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_pipelines_stages_are_seen():
    import tensorflow as tf

    from nas_runner.worker.backends.tensorflow.data.stages import is_batched

    samples = tf.data.Dataset.from_tensor_slices((tf.zeros((8, 2)), tf.zeros((8, 1))))
    batches = samples.batch(4, drop_remainder=True).prefetch(1)
    assert [is_batched(dataset) for dataset in (samples, batches, batches.unbatch())] == [False, True, False]


def test_tpe_reads_trials_through_our_view():
    study = optuna.create_study()
    trial = study.ask()
    trial.suggest_float("x", 0, 1)
    study.tell(trial, state=optuna.trial.TrialState.FAIL)
    spaces = [
        optuna.samplers.TPESampler().infer_relative_search_space(view, study.trials[0])
        for view in (study, insides.samplers_view(study, {0}, study.direction))
    ]
    assert [list(space) for space in spaces] == [[], ["x"]]
    assert study.trials[0].state.name == "FAIL"


def test_traces_are_seen_once_each():
    import tensorflow as tf

    from nas_runner.compat.tf_functions import watched_traces

    def outer(x):
        return tf.function(lambda: x + 1)()

    names = []
    with watched_traces(lambda name, seconds: names.append(name)):
        traced = tf.function(outer)
        assert [int(traced(x)) for x in (1, 1, 2)] == [2, 2, 3]
    traced(3)
    assert names == ["outer", "outer"]


def test_optuna_reads_what_we_write_into_its_tables(scripted):
    scripted("trial.report(9.0, 1)\nyield from [3, 2, 1]", trials=1)
    (trial,) = trials_of()
    assert trial.intermediate_values == {0: 3, 1: 9, 2: 1}
    assert trial.user_attrs["epochs"] == 3


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner(1), optuna.pruners.HyperbandPruner(1, 2, 2)])
def test_a_pruner_sees_one_objective_of_several(pruner):
    study = optuna.create_study(directions=["maximize", "minimize"])
    view, storage = insides.pruners_view(study, study.directions[0]), insides.storage_of(study)
    verdicts = []
    for value in range(20, 0, -1):
        trial = study.ask()
        storage.set_trial_intermediate_value(trial._trial_id, 1, value)
        verdicts.append(pruner.prune(view, study.trials[-1]))
        study.tell(trial, [value, 0])
    assert not verdicts[0]
    assert any(verdicts)


def test_a_grid_is_used_up_and_may_stop_a_study_outside_optimize():
    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [1]}))
    trial = study.ask()
    assert insides.asks_to_stop(study, lambda: study.tell(trial, trial.suggest_int("x", 0, 3)))
    assert insides.is_grid_used_up(study.sampler, study.trials)


def test_many_unfinished_trials_are_read_again_only_when_due():
    backend = optuna.storages.RDBStorage("sqlite:///a.db")
    storage, expire = optuna_cache.throttled(backend)
    ours = optuna.create_study(study_name="s", storage=storage)
    theirs = optuna.load_study(study_name="s", storage=backend)
    theirs.enqueue_trial({})
    assert len(ours.trials) == 1
    theirs.add_trials([optuna.trial.create_trial(state=optuna.trial.TrialState.RUNNING)] * 30)
    with mock.patch.object(optuna_cache, "_SHARE_OF_TIME", 1e-9):
        assert len(ours.trials) == 31
    theirs.enqueue_trial({})
    assert len(ours.trials) == 31
    expire()
    assert len(ours.trials) == 32


def test_enqueued_trials_and_the_wording_of_errors_are_known():
    study = optuna.create_study()
    study.enqueue_trial({"x": 1})
    assert insides.enqueued_params(study) == [{"x": 1}]
    study.optimize(lambda trial: trial.suggest_categorical("x", [1, 2]) + trial.suggest_int("y", 1, 9), n_trials=1)
    for name, change in (("x", [1, 3]), ("y", [1]), ("y", None)):
        trial = study.ask()
        with pytest.raises(ValueError, check=insides.is_changed_distribution):
            trial.suggest_categorical(name, change) if change else trial.suggest_int(name, 1, 9, log=True)
    with pytest.raises(ValueError, check=insides.is_told_already):
        study.tell(0, 1.0)


def test_optuna_lists_the_artifacts_that_we_offer(scripted):
    study = scripted("print('hello')\nyield 1", trials=1)
    loaded = optuna.load_study(study_name="s", storage=study["storage"])
    offered = optuna.artifacts.get_all_artifact_meta(loaded.trials[0], storage=insides.storage_of(loaded))
    assert sorted(meta.filename for meta in offered) == ["trial-0-log.txt", "trial-0-model.keras"]


def test_a_function_is_called_directly_and_a_variable_escapes_creator_scopes():
    import tensorflow as tf

    from nas_runner.compat.tf_functions import direct_call, eager_variables

    with tf.variable_creator_scope(lambda *_, **__: pytest.fail("the scope saw it")), eager_variables():
        offset = tf.Variable(2.0)
    call = direct_call(tf.function(lambda x: x + offset).get_concrete_function(tf.TensorSpec([])))
    assert float(call(tf.constant(1.0))) == 3
