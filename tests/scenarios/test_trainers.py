"""The compiled epoch computes what `Model.fit` computes, and steps aside where it cannot."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import endings_of, write_space
from keras import layers

import nas_runner
from nas_runner.data.splits import Split
from nas_runner.worker.backends.tensorflow import xla
from nas_runner.worker.backends.tensorflow.tensors import shared_tensor
from nas_runner.worker.fit.checkpoint import Checkpoint
from nas_runner.worker.fit.choose import choose_trainer
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds
from nas_runner.worker.fit.keras_fit import FitTrainer
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.weights import weighted

RANDOM = np.random.default_rng(0)
ROWS, BATCH, EPOCHS = 70, 16, 3  # so the last batch is partial
X = RANDOM.standard_normal((ROWS, 6, 3)).astype("float32")
EXTRA = RANDOM.standard_normal((ROWS, 2)).astype("float32")
Y = RANDOM.integers(0, 3, ROWS)
WEIGHTS = RANDOM.uniform(0.1, 2, ROWS).astype("float32")


class Steps:
    def __init__(self):
        self.seconds = []

    def on_steps(self, seconds, logs):
        self.seconds.extend(seconds)

    longest_silence = 1.0

    def on_validation_steps(self):
        pass

    def is_out_of_time(self):
        return False


def classifier(*middle, kind=keras.Model, optimizer="adam", **options):
    x = inputs = keras.Input((6, 3))
    for layer in (*middle, layers.Flatten()):
        x = layer(x)
    model = kind(inputs, layers.Dense(3, "softmax")(x))
    model.compile(
        optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], weighted_metrics=["accuracy"], **options
    )
    return model


def two_way():
    series, extra = keras.Input((6, 3), name="series"), keras.Input((2,), name="extra")
    x = layers.Dense(5, "tanh")(layers.Concatenate()([layers.Flatten()(series), extra]))
    outputs = {"kind": layers.Dense(3, "softmax", name="kind")(x), "size": layers.Dense(1, name="size")(x)}
    model = keras.Model({"series": series, "extra": extra}, outputs)
    model.compile("adam", {"kind": "sparse_categorical_crossentropy", "size": "mse"}, metrics={"kind": ["accuracy"]})
    return model


def batch_norm():
    return classifier(layers.Conv1D(4, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU())


def through_python(x):
    return tf.ensure_shape(tf.py_function(tf.tanh, [x], tf.float32), x.shape)


def schedules():
    return [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.5),
        keras.callbacks.EarlyStopping("loss", min_delta=10, patience=1, restore_best_weights=True),
    ]


class Counts(keras.metrics.Metric):
    """Gives a dict, and keeps some of its state in Python."""

    def __init__(self):
        super().__init__(name="counts")
        self.seen, self.resets = self.add_variable((), "zeros"), 0

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.seen.assign_add(keras.ops.cast(keras.ops.shape(y_pred)[0], "float32"))

    def reset_state(self):
        self.resets += float(self.seen) > 0
        self.seen.assign(0.0 if self.resets < 3 else 1000.0 * min(1, float(self.seen)))

    def result(self):
        return {"rows": 1 * self.seen, "twice": 2 * self.seen}


def counting():
    model = classifier()
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=[Counts()])
    return model


class Logging(keras.Model):
    def train_step(self, data):
        return super().train_step(data) | {"extra": tf.constant(1.0)}


def changing(hook, change):
    """Give the options of a callback that changes the model before its first step."""
    kind = type("Changing", (keras.callbacks.Callback,), {hook: lambda self, *_, **__: change(self.model)})
    return lambda: {"callbacks": [kind()]}


def set_schedule(model):
    model.optimizer.learning_rate = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)


def with_dropout(**options):
    return classifier(layers.Dense(4), layers.Dropout(0.0), layers.Dense(4, trainable=False), **options)


PLAIN = Split(X, Y)
CASES = {
    "dense": (lambda: classifier(layers.Dense(8, "relu", kernel_regularizer="l2")), PLAIN, dict),
    "batch norm": (batch_norm, PLAIN, dict),
    "dropout": (lambda: classifier(layers.GaussianNoise(0.1), layers.Dropout(0.5)), PLAIN, dict),
    "recurrent": (lambda: classifier(layers.LSTM(4)), PLAIN, dict),
    "two inputs and outputs": (
        two_way,
        Split({"series": X, "extra": EXTRA}, {"kind": Y, "size": EXTRA[:, 0]}, WEIGHTS),
        dict,
    ),
    "sample weights": (classifier, Split(X, Y, WEIGHTS), dict),
    "class weights": (classifier, PLAIN, lambda: {"class_weight": {0: 3.0, 2: 0.5}}),
    "callbacks": (classifier, PLAIN, lambda: {"callbacks": schedules()}),
    "validation options": (classifier, PLAIN, lambda: {"validation_freq": 2, "validation_batch_size": 7}),
    "clipping and averaging": (
        lambda: classifier(optimizer=keras.optimizers.AdamW(clipnorm=0.1, use_ema=True)),
        PLAIN,
        dict,
    ),
    "a metric that gives a dict": (counting, PLAIN, dict),
    "frozen late": (
        with_dropout,
        PLAIN,
        changing("on_train_begin", lambda m: setattr(m.layers[-1], "trainable", False)),
    ),
    "thawed late": (with_dropout, PLAIN, changing("on_epoch_begin", lambda m: setattr(m.layers[3], "trainable", True))),
    "a late schedule": (classifier, PLAIN, changing("on_train_begin", set_schedule)),
    "a late activation": (
        with_dropout,
        PLAIN,
        changing("on_train_begin", lambda m: setattr(m.layers[1], "activation", tf.tanh)),
    ),
    "a late step that no loop takes": (
        lambda: classifier(kind=Logging),
        PLAIN,
        changing("on_train_begin", set_schedule),
    ),
    "a branch in the step": (
        lambda: classifier(optimizer=keras.optimizers.Adam(gradient_accumulation_steps=2, use_ema=True)),
        PLAIN,
        dict,
    ),
    "a function of the user's in the step": (lambda: classifier(layers.Lambda(tf.function(tf.tanh))), PLAIN, dict),
    "Python in the step": (lambda: classifier(layers.Lambda(through_python, output_shape=(6, 3))), PLAIN, dict),
    "xla": (lambda: classifier(jit_compile=True), PLAIN, dict),
}


def fresh(make):
    keras.backend.clear_session()
    keras.utils.set_random_seed(7)
    return make()


def train(model, split, seed=None, force_fit=False, **given):
    options = FitOptions(EPOCHS, BATCH, **given)
    feeds = Feeds(
        ArrayFeed(weighted(split, options.class_weight), BATCH, seed),
        ArrayFeed(weighted(split.map(lambda array: array[:20]), None), options.validation_batch_size or BATCH),
    )
    trainer = FitTrainer(model, feeds, options, "forced") if force_fit else choose_trainer(model, feeds, options)
    history, steps = keras.callbacks.History(), Steps()
    trainer.train([*options.callbacks, history], steps, 0)
    return trainer, history.history, steps.seconds


def assert_same(model, history, reference, expected):
    assert history.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(history[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
    for ours, theirs in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_compiled_epochs_give_the_weights_and_metrics_of_fit(case):
    make, split, options = CASES[case]
    reference = fresh(make)
    start = reference.get_weights()
    validation = split.map(lambda array: array[:20]).for_keras()
    shared = {"batch_size": BATCH, "epochs": EPOCHS, "shuffle": False, "verbose": 0}
    expected = reference.fit(
        split.x, split.y, sample_weight=split.weights, validation_data=validation, **shared, **options()
    )

    model = fresh(make)
    trainer, history, step_seconds = train(model, split, **options())

    assert trainer.name == "compiled", trainer.reason
    assert_same(model, history, reference, expected.history)
    assert not np.allclose(start[0], model.get_weights()[0])
    assert len(step_seconds) == 5 * len(history["loss"])
    assert min(step_seconds) >= 0


SHIPPED = {
    "BackupAndRestore": lambda kind: kind("backup"),
    "CSVLogger": lambda kind: kind("log.csv"),
    "EarlyStopping": lambda kind: kind(min_delta=10, patience=1, restore_best_weights=True),
    "LearningRateScheduler": lambda kind: kind(lambda epoch, rate: rate / 2),
    "ModelCheckpoint": lambda kind: kind("best.weights.h5", save_best_only=True, save_weights_only=True),
    "ReduceLROnPlateau": lambda kind: kind(patience=1, min_delta=10),
    "SwapEMAWeights": lambda kind: kind(swap_on_epoch=True),
}
# These need another package or a server, or are no callback.
NOT_RUN = {"OrbaxCheckpoint", "RemoteMonitor", "CallbackList"}


@pytest.mark.parametrize(
    "name", sorted(name for name in dir(keras.callbacks) if name[0].isupper() and name not in NOT_RUN)
)
def test_each_callback_that_keras_ships(name):
    def parts():
        model = fresh(lambda: classifier(optimizer=keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5)))
        return model, [SHIPPED.get(name, lambda kind: kind())(getattr(keras.callbacks, name))]

    reference, callbacks = parts()
    shared = {"batch_size": BATCH, "epochs": EPOCHS, "shuffle": False, "verbose": 0}
    expected = reference.fit(X, Y, validation_data=(X[:20], Y[:20]), callbacks=callbacks, **shared).history
    written = {path.name for path in Path().glob("*.*")}
    for file in written:
        Path(file).unlink()
    model, callbacks = parts()
    assert_same(model, train(model, PLAIN, callbacks=callbacks)[1], reference, expected)
    assert {path.name for path in Path().glob("*.*")} == written


def test_a_checkpoint_keeps_a_stateful_layers_state():
    def make():
        model = keras.Sequential(
            [keras.Input((6, 3), batch_size=10), layers.Bidirectional(layers.LSTM(2, stateful=True))]
        )
        model.compile("sgd", "mse")
        return model

    model, resumed = fresh(make), fresh(make)
    model.fit(X, np.zeros((ROWS, 4)), batch_size=10, verbose=0)
    Checkpoint.capture(model, [], 1, 7, None, []).write(Path("state.npz"))
    Checkpoint.read(Path("state.npz"), resumed).restore(resumed, [])
    np.testing.assert_array_equal(resumed(X[:10]), model(X[:10]))


def test_both_trainers_follow_the_same_shuffled_order():
    reference = fresh(batch_norm)
    _, expected, _ = train(reference, PLAIN, seed=3, force_fit=True)
    model = fresh(batch_norm)
    assert_same(model, train(model, PLAIN, seed=3)[1], reference, expected)
    assert train(fresh(batch_norm), PLAIN, seed=4)[1]["loss"] != pytest.approx(expected["loss"], rel=1e-4)


def test_each_epoch_has_every_row_once_in_a_new_order():
    orders = [ArrayFeed(PLAIN, BATCH, seed=1).order(epoch).tolist() for epoch in range(3)]
    assert all(sorted(order) == list(range(ROWS)) for order in orders)
    assert len(set(map(tuple, orders))) == 3


def test_callbacks_are_called_in_the_order_of_fit():
    def hooks_called(force_fit):
        calls = []
        names = [f"on_{what}_{edge}" for what in ("train", "epoch", "test") for edge in ("begin", "end")]
        spy = keras.callbacks.LambdaCallback(**{n: lambda *_, n=n, **__: calls.append(n) for n in names})
        train(fresh(classifier), PLAIN, force_fit=force_fit, callbacks=[spy])
        return calls

    assert hooks_called(False) == hooks_called(True)


def test_a_callback_that_compiles_anew_takes_effect():
    class Freeze(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                self.frozen = self.model.get_weights()
                self.model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")

    model, freeze = fresh(classifier), Freeze()
    train(model, PLAIN, callbacks=[freeze])
    np.testing.assert_array_equal(model.get_weights()[0], freeze.frozen[0])


class OwnLogs(keras.Model):
    def train_step(self, data):
        return super().train_step(data) | {"size": tf.shape(data[1])[0]}


class OwnFit(keras.Model):
    def fit(self, *arguments, **options):
        return super().fit(*arguments, **options)


class NoLoops(layers.Layer):
    def call(self, x):
        if "while" in getattr(getattr(x, "graph", None), "name", ""):
            raise RuntimeError("not in a loop")
        return x


@pytest.mark.parametrize(
    ("make", "callbacks", "reason"),
    [
        (classifier, [keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: None)], "on_train_batch_end"),
        (lambda: classifier(run_eagerly=True), [], "eagerly"),
        (lambda: classifier(kind=OwnLogs), [], "logs other than"),
        (lambda: classifier(kind=OwnFit), [], "own fit()"),
        (lambda: classifier(NoLoops()), [], "not in a loop"),
    ],
)
def test_what_cannot_be_compiled_goes_through_fit_with_the_same_result(make, callbacks, reason):
    reference, model = fresh(classifier), fresh(make)
    model.set_weights(reference.get_weights())
    expected = reference.fit(X, Y, batch_size=BATCH, epochs=EPOCHS, shuffle=False, verbose=0).history
    trainer, history, _ = train(model, PLAIN, callbacks=callbacks)
    assert trainer.name == "fit"
    assert reason in trainer.reason
    assert_same(model, {name: history[name] for name in expected}, reference, expected)


def test_a_step_is_traced_once():
    traces = []

    class Counting(keras.Model):
        def train_step(self, data):
            traces.append(data)
            return super().train_step(data)

    assert train(fresh(lambda: classifier(kind=Counting)), PLAIN)[0].name == "compiled"
    assert len(traces) == 1


def test_a_mapped_array_is_shared_not_copied():
    np.save("x.npy", np.zeros((100, 8), "float32"))
    mapped = np.load("x.npy", mmap_mode="c")
    tensor = shared_tensor(mapped)
    mapped[3, 3] = 5
    assert float(tf.reduce_sum(tensor)) == 5
    assert shared_tensor(mapped.ravel()[1:]).shape == [799]  # not aligned, so copied


def beyond_xla(y, predicted):
    tf.py_function(lambda: 0, [], tf.int32)
    return predicted[:, 0]


@pytest.mark.parametrize("metrics", [[], [beyond_xla]])
def test_xla_chosen_for_a_recurrent_model_gives_what_fit_gives_or_steps_aside(monkeypatch, metrics):
    def make():
        model = classifier(layers.GRU(4))
        model.compile("adam", "sparse_categorical_crossentropy", metrics=metrics)
        return model

    reference, feed = fresh(make), ArrayFeed(PLAIN, BATCH)
    assert not xla.xla_pays(reference, feed, EPOCHS)
    monkeypatch.setattr(xla, "_FEWEST_CELL_STEPS", 1)
    assert xla.xla_pays(reference, feed, EPOCHS)
    assert not xla.xla_pays(batch_norm(), feed, EPOCHS)
    assert not xla.xla_pays(classifier(layers.GRU(4, dropout=0.1)), feed, EPOCHS)
    _, expected, _ = train(reference, PLAIN, force_fit=True)
    model = fresh(make)
    trainer, history, _ = train(model, PLAIN)
    assert trainer.name == "compiled"
    assert_same(model, history, reference, expected)


def test_a_step_that_calls_or_branches_does_not_hang_on_one_thread(tiny_npz):
    space = """
    import keras, tensorflow as tf

    STEPS = {
        "branch": lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: 2 * x),
        "case": lambda x: tf.switch_case(tf.size(x) % 3, [lambda: x, lambda: 2 * x, lambda: 3 * x]),
        "call": tf.function(tf.tanh),
        "loop": lambda x: tf.map_fn(tf.tanh, x),
        "python": lambda x: tf.ensure_shape(tf.py_function(tf.tanh, [x], tf.float32), x.shape),
    }

    def build(trial):
        step = keras.layers.Lambda(STEPS[trial.suggest_categorical("step", list(STEPS))], output_shape=(1,))
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1), step])
        model.compile("sgd", "mse")
        return model
    """
    nas_runner.search(write_space(space), study="s", data=tiny_npz, epochs=1, trials=5, workers=5, trial_timeout=120)
    assert set(endings_of()) == {"completed"}
