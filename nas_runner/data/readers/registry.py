"""Choose the reader for a data file. Readers add notes on what they did."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import DataOptions, FileData, Layout, Samples
from nas_runner.data.readers.idx import idx_files, read_idx
from nas_runner.data.readers.npz import read_npy, read_npz, read_unlabelled
from nas_runner.data.readers.series import is_headerless, read_ts, read_ucr
from nas_runner.errors import UsageError

_KINDS = {".npz": "arrays", ".npy": "arrays", ".ts": "series"} | dict.fromkeys(
    (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".test", ".psv", "", ".xlsx", ".xlsm", ".xls", ".parquet", ".pq"),
    "table",
)
_UCR_NAME = re.compile(r".*_(train|test)", re.IGNORECASE)
_ABOUT_TABLES = ("target", "drop", "na_values", "group", "window", "horizon")


def check_readable(path: Path, flag: str = "--data") -> None:
    if not path.exists():
        raise UsageError(f"{flag} {path} does not exist. Check the path.")
    if not (path.is_dir() or idx_files(path) or path.suffix.lower() in _KINDS):
        raise UsageError(
            f"{flag} {path} is not a file of a known kind (CSV or other delimited text, .xlsx, .parquet, .npz, .npy, "
            ".ts, IDX, or a folder of images). Convert it, or read it in the space's load_data()."
        )


def read_file(path: Path, options: DataOptions, notes: list[str]) -> FileData:
    """A study's training data, and any other splits that the file has."""
    check_readable(path)
    with _os_errors(path):
        if _kind(path, options) == "table":
            return _read_training_table(path, options, notes)
        data = _read_training_arrays(path, _kind(path, options), notes)
    if given := next((name for name in _ABOUT_TABLES if getattr(options, name) not in (None, ())), None):
        flag = given.replace("_values", "-value")
        raise UsageError(f"--{flag} is for tables, but {path.name} is read as {data.layout.kind}. Leave it out.")
    return data


def read_like(path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
    """Validation data, test data or rows to predict, read as the training file was."""
    from nas_runner.data.readers import images
    from nas_runner.data.readers.tables import table_files, table_samples

    suffix = path.suffix.lower()
    with _os_errors(path):
        if layout.kind == "table":
            if path.is_dir() or _KINDS.get(suffix) != "table":
                raise UsageError(
                    f"The model was trained on a table, but {path} is none. Give a CSV, .xlsx or Parquet file."
                )
            table = table_files.read_table(path, layout.names, notes)
            return table_samples.table_samples(table, layout, notes, labelled=labelled)
        if idx_files(path, "t10k|test"):
            samples = read_idx(path, "t10k|test", notes, labelled=labelled)
        elif path.is_dir() or suffix in images.SUFFIXES:
            samples = images.read_images(path, layout.shape, notes, labelled=labelled)
        elif _KINDS.get(suffix) == "arrays":
            samples = _other_arrays(path, notes) if labelled else read_unlabelled(path)
        elif suffix == ".ts":
            samples = read_ts(path, notes, labelled=labelled)[0]
        else:
            samples = read_ucr(path, notes, unlabelled_length=None if labelled else layout.shape[0])
    return _shaped(samples, layout, path, notes)


def read_sample_data(notes: list[str]) -> FileData:
    from sklearn.datasets import load_digits  # slow to import, and rarely needed

    notes.append("No --data was given, so this searches on scikit-learn's 8x8 handwritten digits.")
    digits = load_digits()
    return FileData(Layout("arrays", (8, 8)), {"train": Samples(digits.images / 16, digits.target)})


def _kind(path: Path, options: DataOptions) -> str:
    if path.is_dir() or idx_files(path):
        return "images"
    kind = _KINDS[path.suffix.lower()]
    is_ucr = kind == "table" and options.target is None and _UCR_NAME.fullmatch(path.stem) and is_headerless(path)
    return "series" if is_ucr else kind


def _read_training_table(path: Path, options: DataOptions, notes: list[str]) -> FileData:
    from nas_runner.data.readers.tables import columns, table_files, table_samples

    table = table_files.read_table(path, [name for name in (options.target, options.group) if name], notes)
    layout = columns.infer_layout(table, options, notes)
    return FileData(layout, {"train": table_samples.table_samples(table, layout, notes, labelled=True)})


def _read_training_arrays(path: Path, kind: str, notes: list[str]) -> FileData:
    from nas_runner.data.readers.images import read_images

    task: str | None = "classification"
    sources = list(filter(None, idx_files(path) or []))
    if kind == "images":
        splits = {"train": read_idx(path, "train", notes) if sources else read_images(path, None, notes, labelled=True)}
    elif kind == "arrays":
        task = None
        splits, sources = (read_npz(path, notes), []) if path.suffix.lower() == ".npz" else read_npy(path, notes)
        if "train" not in splits:
            raise UsageError(f"{path} has no training data: name its arrays x and y, or x_train and y_train.")
    elif path.suffix.lower() == ".ts":
        samples, task = read_ts(path, notes)
        splits = {"train": samples}
    else:
        splits = {"train": read_ucr(path, notes)}
    return FileData(Layout(kind, splits["train"].x.shape[1:]), splits, task, sources)


def _other_arrays(path: Path, notes: list[str]) -> Samples:
    if path.suffix.lower() == ".npy":
        return next(iter(read_npy(path, notes, alone=True)[0].values()))
    splits = read_npz(path, notes)
    return next(splits[name] for name in ("test", "validation", "train") if name in splits)


def _shaped(samples: Samples, layout: Layout, path: Path, notes: list[str]) -> Samples:
    x, shape = samples.x, layout.shape
    if x.shape == shape and samples.y is None:
        x = x[None]  # one sample
    if layout.kind == "series" and x.ndim == 3 and x.shape[2] == shape[1] and (extra := x.shape[1] - shape[0]):
        notes.append(
            f"Series of up to {x.shape[1]} steps are {'cut' if extra > 0 else 'padded'} to the model's {shape[0]}."
        )
        x = np.pad(x[:, : shape[0]].astype(np.float32), [(0, 0), (0, max(0, -extra)), (0, 0)], constant_values=np.nan)
    if [size for size in x.shape[1:] if size != 1] != [size for size in shape if size != 1]:
        raise UsageError(
            f"The samples of {path} are shaped {x.shape[1:]}, but the model's are {shape}. Make them alike."
        )
    return replace(samples, x=x.reshape(len(x), *shape))


@contextmanager
def _os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}.") from None
