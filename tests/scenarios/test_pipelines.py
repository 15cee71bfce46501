"""Splits given as functions: every kind trains, and the cache serves all trials."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import DENSE, cli, cli_json, endings_of, start_cli, trials_of, wait_until, write_space

import nas_runner
from nas_runner.data import mapped
from nas_runner.data.manifest import Manifest
from nas_runner.data.pipeline_cache import PipelineCache, entries_in
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file
from nas_runner.options.table import DataOptions
from nas_runner.worker.backends.tensorflow.data import quick_filter
from nas_runner.worker.backends.tensorflow.data.stages import digest_of, kinds_in
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.pipelines import caching
from nas_runner.worker.pipelines.opening import open_source, open_split

Dataset = tf.data.Dataset
X = np.random.default_rng(0).standard_normal((60, 3)).astype("float32")
Y = X.argmax(axis=1)


def samples():
    return Dataset.from_tensor_slices((X, Y))


def one_in_ten(*_):
    return tf.random.uniform([]) < 0.1


class Messages(list):
    send = list.append


@pytest.fixture
def cache(tmp_path):
    sent = Messages()
    with caching.using(PipelineCache(tmp_path / "cache", "code", whole_splits=True), SupervisorConnection(sent, {})):
        yield sent


def listed(dataset):
    return [tf.nest.map_structure(lambda tensor: tensor.numpy().tolist(), element) for element in dataset]


KINDS = """
    import keras, numpy as np, nas_runner, tensorflow as tf

    X = np.random.default_rng(0).standard_normal((48, 5, 3)).astype("float32")
    Y = X[:, 0].argmax(axis=1)

    def samples():
        return tf.data.Dataset.from_tensor_slices((X, Y))

    def of_all_lengths():
        return samples().map(lambda x, y: (x[: 2 + y], y))

    def generator():
        for start in range(0, 48, 12):
            yield X[start : start + 12], Y[start : start + 12]

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return X[index::3], Y[index::3]

    KINDS = [
        lambda: samples().filter(lambda x, y: True),
        lambda: samples().repeat().filter(lambda x, y: True),
        generator,
        lambda: zip(X, Y),
        Batches,
        of_all_lengths,
        lambda: of_all_lengths().bucket_by_sequence_length(lambda x, y: tf.shape(x)[0], [3], [48, 48]),
        lambda: of_all_lengths().ragged_batch(24),
    ]

    def train(trial):
        return KINDS[trial.number]()

    def load_data():
        return nas_runner.Data(train, samples)

    class Mean(keras.layers.Layer):
        def call(self, x):
            return tf.reduce_mean(x.to_tensor() if isinstance(x, tf.RaggedTensor) else x, axis=1)

    def build(trial, spec):
        inputs = keras.Input((None, 3))
        model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(Mean()(inputs)))
        model.compile("sgd", spec.loss)
        return model

    def fit_options(trial):
        return {"batch_size": 8, "steps_per_epoch": 7 if trial.number == 1 else None}
"""


def test_every_kind_of_pipeline_trains_every_epoch_in_full():
    result = nas_runner.search(write_space(KINDS), study="s", trials=8, epochs=2, pruner="none")
    assert result["failures"] == []
    steps = nas_runner.timings("s").groupby("trial").steps.agg(list).tolist()
    assert steps == [[count] * 2 for count in (6, 7, 4, 6, 3, 6, 2, 2)]
    starved = {n for found in result["health"]["findings"] if found["cause"] == "input-bound" for n in found["trials"]}
    assert starved <= {2, 3, 4}  # Python feeds these, and on a busy core they do wait for it


def endless():
    while True:
        yield X, Y


def ending():
    while True:
        yield X, Y
        return


@pytest.mark.parametrize(
    ("function", "infinite"),
    [
        (lambda: samples().repeat(), True),
        (lambda: samples().repeat().filter(one_in_ten).batch(2), True),
        (lambda: samples().repeat().filter(one_in_ten).take(5), False),
        (endless, True),
        (ending, False),
    ],
)
def test_an_endless_pipeline_is_recognised(function, infinite):
    assert open_source(function, "train", None).infinite == infinite


def test_an_endless_pipeline_with_no_step_count_is_refused():
    write_space(KINDS.replace("trial.number", "1").replace("7 if", "None if"))
    with pytest.raises(nas_runner.UsageError, match=r"repeats for ever.*steps_per_epoch"):
        nas_runner.search("space.py")
    assert nas_runner.list_studies() == []


def test_a_random_stage_draws_anew_each_epoch_though_the_trial_is_seeded():
    def opened():
        tf.random.set_seed(1)
        return open_source(lambda: samples().repeat(5).filter(one_in_ten), "train", None).dataset

    dataset = opened()
    assert listed(dataset) != listed(dataset)


PIPELINES = {
    "samples": samples,
    "nested": lambda: Dataset.from_tensor_slices(({"a": X, "b": X > 0}, (Y, Y), X[:, 0])),
    "batches": lambda: samples().batch(16),
    "unknown length": lambda: samples().filter(lambda x, y: y > 0),
    "unequal lengths": lambda: samples().map(lambda x, y: (x[: y + 1], y)),
    "text": lambda: samples().map(lambda x, y: (tf.strings.as_string(x), y)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_the_cache_gives_what_the_pipeline_gives(cache, name):
    expected = listed(PIPELINES[name]())
    for _ in range(2):
        assert listed(nas_runner.cached(PIPELINES[name]())) == expected
        source = open_split(PIPELINES[name], "train", None)
        if arrays := source.arrays():
            rows = tf.data.Dataset.from_tensor_slices(arrays[0].for_keras())
        assert listed((rows.batch(arrays[1]) if arrays[1] else rows) if arrays else source.dataset) == expected
    assert (source.arrays() is None) == (name in ("unequal lengths", "text"))
    assert len(entries_in(Path("cache"))) == 2


@pytest.mark.parametrize(
    ("predicate", "quick"),
    [
        (lambda x, y: (tf.reduce_sum(x) > 0) & (y != 1), True),
        (lambda x, y: True, True),
        (lambda x, y: tf.ensure_shape(tf.numpy_function(lambda y: y == 1, [y], tf.bool), []), False),
    ],
)
def test_a_filter_on_cached_rows_keeps_what_the_plain_one_keeps(cache, monkeypatch, predicate, quick):
    monkeypatch.setattr(quick_filter, "_MOST_ROWS", 16)
    ours, plain = nas_runner.cached(samples()).filter(predicate), samples().filter(predicate)
    assert (listed(ours), ours.element_spec) == (listed(plain), plain.element_spec)
    assert ("filter" not in kinds_in(ours)) == quick


def test_a_random_filter_on_cached_rows_draws_for_each_row_in_each_epoch(cache):
    def train():
        return nas_runner.cached(Dataset.range(5000).map(lambda row: (row, row))).filter(one_in_ten)

    tf.random.set_seed(1)
    dataset = open_source(train, "train", None).dataset
    first, second = ({row for row, _ in listed(dataset)} for _ in range(2))
    assert "filter" not in kinds_in(dataset)
    assert 350 < len(first) < 650
    assert len(first & second) < 120


def test_outside_a_search_cached_keeps_the_data_in_memory():
    dataset = nas_runner.cached(samples().filter(one_in_ten))
    assert listed(dataset) == listed(dataset)


def test_a_value_that_reaches_the_cached_part_gives_it_another_entry():
    def made(scale=1, count=60, offset=0, seed=None):
        def generate():
            yield from X + offset

        generated = Dataset.from_generator(generate, output_signature=tf.TensorSpec([3]))
        return digest_of(generated.map(lambda x: x * scale).take(count).shuffle(9, seed))

    assert made() == made() == made(seed=5)
    assert len({made(), made(scale=2), made(count=59), made(offset=1)}) == 4


def test_caching_a_random_stage_is_warned_of(cache):
    nas_runner.cached(samples().shuffle(5))
    assert not [message for message in cache if hasattr(message, "text")]
    open_split(lambda: samples().filter(one_in_ten), "train", None)
    (note,) = (message.text for message in cache if hasattr(message, "text"))
    assert "random filter" in note


LARGE = np.zeros((3000, 1000), "float32")


@pytest.mark.parametrize(
    ("make", "kinds"),
    [
        (lambda: samples().shuffle(60).map(lambda x, y: (x, y), 2).batch(4).prefetch(1), []),
        (lambda: samples().repeat(9).filter(one_in_ten), ["filter"]),
        (lambda: samples().filter(lambda x, y: y >= 0), []),
        (lambda: Dataset.range(2).flat_map(lambda _: samples().filter(one_in_ten)), ["filter"]),
        (lambda: samples().map(lambda x, y: (x, y)), ["serial-map"]),
        (lambda: samples().batch(4), ["no-prefetch"]),
        (lambda: samples().repeat().shuffle(10**6), ["shuffle-buffer"]),
        (lambda: samples().shuffle(10**6), []),
        (lambda: Dataset.from_tensor_slices((X.astype(float), Y)), ["float64"]),
        (lambda: Dataset.range(9).map(lambda row: (tf.gather(LARGE, row), row), 2), ["baked-array"]),
        (lambda: samples().shuffle(9).cache(), ["cache-after-shuffle"]),
        (lambda: samples().cache().shuffle(9), []),
    ],
)
def test_advice_names_the_stage_at_fault(make, kinds):
    advice = open_source(make, "train", None).review(try_filters=True)
    assert [entry.kind for entry in advice if entry.kind != "cache"] == kinds


SLOW = """
    import os, time, numpy as np, nas_runner, tensorflow as tf

    def read(index):
        with open("reads", "a") as reads:
            reads.write("x")
        while os.path.exists("hold") and index == 100:
            time.sleep(0.05)
        time.sleep(0.002)
        return np.float32([index % 7, index % 2]), index % 2

    def costly():
        def parse(index):
            x, y = tf.numpy_function(read, [index], (tf.float32, tf.int64))
            return tf.ensure_shape(x, [2]), tf.ensure_shape(y, [])

        return tf.data.Dataset.range(300).map(parse)

    def load_data():
        return nas_runner.Data(train)

    def build(trial, spec):
        return dense(spec)
"""
OPTIONS = {"study": "s", "metric": "loss", "epochs": 3, "pruner": "none"}


def test_a_starved_model_is_diagnosed_and_the_advice_cures_it(capsys):
    starved = "def train():\n    return costly().filter(lambda x, y: tf.random.uniform([]) < 0.3)"
    nas_runner.search(write_space(DENSE, SLOW, starved), **OPTIONS | {"study": "before", "trials": 1, "epochs": 4})
    (finding,) = (found for found in nas_runner.diagnose("before")["findings"] if found["cause"] == "input-bound")
    for words in ("A filter keeps", "nas_runner.cached", "num_parallel_calls"):
        assert words in finding["advice"]
    assert "Warning: input-bound" in capsys.readouterr().err
    # Not its share of the epoch, which TensorFlow's own pause can halve on a busy core.
    assert nas_runner.timings("before").input_wait_seconds.iloc[1:].min() > 0.5  # the reads sleep for 0.6 s

    Path("reads").unlink()
    cured = """
        def train(trial):
            share = trial.suggest_float("share", 0.3, 0.6)
            return nas_runner.cached(costly()).filter(lambda x, y: tf.random.uniform([]) < share)

        def fit_options(trial):
            return {"batch_size": 2, "epochs": 6}
    """
    nas_runner.search(write_space(DENSE, SLOW, cured), **OPTIONS | {"trials": 2, "workers": 2, "epochs": None})
    assert len(Path("reads").read_text()) == 300
    assert len({trial.params["share"] for trial in trials_of()}) == 2
    assert (nas_runner.timings("s").groupby("trial").steps.nunique() > 1).all()


@pytest.mark.slow
def test_a_whole_split_is_cached_once_through_a_kill_an_edit_and_a_refresh():
    def reads_since_last():
        count = len(Path("reads").read_text())
        Path("reads").write_text("")
        return count

    write_space(DENSE, SLOW, "def train():\n    return costly().shuffle(50)")
    Path("hold").touch()
    arguments = ["search", "space.py", "--cache", "--study", "s", "--trials", 2, "--epochs", 2, "--metric", "loss"]
    with start_cli(*arguments) as search:
        wait_until(lambda: Path("reads").exists() and len(Path("reads").read_text()) > 100)
        search.send_signal(signal.SIGKILL)
    Path("hold").unlink()
    assert nas_runner.cache() == []
    reads_since_last()

    assert cli_json(*arguments)["trainers"] == [{"trainer": "compiled", "trainer_reason": None, "trials": 2}]
    assert reads_since_last() == 300
    write_space(DENSE, SLOW.replace("range(300)", "range(200)"), "def train():\n    return costly().shuffle(50)")
    assert [(entry["holds"], entry["rows"]) for entry in nas_runner.cache("refresh", "s")] == [("train()", 200)]
    assert reads_since_last() == 200
    assert "train()" in cli("cache").stdout
    assert nas_runner.cache("clear") == []
    assert endings_of() == ["completed"] * 2


def test_changed_code_gets_a_new_entry(tmp_path):
    for code, rows in (("before", 60), ("before", 60), ("after", 30)):
        cache = PipelineCache(tmp_path / "cache", code, whole_splits=True)
        cache.drop_stale()
        with caching.using(cache, SupervisorConnection(Messages(), {})):
            open_split(lambda count=rows: samples().take(count), "train", None)
        assert [entry.rows for _, entry in entries_in(cache.folder)] == [rows]


def test_a_large_npy_file_is_used_where_it_lies_with_the_split_of_a_copy(monkeypatch):
    from nas_runner.worker.fit.feeds import open_feeds
    from nas_runner.worker.fit.options import FitOptions

    np.save("x.npy", X.astype(float))
    np.save("y.npy", Y)
    rows = {}
    for name, least in (("copied", 10**9), ("in place", 1000)):
        monkeypatch.setattr(mapped, "LEAST_BYTES_IN_PLACE", least)
        prepare(read_file(Path("x.npy").absolute(), DataOptions(), []), Path(name), DataOptions(), [])
        feeds = open_feeds(Path(name), Manifest.read(Path(name)), None, FitOptions(1), None, 3)
        rows[name] = [
            feed.split.x[feed.order(1)].astype("float32").tolist() for feed in (feeds.train, feeds.validation)
        ]
    assert rows["copied"] == rows["in place"]
    assert not list(Path("in place").glob("*.x.npy"))


def test_a_file_larger_than_memory_trains():
    import psutil

    width = 2**16
    rows = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total) // (4 * width)
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (rows, width))  # sparse, so it takes no disk
    np.save("y.npy", np.arange(rows) % 2)
    few_steps = "def fit_options(trial):\n    return {'steps_per_epoch': 3, 'validation_steps': 2, 'batch_size': 4}"
    space = write_space(DENSE, "def build(trial, spec):\n    return dense(spec)", few_steps)
    try:
        result = nas_runner.search(space, data="x.npy", trials=1, epochs=2, memory_limit="1GB")
    finally:
        Path("x.npy").unlink()
    assert result["best"]["trainer"] == "compiled"


def test_the_cache_of_whole_splits_leaves_live_what_its_author_has_left_live(cache):
    source = open_split(lambda: nas_runner.cached(samples().repeat(9)).filter(one_in_ten), "train", None)
    assert listed(source.dataset) != listed(source.dataset)


def test_a_pipeline_with_no_validation_is_refused_before_it_trains():
    with pytest.raises(nas_runner.UsageError, match=r"no validation data for metric=val_loss.*`metric` loss\."):
        nas_runner.search(write_space(DENSE, SLOW, "train = costly"), trials=1)
    assert nas_runner.list_studies() == []


@pytest.mark.skipif(sys.platform != "linux", reason="SCHED_BATCH is Linux's")
def test_no_thread_takes_the_core_while_a_trials_iterator_closes_and_its_batches_stay_the_same(tiny_npz):
    space = """
        import os, tensorflow as tf

        def policies():
            return sorted({os.sched_getscheduler(int(thread)) for thread in os.listdir("/proc/self/task")})

        def build(trial, spec):
            seen = {}

            def numbers():
                try:
                    yield from range(10**9)
                finally:
                    seen["closing"] = os.sched_getscheduler(os.getpid())

            dataset = tf.data.Dataset.from_generator(numbers, output_signature=tf.TensorSpec([], "int32"))
            iterator = iter(dataset.batch(2).prefetch(tf.data.AUTOTUNE))
            seen["batches"] = [next(iterator).numpy().tolist() for _ in range(2)]
            del iterator
            trial.set_user_attr("seen", seen | {"after": policies()})
            return dense(spec)
    """
    nas_runner.search(write_space(DENSE, space), study="s", data=tiny_npz, trials=1, epochs=1)
    expected = {"batches": [[0, 1], [2, 3]], "closing": os.SCHED_BATCH, "after": [os.SCHED_OTHER]}
    assert trials_of()[0].user_attrs["seen"] == expected
