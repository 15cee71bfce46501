"""The known formats of data files, and the choice among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.problems import problem_of
from nas_runner.data.readers import idx, images, npy, npz, ts, ucr
from nas_runner.data.readers.base import Reader, extent_of
from nas_runner.data.readers.image_tables import images_of, with_images
from nas_runner.data.readers.tables import delimited, parquet, workbook
from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.options.option import flag
from nas_runner.options.table import DataOptions

if TYPE_CHECKING:
    import pandas as pd

# The first that recognises a file reads it.
READERS: list[Reader] = [
    idx.Idx(),
    images.Images(),
    npz.Npz(),
    npy.Npy(),
    ts.Ts(),
    parquet.Parquet(),
    workbook.Workbook(),
    ucr.Ucr(),
    delimited.Delimited(),
]
_ABOUT_TABLES = ("target", "drop", "na_value", "type", "weight", "group", "window", "horizon", "forecast")


def check_readable(path: Path, option: str = "--data") -> None:
    if not path.exists():
        raise UsageError(f"{option} {path} does not exist. Check the path.")
    if not any(reader.knows_name(path) for reader in READERS):
        known = ", ".join(reader.name for reader in reversed(READERS))
        raise UsageError(
            f"{option} {path} is not a file of a known kind ({known}). "
            "Convert it, or read it in the space's load_data()."
        )


def read_file(path: Path, options: DataOptions, notes: list[str]) -> Dataset:
    """Read a study's training data, and any other splits that the file has."""
    with _os_errors(path):
        dataset = _reader_for(path, None).read(path, options, notes)
    for name in _ABOUT_TABLES:
        if dataset.layout and dataset.layout.kind != "table" and getattr(options, name) not in (None, ()):
            kind = dataset.layout.kind
            raise UsageError(f"{flag(name)} is for tables, but {path.name} is read as {kind}. Leave it out.")
    if dataset.layout and any(column.kind == "image" for column in dataset.layout.columns):
        dataset = with_images(dataset, path, options, notes)
    if options.image_size and not (dataset.layout and dataset.layout.is_decoded):
        raise UsageError(f"--image-size is for image files, which {path.name} neither holds nor names. Leave it out.")
    return dataset


def kinds_of_data(path: Path, options: DataOptions) -> list[str]:
    """Say which families suit a file, in the words of the trait `family_for`. Only arrays are read whole."""
    if options.forecasts_by_series:
        return ["many-series"]
    if options.is_log:
        return ["forecast" if options.forecast else "windows"]
    with _os_errors(path):
        reader = _reader_for(path, None)
        inputs = reader.first_inputs(path, options)[0] if isinstance(reader, TableReader) else set()
    if reader.holds == "images" or "image" in inputs:
        return ["images", "pictures"]
    if "text" in inputs:
        return ["text"] if len(inputs) == 1 else ["text", "table"]
    if reader.holds:
        return [reader.holds]
    dataset = read_file(path, options, [])
    shape, train = dataset.layout.shape if dataset.layout else (), dataset.splits["train"]
    if len(shape) < 2 or (len(shape) == 2 and shape[0] != shape[1]):
        return ["table" if len(shape) < 2 else "series"]
    are_pictures = isinstance(train, Split) and np.asarray(train.x).dtype == np.uint8 and shape[2:] in ((), (1,), (3,))
    return ["images", "pictures"] if are_pictures else ["images"]


def first_texts(path: Path, options: DataOptions) -> list[str]:
    with _os_errors(path):
        reader = _reader_for(path, None)
        return reader.first_inputs(path, options)[1] if isinstance(reader, TableReader) else []


def read_cells(
    path: Path, layout: Layout, names: list[str], reader: Reader | None = None
) -> dict[str, "pd.Series[Any]"]:
    """Read some columns of a table as they are given, with a value for each row that `predict` answers."""
    if not names:
        return {}
    with _os_errors(path):
        reader = reader or _reader_for(path, layout.table or layout)
        if not isinstance(reader, TableReader):
            raise UsageError(f"--keep copies a table's column, but {path} is not a table. Leave it out.")
        return reader.cells(path, layout.table or layout, names)


def read_like(
    path: Path,
    layout: Layout,
    notes: list[str],
    *,
    labelled: bool,
    to_train: bool = False,
    reader: Reader | None = None,
) -> Samples:
    """Read validation data, test data, rows to predict or later rows to train on, as the training file was read."""
    with _os_errors(path):
        reader = reader or _reader_for(path, layout.table or layout)
        is_table = isinstance(reader, TableReader)
        if layout.table and is_table:
            return images_of(reader.read_like(path, layout.table, notes, labelled=labelled), layout, path, notes)
        if layout.kind == "table" and not is_table:
            raise UsageError(
                f"The model was trained on a table, but {path} is not one. Give a CSV, .xlsx or Parquet file."
            )
        if layout.kind != "table" and is_table:
            raise UsageError(f"The model was trained on {layout.kind}, but {path} is a table. Give {layout.kind}.")
        if to_train:
            samples = reader.read_more(path, layout, notes)
        else:
            samples = reader.read_like(path, layout, notes, labelled=labelled)
            samples = problem_of(layout).to_score(samples) if labelled else samples
    return samples if is_table or layout.kind == "unknown" else _shaped(samples, layout, path, notes)


def _reader_for(path: Path, like: Layout | None) -> Reader:
    reader = next((reader for reader in READERS if path.exists() and reader.recognises(path, like)), None)
    if reader is None:
        check_readable(path)
        raise UsageError(f"{path} does not hold what its name says. Check that its name fits its content.")
    return reader


def _shaped(samples: Samples, layout: Layout, path: Path, notes: list[str]) -> Samples:
    x, shape = np.asarray(samples.x), layout.shape
    if x.shape == shape and samples.y is None:
        x = x[None]  # one sample
    if layout.kind == "series" and x.ndim == 3 and x.shape[2] == shape[1] and x.shape[1] != shape[0]:
        extra = x.shape[1] - shape[0]
        notes.append(
            f"Series of up to {x.shape[1]} steps are {'cut' if extra > 0 else 'padded'} to the model's {shape[0]}."
        )
        x = np.pad(x[:, : shape[0]].astype(np.float32), [(0, 0), (0, max(0, -extra)), (0, 0)], constant_values=np.nan)
    if [size for size in x.shape[1:] if size != 1] != [size for size in shape if size != 1]:
        raise UsageError(
            f"The samples of {path} are shaped {x.shape[1:]}, but the model's are {shape}. Make them alike."
        )
    extent, found = layout.extent, extent_of(x)
    if (
        extent
        and found
        and (extent.far_outside(np.array([found.low, found.high])).any() or found.size < extent.size / 100)
    ):
        notes.append(
            f"Warning: the values of {path.name} run from {found}, but training's from {extent}. "
            "Predictions cannot be trusted unless both are scaled alike."
        )
    return replace(samples, x=x.reshape(len(x), *shape))


@contextmanager
def _os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}.") from None
