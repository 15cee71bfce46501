import gzip
from pathlib import Path

import numpy as np
import pytest
from helpers import SHARED, needs_shared_data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.workloads import real_data
from nas_runner import Data, UsageError
from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.manifest import Manifest, map_arrays
from nas_runner.data.partitions import partitions
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.base import dataset_of_arrays
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.data.sources import from_load_data
from nas_runner.data.targets import infer_target
from nas_runner.options.settings.budget import Budget
from nas_runner.options.table import DataOptions

TS_HEADER = "# comment\n@problemName t\n@classLabel true b a\n@data\n"


def splits_of(path, notes=None):
    data = read_file(Path(path), DataOptions(), [] if notes is None else notes)
    return {name: (samples.x, samples.y) for name, samples in data.splits.items()}


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return splits_of(name)["train"]


def prepared(data):
    prepare(
        from_load_data(data) if isinstance(data, Data) else data, Path("cache"), DataOptions(validation_split=0.25), []
    )
    manifest = Manifest.read(Path("cache"))
    return manifest, {name: map_arrays(Path("cache"), layout) for name, layout in manifest.splits.items()}


def from_a_file(x, y, kind="arrays"):
    return dataset_of_arrays(kind, {"train": Samples(x, y)})


@given(st.lists(st.integers(0, 4), min_size=6, max_size=200), st.floats(0.05, 0.6), st.integers(0, 99))
def test_holding_out_partitions_the_rows_and_leaves_every_class_in_training(labels, share, seed):
    labels = np.array(labels)
    kept, held = partitions(np.arange(len(labels)), labels, None, DataOptions(seed=seed, validation_split=share))[0]
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert set(labels[kept]) == set(labels)
    assert len(held) > 0
    for label in set(labels):
        assert abs((labels[held] == label).sum() - share * (labels == label).sum()) <= 2.5


def test_the_split_follows_the_seed():
    rows, labels = np.arange(100), np.arange(100) % 2
    first, again, other = (partitions(rows, labels, None, DataOptions(seed=seed))[0][1].tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert labels[first].sum() == 10


@given(st.integers(2, 6), st.integers(30, 90), st.booleans())
def test_folds_validate_on_each_row_once_and_never_split_a_group(folds, count, grouped):
    rows, groups = np.arange(count), np.arange(count) % 7
    found = partitions(rows, rows % 3, groups, DataOptions(folds=folds, group="g" if grouped else None))
    assert len(found) == folds
    assert sorted(row for part in found for row in part.validation) == list(rows)
    assert all(sorted([*part.train, *part.validation]) == list(rows) for part in found)
    assert not grouped or all(set(groups[part.train]).isdisjoint(groups[part.validation]) for part in found)


@given(st.integers(1, 9), st.integers(0, 5), st.sampled_from([None, 3]))
def test_no_row_is_in_windows_on_both_sides_of_a_split_in_time(window, horizon, folds):
    ends = np.arange(window - 1, 200 - horizon)
    for part in partitions(ends, None, None, DataOptions(folds=folds, window=window, horizon=horizon)):
        assert part.train.max() + horizon == part.validation.min() - window


def test_scaling_is_fitted_on_the_training_rows_alone():
    x = np.random.default_rng(0).lognormal(5, 2, (40, 2))
    manifest, splits = prepared(from_a_file(x, x[:, 0] * 7.5))
    np.testing.assert_allclose(
        [splits["train"].x.mean(axis=0), splits["train"].x.std(axis=0)], [[0, 0], [1, 1]], atol=1e-5
    )
    np.testing.assert_allclose([splits["train"].y.mean(), splits["train"].y.std()], [0, 1], atol=1e-5)
    assert np.abs(splits["validation"].x.mean(axis=0)).min() > 0.01
    assert manifest.partitions == 4


def test_default_epochs_follow_the_data_and_the_time():
    def epochs(rows, seconds=None):
        return Budget(seconds).epochs(Manifest((28, 28), None, rows={"train": rows}))

    assert epochs(50) >= 200 > epochs(2000) > epochs(50_000) > epochs(50_000, 60) >= 3


@pytest.mark.parametrize(
    ("y", "task", "outputs", "loss"),
    [
        ([0, 1, 1, 0], "binary", 1, "binary_crossentropy"),
        ([-1.0, 1.0, 1.0, -1.0], "binary", 1, "binary_crossentropy"),
        (["a", "b", "c", "a"], "multiclass", 3, "sparse_categorical_crossentropy"),
        (list(range(100)) * 3, "multiclass", 100, "sparse_categorical_crossentropy"),
        (np.eye(3)[[0, 1, 2, 0]], "multiclass", 3, "categorical_crossentropy"),
        ([[1, 1], [0, 1], [0, 0]], "binary", 2, "binary_crossentropy"),
        ([0.5, 1.5, 2.0], "regression", 1, "mse"),
        ([13495, 16500, 13950, 17450], "regression", 1, "mse"),
        ([[0.1, 2], [3, 4]], "regression", 2, "mse"),
    ],
)
def test_the_task_is_read_from_y(y, task, outputs, loss):
    target = infer_target(np.array(y), None, renumber=False)
    assert (target.task, target.outputs, target.loss) == (task, outputs, loss)


@pytest.mark.parametrize(("renumber", "stored"), [(True, {0, 1, 2}), (False, {1, 2, 3})])
def test_a_files_labels_are_numbered_from_zero_but_a_spaces_own_are_kept(renumber, stored):
    x, y = np.zeros((12, 2)), np.arange(12) % 3 + 1
    _, splits = prepared(from_a_file(x, y) if renumber else Data((x, y)))
    assert set(splits["train"].y) == stored


def test_rows_stay_together_through_the_split_and_the_cache():
    rows = np.arange(40)
    x = {"a": rows[:, None] * np.ones((1, 3)), "../b": -rows}
    manifest, splits = prepared(Data((x, [rows % 2, rows + 0.5], rows * 2.0)))
    assert manifest.input_shape == {"a": (3,), "../b": (1,)}
    assert manifest.spec(Path(), 30, 1).task == ["binary", "regression"]
    assert manifest.rows == {"train": 30, "validation": 10}
    for split in splits.values():
        row = split.x["a"][:, 0]
        assert split.x["a"].dtype == np.float32
        np.testing.assert_array_equal([-split.x["../b"], split.y[1] - 0.5, split.weights / 2], [row] * 3)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (Data((np.zeros((5, 2)), np.zeros(4))), "x has 5, y has 4"),
        (Data(([np.zeros((5, 2)), np.zeros((3, 2))], np.zeros(5))), r"x\[1\] has 3"),
        (Data(None), "must be .x, y."),
        (Data(([[1, 2], [3]], [0, 1])), "Pad samples"),
        (Data((np.zeros((4, 2)), [1, 1, 1, 1])), "nothing to learn"),
        (Data((np.zeros((4, 2)), [0, 1, 0, 1]), (np.zeros((2, 3)), [0, 1])), "shaped"),
        (Data((np.zeros((4, 2)), list("abab")), (np.zeros((2, 2)), list("ac"))), "'c'"),
        (Data((np.zeros((4, 2)), [0, 1, 0, 1]), sources=["gone.csv"]), "gone.csv"),
    ],
)
def test_bad_data_is_refused_and_leaves_no_cache(data, words):
    with pytest.raises(UsageError, match=words):
        prepared(data)
    assert not list(Path().iterdir())


def test_npz_names_as_people_write_them():
    np.savez("d.npz", X_train=[[1.0]], y_train=[0], val_x=[[2.0]], val_y=[1], x_test=[[3.0]], Y_test=[0], names=["n"])
    notes = []
    splits = splits_of("d.npz", notes)
    assert [splits[name][0].item() for name in ("train", "validation", "test")] == [1, 2, 3]
    assert "'names'" in notes[0]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": [1], "b": [2]}, "holds a, b"),
        ({"x": [1], "y": [1], "x_val": [1]}, "needs pairs"),
        ({"x": np.array([{}], dtype=object), "y": [1]}, "unsafe"),
        ({"x": [np.nan], "y": [1]}, "NaN"),
    ],
)
def test_a_bad_npz_is_refused(arrays, words):
    np.savez("d.npz", **arrays)
    with pytest.raises(UsageError, match=words):
        splits_of("d.npz")


def test_ts_with_channels_unequal_lengths_and_missing_values():
    x, y = read("d.ts", TS_HEADER + "1,?,3:4,5,6:a\n7,8:9,10:b\n")
    np.testing.assert_array_equal(x, [[[1, 4], [2, 5], [3, 6]], [[7, 9], [8, 10], [np.nan] * 2]])
    assert y.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [
        "1\t0.5\t-2\n2\t3\t4\n1\t5\t7\n",
        "1.0e+00  0.5 -2\r\n2.0e+00 3 4\r\n\r\n1 5 7",
        "\ufeff1;0,5;-2\n2;3;4\n1;5;7\n;;\n",
        '"1","0.5","-2"\n"2","3","4"\n"1","5","7"\n',
        "1\t0.5\t-2\t\n2\t3\t4\t\n1\t5\t7\t\n".encode("utf-16"),
    ],
)
def test_ucr_text_however_it_was_saved(content):
    x, y = read("d_TRAIN.tsv", content)
    assert x[:, :, 0].tolist() == [[0.5, -2], [3, 4], [5, 7]]
    assert y.tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("d.ts", "1,2:a\n", "header"),
        ("d.ts", TS_HEADER + "1,2:a\n1,2", "line 6.*cut short"),
        ("d.ts", TS_HEADER + "1,x:a\n", "line 5: 'x'"),
        ("d.ts", TS_HEADER, "no series"),
        ("d_TRAIN.tsv", "1\t2\t3\n2\t4\n", "line 2 has 1 values"),
        ("d_TRAIN.tsv", "0\t2\t3\n1\t4\t5\n2\t1\t1\n", "row number"),
        ("d.npz", "text", "not an .npz"),
        ("d.docx", "text", "known kind"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, words):
    with pytest.raises(UsageError, match=words):
        read(name, content)


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("ACSF1/ACSF1_TRAIN.ts", (100, 1460, 1), 10),
        ("ECG200/ECG200_TRAIN.tsv", (100, 96, 1), 2),
        ("ItalyPowerDemand/ItalyPowerDemand_TEST.ts", (1029, 24, 1), 2),
        ("JapaneseVowels/JapaneseVowels_TEST.ts", (370, 29, 12), 9),
    ],
)
def test_real_series(name, shape, classes):
    x, y = splits_of(SHARED / "timeseries" / name)["train"]
    assert (x.shape, len(set(y))) == (shape, classes)


@needs_shared_data
def test_both_formats_of_one_real_set_agree():
    ts, tsv = (splits_of(SHARED / f"timeseries/GunPoint/GunPoint_TRAIN.{end}")["train"] for end in ("ts", "tsv"))
    np.testing.assert_allclose(ts[0], tsv[0], atol=1e-6)
    np.testing.assert_array_equal(ts[1], tsv[1])


def write_idx(name, array, pack=bytes):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    Path(name).write_bytes(pack(header + array.astype(np.uint8).tobytes()))


@pytest.mark.parametrize("given", [".", "train-images-idx3-ubyte.gz", "train-labels.idx1-ubyte"])
def test_idx_files_find_their_partner(given):
    images = np.arange(24).reshape(2, 3, 4)
    write_idx("train-images-idx3-ubyte.gz", images, gzip.compress)
    write_idx("train-labels.idx1-ubyte", np.array([7, 1]))
    write_idx("t10k-labels-idx1-ubyte", np.array([0]))
    x, y = splits_of(Path(given))["train"]
    np.testing.assert_array_equal(x, images)
    assert y.tolist() == [7, 1]


@pytest.mark.parametrize(
    ("pack", "words"),
    [
        (lambda b: b[:-1], "cut short"),
        (lambda b: gzip.compress(b)[:-12], "cut short"),
        (lambda b: b"<html>" + b, "not an IDX"),
    ],
)
def test_a_damaged_idx_file_is_refused(pack, words):
    write_idx("a-images-idx3-ubyte", np.ones((2, 3, 4)), pack)
    write_idx("a-labels-idx1-ubyte", np.array([7, 1]))
    with pytest.raises(UsageError, match=words):
        splits_of(Path("a-images-idx3-ubyte"))["train"]


def test_a_padded_title_is_no_series_and_a_bad_first_cell_is_named():
    Path("a_TRAIN.tsv").write_text("My data\t\t\t\n1\t0.5\t0.25\t4\n2\t3\t1\t2\n")
    assert splits_of(Path("a_TRAIN.tsv"))["train"][1].tolist() == [1, 2]
    Path("a_TRAIN.tsv").write_text("1\t#DIV/0!\t0.25\t4\n2\t3\t1\t2\n")
    with pytest.raises(UsageError, match="'#DIV/0!' is not a number"):
        splits_of(Path("a_TRAIN.tsv"))["train"]


def test_series_to_predict_are_brought_to_the_models_length_with_or_without_labels():
    layout = Layout("series", (3, 1))
    Path("bare.txt").write_text("1 2 3\n")
    Path("labelled.tsv").write_text("7\t1\t2\t3\n")
    Path("long.ts").write_text("@classLabel false\n@data\n1,2,3,4\n")
    for name in ("bare.txt", "labelled.tsv", "long.ts"):
        assert read_like(Path(name), layout, [], labelled=False).x.tolist() == [[[1], [2], [3]]]


def test_a_folder_of_images_a_class():
    for name, image in {
        "cat/a.PNG": Image.new("RGB", (200, 100), "red"),
        "cat/b.png": Image.new("RGBA", (200, 100)),
        "dog/c.bmp": Image.new("L", (10, 10), 9),
    }.items():
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        image.save(Path("pets", name))
    Path("pets/cat/._a.png").write_text("as macOS leaves them")
    x, y = splits_of("pets")["train"]
    assert (x.shape, y.tolist()) == ((3, 32, 64, 3), ["cat", "cat", "dog"])
    assert x[:, 0, 0].tolist() == [[255, 0, 0], [255, 255, 255], [9, 9, 9]]


@needs_shared_data
def test_the_benchmarks_read_their_series(monkeypatch):
    monkeypatch.setenv("SERIES", str(SHARED / "timeseries"))
    (x, y), _ = real_data.series("JapaneseVowels")
    assert (x.shape, np.isfinite(x).all(), y.max()) == ((216, 26, 12), True, 8)
