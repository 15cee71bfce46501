"""Behaviour inside a trial's process. Keras has one backend a process, so `test_backends.py` runs this for each."""

import sys
import time
from contextlib import closing
from pathlib import Path
from socket import socketpair

import keras
import numpy as np
import pytest
from keras import layers, ops

import nas_runner
from nas_runner.data.pipeline_cache import PipelineCache, entries_in
from nas_runner.data.splits import Split
from nas_runner.jobs.isolation.base import Job
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.protocol import Front
from nas_runner.worker.backends import backend
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit import front_plan
from nas_runner.worker.fit.checkpoint import Checkpoint
from nas_runner.worker.fit.choose import choose_trainer
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds
from nas_runner.worker.fit.front import Fronts
from nas_runner.worker.fit.keras_fit import FitTrainer
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.weights import weighted
from nas_runner.worker.pipelines.opening import open_source

NAME = keras.config.backend()
RANDOM = np.random.default_rng(0)
ROWS, BATCH, EPOCHS = 78, 8, 2  # enough steps for a loop, and the last batch is partial
X = RANDOM.standard_normal((ROWS, 6, 3))
Y = RANDOM.integers(0, 3, ROWS)
WEIGHTS = RANDOM.uniform(0.1, 2, ROWS).astype("float32")


class Steps:
    longest_silence, count = 1.0, 0

    def on_steps(self, seconds, logs):
        self.count += len(seconds)

    def on_validation_steps(self):
        pass

    def is_out_of_time(self):
        return False


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def first_weights():
    keras.utils.set_random_seed(3)
    kinds = ("glorot_uniform", "he_normal", "random_normal", "orthogonal", "ones", "zeros")
    variables = [
        keras.Variable(keras.initializers.get(kind), shape) for kind in kinds for shape in ((5, 3), (300, 250))
    ]
    return [variable.numpy() for variable in variables]


def test_a_job_gives_a_model_the_first_weights_that_keras_gives_it(tmp_path_factory):
    """It stands first, since it begins the job that the others run in."""
    expected = first_weights()
    backend().begin_job(Job(None, Path(), Path(), scratch=tmp_path_factory.mktemp("scratch")), threads=None)
    for ours, theirs in zip(first_weights(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


def classifier(*middle, kind=keras.Model, optimizer="adam", **options):
    x = inputs = keras.Input((6, 3))
    for layer in (*middle, layers.Flatten()):
        x = layer(x)
    model = kind(inputs, layers.Dense(3, "softmax")(x))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def two_outputs():
    inputs = keras.Input((6, 3))
    x = layers.Flatten()(inputs)
    outputs = {"kind": layers.Dense(3, "softmax", name="kind")(x), "size": layers.Dense(1, name="size")(x)}
    model = keras.Model(inputs, outputs)
    model.compile("adam", {"kind": "sparse_categorical_crossentropy", "size": "mse"})
    return model


class OwnStep(keras.Model):
    def train_step(self, *arguments):
        return super().train_step(*arguments)


class FreezeLate(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.model.layers[1].trainable = False
        self.model.compile("sgd", "sparse_categorical_crossentropy")


def backbone(*middle):
    model = keras.Sequential([keras.Input((6, 3)), layers.Conv1D(64, 3), layers.BatchNormalization(), *middle])
    model.add(layers.Conv1D(4, 2))
    model.trainable = False
    return model


PLAIN = Split(X, Y)
CASES = {
    "dense": (lambda: classifier(layers.Dense(8, "relu", kernel_regularizer="l2")), Split(X, Y, WEIGHTS), dict),
    "convolution and noise": (
        lambda: classifier(
            layers.Conv1D(4, 3, use_bias=False), layers.BatchNormalization(), layers.Dropout(0.3, seed=1)
        ),
        PLAIN,
        lambda: {"class_weight": {0: 3.0}},
    ),
    "noise from a seed that changes": (lambda: classifier(layers.GaussianNoise(0.3), layers.Dense(4)), PLAIN, dict),
    "recurrent": (lambda: classifier(layers.GRU(4)), PLAIN, dict),
    "two outputs": (two_outputs, Split(X, {"kind": Y, "size": X[:, 0, 0]}), dict),
    "its own step, and a schedule": (
        lambda: classifier(kind=OwnStep, optimizer=keras.optimizers.SGD(0.1, use_ema=True)),
        PLAIN,
        lambda: {"callbacks": [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)]},
    ),
}


def fresh(make):
    keras.backend.clear_session()
    keras.utils.set_random_seed(7)
    return make()


def train(model, split, **given):
    """Give the history, and what became of a frozen front."""
    options, steps, history = FitOptions(EPOCHS, BATCH, **given), Steps(), keras.callbacks.History()
    validation = weighted(split.map(lambda array: array[:16]), None)
    feeds = Feeds(ArrayFeed(weighted(split, options.class_weight), BATCH), ArrayFeed(validation, BATCH))
    ours, theirs = map(Channel, socketpair())
    with closing(ours), closing(theirs):
        fronts = Fronts(PipelineCache(Path("cache"), "code", whole_splits=False), SupervisorConnection(ours, {}))
        trainer = choose_trainer(model, feeds, options, fronts=fronts)
        assert trainer.name == ("loop" if NAME == "torch" else "compiled"), trainer.reason
        trainer.train([*options.callbacks, history], steps, 0)
        assert steps.count == EPOCHS * 10
        return history.history, [said.declined for said in theirs.receive_ready() if isinstance(said, Front)]


def assert_like_fit(make, split=PLAIN, options=dict):
    reference, validation = fresh(make), split.map(lambda array: array[:16]).for_keras()
    shared = {"sample_weight": split.weights, "validation_data": validation, "shuffle": False}
    expected = reference.fit(split.x, split.y, BATCH, EPOCHS, 0, **shared, **options()).history
    model = fresh(make)
    history, fronts = train(model, split, **options())
    assert history.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(history[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
    for ours, theirs in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
    return fronts


@pytest.mark.parametrize("case", CASES)
def test_the_quick_path_gives_the_weights_and_metrics_of_fit(case):
    assert assert_like_fit(*CASES[case]) == []


class Clipped(layers.Layer):
    """Does something else from its fifth call on, which a recording of its first would miss."""

    calls = 0

    def call(self, x):
        Clipped.calls += not x.is_meta
        return ops.clip(x, -0.1, 0.1) if Clipped.calls > 4 else x


def clipped():
    Clipped.calls = 0
    return classifier(Clipped())


def raise_the_rate():
    def change(epoch, logs):
        callback.model.layers[1].rate = 0.1 + 0.6 * epoch

    callback = keras.callbacks.LambdaCallback(on_epoch_begin=change)
    return {"callbacks": [callback]}


if NAME == "torch":

    @pytest.mark.parametrize(
        ("make", "options", "is_replayed"),
        [
            (lambda: classifier(layers.GaussianNoise(0.1), layers.LSTM(3), layers.Dropout(0.3, seed=0)), dict, True),
            (lambda: classifier(layers.Dropout(0.1, seed=0)), raise_the_rate, True),
            (clipped, dict, False),
            (lambda: classifier(optimizer=keras.optimizers.SGD(gradient_accumulation_steps=3)), dict, False),
        ],
    )
    def test_a_step_is_replayed_only_if_it_does_the_same_each_time(make, options, is_replayed, monkeypatch):
        from nas_runner.worker.backends.torch import passes, replay

        replays, original = [], replay.Recording.replay
        monkeypatch.setattr(passes, "_FEWEST_REPLAYED", 8)
        monkeypatch.setattr(replay.Recording, "replay", lambda *given: replays.append(1) or original(*given))
        assert_like_fit(make, PLAIN, options)
        assert (len(replays) > 10) == is_replayed

    def test_a_checkpoint_holds_the_running_mean_of_a_pytorch_module():
        import torch

        def make():
            return classifier(layers.TorchModuleWrapper(torch.nn.BatchNorm1d(6), output_shape=(None, 6, 3)))

        model, resumed = fresh(make), fresh(make)
        train(model, Split(X + 5, Y))
        Checkpoint.capture(model, [], 1, 7, None, []).write(Path("state.npz"))
        Checkpoint.read(Path("state.npz"), resumed).restore(resumed, [])
        assert resumed.layers[1].module.running_mean.tolist() == model.layers[1].module.running_mean.tolist()
        assert model.layers[1].module.running_mean.min() > 3

    def test_a_replay_that_differs_from_its_step_is_undone_and_given_up(monkeypatch):
        from nas_runner.worker.backends.torch import replay

        monkeypatch.setitem(replay._METHODS, replay._ATEN.mul.Tensor, lambda *factors: factors[0] * factors[1] * 1.1)
        assert_like_fit(classifier)


def test_a_callback_that_freezes_a_layer_and_compiles_anew_takes_effect():
    model = fresh(lambda: classifier(layers.Dense(4)))
    before = model.get_weights()
    train(model, PLAIN, callbacks=[FreezeLate()])
    assert [np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)] == [True] * 2 + [False] * 2


def test_a_frozen_front_is_cached_and_gives_what_fit_gives(monkeypatch):
    monkeypatch.setattr(front_plan, "_LEAST_WORK_SAVED", 0)
    assert assert_like_fit(lambda: classifier(backbone(), layers.Dense(5, activity_regularizer="l2"))) == [None]


def test_a_front_with_code_of_the_users_is_never_served_from_another_ones_cache(monkeypatch):
    monkeypatch.setattr(front_plan, "_LEAST_WORK_SAVED", 0)
    for factor in (2.0, 3.0):
        assert_like_fit(lambda f=factor: classifier(backbone(layers.Lambda(lambda x: ops.tanh(x * f)))))
    # On PyTorch the front ends before that code, and so is the same for both. Each split has an entry.
    assert len(entries_in(Path("cache"))) == (2 if NAME == "torch" else 4)


def test_a_compiled_call_reads_the_weights_as_they_are_now():
    model, x = fresh(classifier), X[:4].astype("float32")
    call = backend().compiled_call(model, model, backend().tensor(x), any_batch_size=True)
    model.set_weights([2 * weight for weight in model.get_weights()])
    np.testing.assert_allclose(call.run(backend().tensor(x[:3]))[0], model.predict_on_batch(x[:3]), rtol=1e-5)


def samples():
    yield from zip(X, Y, strict=True)


def batches():
    for start in range(0, ROWS, BATCH):
        yield X[start : start + BATCH], Y[start : start + BATCH]


def loader():
    torch = pytest.importorskip("torch")
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), BATCH)


@pytest.mark.parametrize("function", [samples, batches, loader])
def test_a_pipeline_trains_in_every_epoch_as_its_arrays_do(function):
    options, source = FitOptions(EPOCHS, BATCH, class_weight={0: 3.0}), open_source(function, "train", None)
    stream = source.look_at(targets=True)
    assert (stream.input_shape, stream.first_targets.tolist()) == ((6, 3), Y.tolist())
    reference, model = fresh(classifier), fresh(classifier)
    reference.fit(X, Y, BATCH, EPOCHS, 0, class_weight=options.class_weight, shuffle=False)
    feeds = Feeds(source.in_batches(BATCH, options.class_weight), None, source)
    FitTrainer(model, feeds, options, "a pipeline").train([], Steps(), 0)
    np.testing.assert_allclose(model.get_weights()[0], reference.get_weights()[0], rtol=1e-4, atol=1e-6)


def test_the_monitor_measures_the_wait_for_a_pipeline_and_leaves_the_training_alone():
    class Slow(keras.utils.PyDataset):
        num_batches = 9

        def __getitem__(self, index):
            time.sleep(0.1)
            return X[index * BATCH : (index + 1) * BATCH], Y[index * BATCH : (index + 1) * BATCH]

    monitor, reference, model = nas_runner.Monitor(), fresh(classifier), fresh(classifier)
    reference.fit(X[:72], Y[:72], BATCH, 3, 0, shuffle=False)
    model.fit(Slow(), epochs=3, verbose=0, shuffle=False, callbacks=[monitor])
    waits = [epoch.input_wait_seconds for epoch in monitor._history.fits[-1].epochs]
    assert len(waits) == 3
    assert np.median(waits) > 0.5 * 9 * 0.1
    np.testing.assert_allclose(model.get_weights()[0], reference.get_weights()[0], rtol=1e-4, atol=1e-6)


def test_only_its_own_backend_has_imported_tensorflow():
    assert ("tensorflow" in sys.modules) == (NAME == "tensorflow")
