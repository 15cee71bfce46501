"""A model trains to the same weights whether its frozen front is cached or run in every step."""

import os
import signal
from contextlib import closing
from pathlib import Path
from socket import socketpair

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import cli, endings_of, trials_of, write_space
from keras import layers
from test_trainers import BATCH, EPOCHS, EXTRA, Steps, X, Y, assert_same, fresh

import nas_runner
from nas_runner.compat.patch import SWITCH
from nas_runner.data.pipeline_cache import PipelineCache, entries_in
from nas_runner.data.splits import Split
from nas_runner.diagnosis.telemetry import capacity
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.protocol import Front
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit import front_plan
from nas_runner.worker.fit.choose import choose_trainer
from nas_runner.worker.fit.feeds import ArrayFeed, Feeds
from nas_runner.worker.fit.front import Fronts
from nas_runner.worker.fit.options import FitOptions

CACHE = Path("cache")


@pytest.fixture(autouse=True)
def any_work_counts(monkeypatch):
    monkeypatch.setattr(front_plan, "_LEAST_WORK_SAVED", 0)


def backbone(*middle, thawed=0):
    statistics = {"moving_mean_initializer": "random_normal"}
    parts = [layers.Conv1D(64, 3, activation="relu"), layers.BatchNormalization(**statistics), *middle]
    model = keras.Sequential([keras.Input((6, 3)), *parts, layers.Conv1D(16, 2), layers.Conv1D(4, 1)])
    for layer in model.layers[: len(model.layers) - thawed]:
        layer.trainable = False
    return model


def with_head(front, pooling=layers.GlobalAveragePooling1D):
    inputs = keras.Input((6, 3))
    x = layers.Dropout(0.3)(layers.Dense(5, "tanh", activity_regularizer="l2")(pooling()(front(inputs))))
    return compiled(keras.Model(inputs, layers.Dense(3, "softmax")(x)))


def compiled(model):
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def two_branches():
    series, extra = keras.Input((6, 3), name="series"), keras.Input((2,), name="extra")
    own = layers.Dense(2)(layers.Flatten()(layers.Rescaling(0.5)(series)))
    joined = layers.Concatenate()([layers.Flatten()(2 * backbone()(series)), own, layers.Dense(2)(extra)])
    return compiled(keras.Model({"series": series, "extra": extra}, layers.Dense(3, "softmax")(joined)))


def masked():
    first, second = layers.Dense(64, trainable=False), layers.Dense(8, trainable=False)
    return with_head(lambda x: second(first(layers.Masking()(x))))


def scaled(factor):
    return lambda: with_head(backbone(layers.Lambda(lambda x: x * factor)))


CACHED = {
    "nested": lambda: with_head(backbone()),
    "partly thawed": lambda: with_head(backbone(thawed=1)),
    "sequential": lambda: compiled(keras.Sequential([backbone(), layers.Flatten(), layers.Dense(3, "softmax")])),
    "dropout that is told not to train": lambda: with_head(lambda x: backbone(layers.Dropout(0.5))(x, training=False)),
    "code of the user's": scaled(2.0),
    "a frozen branch beside trainable ones": two_branches,
    "a recurrent layer": lambda: with_head(layers.GRU(8, return_sequences=True, trainable=False)),
}
DECLINED = {
    "augmentation": (lambda: with_head(lambda x: backbone()(layers.GaussianNoise(0.1)(x))), "first, and is random"),
    "a trainable layer": (lambda: with_head(lambda x: backbone()(layers.Dense(3)(x))), "training changes it"),
    "a mean over the batch": (
        lambda: with_head(backbone(layers.Lambda(lambda x: x - tf.reduce_mean(x, 0)))),
        "the rest of the batch",
    ),
    "a layer that changes itself": (
        lambda: with_head(backbone(layers.SpectralNormalization(layers.Dense(64)))),
        "keeps a state",
    ),
    "cheap": (lambda: with_head(layers.Dense(2, trainable=False)), "too cheap"),
    "a mask": (masked, "too cheap"),
}


def train(model, x=X, callbacks=()):
    """Give the history, and why the front was not cached."""
    split = Split({"series": x, "extra": EXTRA} if len(model.inputs) > 1 else x, Y, None)
    feeds = Feeds(ArrayFeed(split, BATCH), ArrayFeed(split.map(lambda array: array[:20]), BATCH))
    ours, theirs = map(Channel, socketpair())
    with closing(ours), closing(theirs):
        fronts = Fronts(PipelineCache(CACHE, "code", whole_splits=False), SupervisorConnection(ours, {}))
        trainer = choose_trainer(model, feeds, FitOptions(EPOCHS, BATCH, callbacks), fronts=fronts)
        assert trainer.name == "compiled", trainer.reason
        history = keras.callbacks.History()
        trainer.train([*callbacks, history], Steps(), 0)
        return history.history, [said for said in theirs.receive_ready() if isinstance(said, Front)][-1].declined


def assert_like_fit(make, callbacks=tuple):
    reference = fresh(make)
    x = {"series": X, "extra": EXTRA} if len(reference.inputs) > 1 else X
    validation = (keras.tree.map_structure(lambda array: array[:20], x), Y[:20])
    expected = reference.fit(x, Y, BATCH, EPOCHS, 0, list(callbacks()), validation_data=validation, shuffle=False)
    model = fresh(make)
    history, declined = train(model, callbacks=callbacks())
    assert_same(model, history, reference, expected.history)
    return declined


@pytest.mark.parametrize("case", CACHED)
def test_a_cached_front_gives_the_weights_and_metrics_of_fit(case):
    assert assert_like_fit(CACHED[case]) is None
    assert sorted(entry.rows for _, entry in entries_in(CACHE)) == [20, 70]


@pytest.mark.parametrize("case", DECLINED)
def test_a_front_that_is_not_fixed_or_not_worth_it_is_declined(case):
    make, reason = DECLINED[case]
    assert reason in assert_like_fit(make)
    assert entries_in(CACHE) == []


def test_random_code_of_the_user_s_stays_out_of_the_cache():
    noise = layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)))
    assert "is random" in train(with_head(lambda x: backbone()(noise(x))))[1]


def test_outputs_that_would_not_fit_are_declined(monkeypatch):
    monkeypatch.setattr(capacity, "memory", lambda: (1000, 1000))
    assert "free memory" in assert_like_fit(CACHED["nested"])


def test_a_callback_may_change_a_frozen_weight():
    def callbacks():
        class Change(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                self.model.weights[0].assign(self.model.weights[0] * 1.5)

        return (Change(),)

    assert assert_like_fit(CACHED["nested"], callbacks) is None


def test_an_entry_is_shared_only_by_the_same_front_on_the_same_data():
    def new_entries(make, **options):
        before = len(entries_in(CACHE))
        assert train(fresh(make), **options)[1] is None
        return len(entries_in(CACHE)) - before

    def changed_weight():
        model = CACHED["nested"]()
        model.weights[1].assign_add(np.eye(64)[0] * 1e-6)
        return model

    def other_names():
        layers.Conv1D(1, 1, kernel_initializer="zeros")
        return with_head(backbone(), layers.GlobalMaxPooling1D)

    last_row_changed = np.concatenate([X[:-1], X[-1:] + 1])
    assert [new_entries(CACHED["nested"]), new_entries(other_names)] == [2, 0]
    assert [new_entries(changed_weight), new_entries(CACHED["partly thawed"])] == [2, 2]
    assert new_entries(CACHED["nested"], x=last_row_changed) == 1
    assert [new_entries(scaled(factor)) for factor in (2.0, 3.0, 2.0)] == [2, 2, 0]


FRONT = """
import keras, numpy as np, nas_runner, tensorflow as tf

def network(units):
    wide = [keras.layers.Dense(n, "tanh", kernel_initializer=keras.initializers.HeNormal(n)) for n in (1500, 1400, 16)]
    front = keras.Sequential([keras.Input((4,)), *wide])
    front.trainable = False
    model = keras.Sequential([front, keras.layers.Dense(units, "relu"), keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    return model
"""
SPACE = """
def build(trial, spec):
    return network(trial.suggest_int("units", 2, 99))
"""


def write_data(shift=0):
    x = np.random.default_rng(0).standard_normal((400, 4)).astype("float32") + shift
    np.savez("d.npz", x=x, y=(x[:, 0] > shift).astype(int))


def fronts_of(study):
    return sorted(entry["rows"] for entry in nas_runner.cache("list", study) if entry["holds"] == "a frozen front")


def test_two_workers_fill_one_entry_and_the_whole_model_is_exported(monkeypatch):
    write_data()
    counting = """
    from nas_runner.worker.fit.front import Fronts
    fill = Fronts._fill
    Fronts._fill = lambda *arguments: [print(file=open("fills", "a")), fill(*arguments)][1]
    """
    options = {"data": "d.npz", "trials": 4, "epochs": 4, "seed": 0, "workers": 2}
    best = nas_runner.search(write_space(FRONT, SPACE, counting), study="s", **options)["best"]
    assert (fronts_of("s"), Path("fills").read_text()) == ([80, 320], "\n\n")
    assert nas_runner.profile("space.py", study="s", trial=0)["frozen_front"] == {"cached": True, "reason": None}
    nas_runner.export("s", "m.keras")
    assert keras.saving.load_model("m.keras").count_params() == best["parameters"] > 2e6
    monkeypatch.setenv(SWITCH, "model-graph")
    nas_runner.search("space.py", study="plain", **options)
    assert [t.value for t in trials_of("s")] == pytest.approx([t.value for t in trials_of("plain")], rel=1e-4)
    assert fronts_of("plain") == []


def test_the_one_pass_of_a_front_is_no_slow_start():
    write_data()
    slow = """
    import time
    from nas_runner.worker.fit.front import Fronts
    fill = Fronts._fill
    Fronts._fill = lambda *arguments: [time.sleep(5.5), fill(*arguments)][1]
    """
    study = nas_runner.search(write_space(FRONT, SPACE, slow), data="d.npz", trials=1, epochs=4, study="s")
    assert study["phase_seconds"]["data"] > 11
    assert "slow-start" not in str(nas_runner.diagnose("s"))


def test_a_kill_while_filling_leaves_no_entry():
    write_data()
    killing = f"""
    import os
    from nas_runner.worker.fit.front import Rest
    compute, calls = Rest._compute, []
    def dying(*arguments):
        calls.append(1)
        if len(calls) == 5 and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), {int(signal.SIGKILL)})
        return compute(*arguments)
    Rest._compute = dying
    """
    nas_runner.search(write_space(FRONT, SPACE, killing), study="s", data="d.npz", trials=2, epochs=4, workers=1)
    assert (endings_of(), fronts_of("s")) == (["crashed", "completed"], [80, 320])


def test_a_script_whose_file_has_changed_gets_a_new_entry():
    script = """
    def objective(trial):
        data = np.load("d.npz")
        return network(3).fit(data["x"], data["y"], epochs=4, verbose=0).history["loss"][-1]
    """
    write_data()
    nas_runner.search(write_space(FRONT, script) + ":objective", study="s", trials=2, direction="minimize")
    assert fronts_of("s") == [400]
    stamp = Path("d.npz").stat()
    write_data(shift=1)
    os.utime("d.npz", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    nas_runner.resume("s", trials=3)
    assert fronts_of("s") == [400, 400]


def test_a_pipeline_s_front_is_cached_if_the_pipeline_is_and_profile_says_why_not():
    pipeline = """
    def train():
        x = np.random.default_rng(0).standard_normal((400, 4)).astype("float32")
        return tf.data.Dataset.from_tensor_slices((x, (x[:, :1] > 0).astype("int32"))).shuffle(400)
    def load_data():
        return nas_runner.Data(train, train)
    """
    said = " ".join(cli("profile", write_space(FRONT, SPACE, pipeline)).stdout.split())
    assert "front run in every step, since the data is a pipeline" in said
    assert nas_runner.profile("space.py", cache=True)["frozen_front"] == {"cached": True, "reason": None}
