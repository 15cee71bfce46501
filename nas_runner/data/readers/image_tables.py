"""Read the images that a table's column names."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.pixels import decode
from nas_runner.data.readers.images import layout_for
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions

_PATHS_TRIED = 50
WHERE_LOOKED = "beside the table, in a folder there with the table's name or named images, or in the working directory"


def folder_of(paths: Array, table: Path) -> Path | None:
    """Find the folder from which most of a table's paths lead to a file."""
    known = paths[paths != ""]
    tried = known[:: 1 + len(known) // _PATHS_TRIED]
    folders = [table.parent, table.with_suffix(""), table.parent / "images", Path()]
    found = [sum(_file(folder, path).is_file() for path in tried) for folder in folders]
    return folders[int(np.argmax(found))] if any(found) else None


def with_images(dataset: Dataset, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
    """Turn a table whose input is a column of paths into the images."""
    table, train = dataset.layout, dataset.splits["train"]
    assert table is not None and isinstance(train, Split)
    weights = None if train.weights is None else np.asarray(train.weights)
    rows = Samples(train.x, np.asarray(train.y), groups=dataset.groups, weights=weights)
    layout = replace(layout_for(_files(rows, path), options, path, notes), target=table.target, table=table)
    return Dataset(layout, dataset.task, _sources(_files(rows, path)), label_type=dataset.label_type).add(
        "train", images_of(rows, layout, path, notes)
    )


def images_of(rows: Samples, layout: Layout, path: Path, notes: list[str]) -> Samples:
    """Put each row's image in the place of its path, and leave out the rows whose image cannot be read."""
    files = _files(rows, path)
    x, kept = decode(files, layout, path.name, notes)
    y, groups, order, weights = (
        None if own is None else own[kept] for own in (rows.y, rows.groups, rows.order, rows.weights)
    )
    names = None if rows.order is None else dict(zip(rows.order.tolist(), files, strict=True))
    return Samples(x, y, groups=groups, order=order, weights=weights, files=names)


def _sources(files: list[Path]) -> list[Path]:
    """Name the files whose change should be noticed, or their folder if it holds nothing else."""
    by_folder = defaultdict(set)
    for file in filter(Path.is_file, files):
        by_folder[file.parent].add(file)
    return [
        path for folder, own in by_folder.items() for path in ([folder] if own == {*folder.iterdir()} else sorted(own))
    ]


def _files(rows: Samples, path: Path) -> list[Path]:
    assert isinstance(rows.x, dict)
    ((name, paths),) = rows.x.items()
    folder = folder_of(paths, path)
    if folder is None:
        raise UsageError(
            f"The images of '{name}', such as '{paths[0]}', are not found {WHERE_LOOKED}. Give full paths."
        )
    return [_file(folder, own or "(an empty cell)") for own in paths]


def _file(folder: Path, path: str) -> Path:
    return folder / Path(path.replace("\\", "/")).expanduser()  # the table may have been written on Windows
