"""Each private name of a library that we use, so that a release that moves one fails here by name."""

import subprocess
import sys
from unittest import mock

import optuna
import pytest

from nas_runner.compat import optuna_studies as private
from nas_runner.compat.optuna_studies import (
    ThrottledCachedStorage,
    grid_size,
    stoppable,
    storage_of,
    study_view,
    was_stopped,
    with_one_objective,
)


def test_the_runtimes_start_is_seen():
    code = """
import tensorflow as tf
from nas_runner.compat.tf_private import runtime_is_started
assert not runtime_is_started()
tf.config.list_physical_devices()
assert runtime_is_started()
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_pipelines_stages_are_seen():
    import tensorflow as tf

    from nas_runner.worker.pipelines.stages import is_batched

    samples = tf.data.Dataset.from_tensor_slices((tf.zeros((8, 2)), tf.zeros((8, 1))))
    batches = samples.batch(4, drop_remainder=True).prefetch(1)
    assert [is_batched(dataset) for dataset in (samples, batches, batches.unbatch())] == [False, True, False]


def test_a_models_random_states_are_seen():
    import keras

    from nas_runner.compat.tf_private import random_seed_variables

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dropout(0.5), keras.layers.GaussianNoise(1.0)])
    assert len(random_seed_variables(model)) == 2


def test_tpe_reads_trials_through_our_view():
    study = optuna.create_study()
    trial = study.ask()
    trial.suggest_float("x", 0, 1)
    study.tell(trial, state=optuna.trial.TrialState.FAIL)
    spaces = [
        optuna.samplers.TPESampler().infer_relative_search_space(view, study.trials[0])
        for view in (study, study_view(study, {0}, study.direction))
    ]
    assert [list(space) for space in spaces] == [[], ["x"]]
    assert study.trials[0].state.name == "FAIL"


def test_traces_are_seen_once_each():
    import tensorflow as tf

    from nas_runner.compat.tf_private import watched_traces

    def outer(x):
        return tf.function(lambda: x + 1)()

    names = []
    with watched_traces(lambda name, seconds: names.append(name)):
        traced = tf.function(outer)
        assert [int(traced(x)) for x in (1, 1, 2)] == [2, 2, 3]
    traced(3)
    assert names == ["outer", "outer"]


def test_what_the_quick_import_puts_off_still_works():
    code = """
import sys
from nas_runner.compat.imports import import_keras
import_keras()
import tensorflow as tf
def doubled(row):
    return 2 * row
tf.data.Dataset.range(2).map(doubled)
import inspect; inspect.getmodule(doubled.__code__)
assert not {"sklearn", "scipy.stats"} & set(sys.modules)
import keras, scipy.signal.windows, sklearn.base
assert issubclass(keras.wrappers.SKLearnClassifier, sklearn.base.BaseEstimator)
assert len(scipy.signal.resample([1.0, 2.0], 4)) == 4
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_optuna_reads_what_we_write_into_its_tables(scripted):
    from helpers import trials_of

    scripted("trial.report(9.0, 1)\nyield from [3, 2, 1]", trials=1)
    (trial,) = trials_of()
    assert trial.intermediate_values == {0: 3, 1: 9, 2: 1}
    assert trial.user_attrs["epochs"] == 3


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner(1), optuna.pruners.HyperbandPruner(1, 2, 2)])
def test_a_pruner_sees_one_objective_of_several(pruner):
    study = optuna.create_study(directions=["maximize", "minimize"])
    view, (storage, _) = with_one_objective(study, study.directions[0]), storage_of(study)
    verdicts = []
    for value in range(20, 0, -1):
        trial = study.ask()
        storage.set_trial_intermediate_value(trial._trial_id, 1, value)
        verdicts.append(pruner.prune(view, study.trials[-1]))
        study.tell(trial, [value, 0])
    assert not verdicts[0]
    assert any(verdicts)


def test_a_grid_has_a_size_and_may_stop_a_study_outside_optimize():
    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [1]}))
    trial = study.ask()
    with stoppable(study):
        study.tell(trial, trial.suggest_int("x", 0, 3))
    assert was_stopped(study)
    assert grid_size(study.sampler) == 1


def test_many_unfinished_trials_are_read_again_only_when_due():
    backend = optuna.storages.RDBStorage("sqlite:///a.db")
    ours = optuna.create_study(study_name="s", storage=(storage := ThrottledCachedStorage(backend)))
    theirs = optuna.load_study(study_name="s", storage=backend)
    theirs.enqueue_trial({})
    assert len(ours.trials) == 1
    theirs.add_trials([optuna.trial.create_trial(state=optuna.trial.TrialState.RUNNING)] * 30)
    with mock.patch.object(private, "_SHARE_OF_TIME", 1e-9):
        assert len(ours.trials) == 31
    theirs.enqueue_trial({})
    assert len(ours.trials) == 31
    storage.expire()
    assert len(ours.trials) == 32


def test_enqueued_trials_and_the_wording_of_errors_are_known():
    study = optuna.create_study()
    study.enqueue_trial({"x": 1})
    assert private.enqueued_params(study) == [{"x": 1}]
    study.optimize(lambda trial: trial.suggest_categorical("x", [1, 2]) + trial.suggest_int("y", 1, 9), n_trials=1)
    for name, change in (("x", [1, 3]), ("y", [1]), ("y", None)):
        trial = study.ask()
        with pytest.raises(ValueError, check=private.is_changed_distribution):
            trial.suggest_categorical(name, change) if change else trial.suggest_int(name, 1, 9, log=True)
    with pytest.raises(ValueError, check=private.is_told_already):
        study.tell(0, 1.0)


def test_optuna_lists_the_artifacts_that_we_offer(scripted):
    study = scripted("print('hello')\nyield 1", trials=1)
    loaded = optuna.load_study(study_name="s", storage=study["storage"])
    offered = optuna.artifacts.get_all_artifact_meta(loaded.trials[0], storage=storage_of(loaded)[0])
    assert sorted(meta.filename for meta in offered) == ["trial-0-log.txt", "trial-0-model.keras"]


def test_adams_insides_are_as_known():
    import keras

    from nas_runner.compat.tf_private import adam_is_as_known, adam_moments, replaced_update

    adam, variable, updates = keras.optimizers.Adam(), keras.Variable([1.0]), []
    adam.apply([keras.ops.ones(1)], [variable])
    assert adam_is_as_known(adam)
    assert [float(moment[0]) for moment in adam_moments(adam, variable)] == pytest.approx([0.1, 0.001], rel=1e-3)
    with replaced_update(adam, lambda gradients, variables, rate: updates.append(variables)):
        adam.apply([keras.ops.ones(1)], [variable])
    assert updates == [[variable]]


def test_a_function_is_called_directly_and_a_variable_escapes_creator_scopes():
    import tensorflow as tf

    from nas_runner.compat.tf_private import direct_call, plain_variable

    with tf.variable_creator_scope(lambda *_, **__: pytest.fail("the scope saw it")):
        offset = plain_variable(initial_value=2.0)
    call = direct_call(tf.function(lambda x: x + offset).get_concrete_function(tf.TensorSpec([])))
    assert float(call(tf.constant(1.0))) == 3
