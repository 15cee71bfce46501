"""Read images: a folder for each class, or loose files to predict."""

import re
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.extent import Extent
from nas_runner.data.pixels import decode, shape_for, whites_of
from nas_runner.data.readers.base import Reader
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.files import files_in
from nas_runner.utils.words import first_few

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".jpe", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_OTHER_IMAGES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".pgm", ".ppm", ".dcm", ".dng", ".cr2", ".nef", ".svg")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Images(Reader):
    name = "a folder of images"
    holds = "images"

    def knows_name(self, path: Path) -> bool:
        return path.is_dir()

    def recognises(self, path: Path, like: Layout | None) -> bool:
        return path.is_dir() or (like is not None and path.suffix.lower() in SUFFIXES)

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        folders = _split_folders(path, notes) or {"train": path}
        files = {name: _found(folder) for name, folder in folders.items()}
        layout = layout_for(files["train"], options, folders["train"], notes)
        splits = {name: _samples(folders[name], own, layout, notes, labelled=True) for name, own in files.items()}
        dataset = Dataset(layout, "classification")
        for name in sorted(splits, key=lambda name: name != "train"):
            dataset.add(name, splits[name])
        return dataset

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        return _samples(path, _found(path), layout, notes, labelled=labelled)

    def read_more(self, path: Path, layout: Layout, notes: list[str]) -> Samples:
        return self.read_like((_split_folders(path, notes) or {"train": path})["train"], layout, notes, labelled=True)


def layout_for(files: list[Path], options: DataOptions, source: Path, notes: list[str]) -> Layout:
    height, width, channels = shape = shape_for(files, options)
    whites = whites_of(files) if options.data_format > 2 else (None, None)
    colour, cure = "colour" if channels == 3 else "grey", "" if options.image_size else " --image-size changes that."
    notes.append(f"{source.name}: {len(files):,} images, read in {colour} at {width} by {height} pixels.{cure}")
    return Layout("images", shape, extent=Extent(0, 255), is_decoded=options.data_format > 1, whites=whites)


def image_files(path: Path) -> list[Path]:
    return [file for file in _shown_files(path) if file.suffix.lower() in SUFFIXES]


def _shown_files(path: Path) -> list[Path]:
    return [
        file
        for file in files_in(path)
        if not any(part.startswith((".", "__")) for part in file.relative_to(path).parts)
    ]


def _found(path: Path) -> list[Path]:
    if files := image_files(path):
        return files
    raise UsageError(f"{path} holds no images ({', '.join(SUFFIXES)}) and no IDX files. Give a data file instead.")


def _samples(path: Path, files: list[Path], layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
    labels = np.array([file.relative_to(path).parts[0] if file.parent != path != file else "" for file in files])
    if labelled and not labels.all():
        raise UsageError(f"{files[int(np.argmin(labels != ''))]} is not inside a class's folder, such as {path}/cat/.")
    if labelled:
        _check_classes(path, files, notes)
    if others := [file.name for file in _shown_files(path) if file.suffix.lower() in _OTHER_IMAGES]:
        notes.append(
            f"Warning: {path.name} has images of a kind that is not read: {first_few(others, 3)}. Convert them."
        )
    x, kept = decode(files, layout, path.name, notes)
    return Samples(x, labels[kept] if labelled else None, order=kept, files=dict(enumerate(files)))


def _split_of(folder: str) -> str | None:
    """Name the split that a folder such as val or seg_train holds."""
    return next((_SPLITS[word] for word in re.findall("[a-z]+", folder.lower()) if word in _SPLITS), None)


def _split_folders(path: Path, notes: list[str]) -> dict[str, Path]:
    """Find the folders train, val and test. In a folder of classes there are none, though a class may be 'train'."""
    places = [file.relative_to(path).parts for file in image_files(path)]
    with_classes = {parts[0] for parts in places if len(parts) > 2}
    names = sorted({parts[0] for parts in places})
    splits = [_split_of(name) for name in names]
    folders = {split: path / name for split, name in zip(splits, names, strict=True) if split and name in with_classes}
    if "train" not in folders or not (all(splits) or len(folders) > 1):
        return {}
    if twice := next((split for split in folders if splits.count(split) > 1), None):
        raise UsageError(f"{path} has several folders of {twice} images. Pass one to --data, or merge them.")
    notes.append(f"The folders {', '.join(folder.name for folder in folders.values())} are taken as the splits.")
    if unused := [name for name in names if path / name not in folders.values()]:
        notes.append(f"Warning: {first_few(unused, 5)} will not be used. A split needs a folder for each class.")
    return folders


def _check_classes(path: Path, files: list[Path], notes: list[str]) -> None:
    inner: dict[str, set[str]] = {}
    for file in files:
        label, *folders, _ = file.relative_to(path).parts
        inner.setdefault(label, set()).update(folders[:1])
    if len(inner) > 1 and len({*map(_split_of, inner)} - {None}) > 1:
        raise UsageError(
            f"{path} holds splits ({first_few(list(inner), 5)}), not classes. "
            "Give a folder with a folder for each class."
        )
    first = next(iter(inner.values()))
    if len(inner) > 1 and len(first) > 1 and all(folders == first for folders in inner.values()):
        notes.append(
            f"Warning: the classes are taken to be {first_few(list(inner), 5)}, though each has the folders "
            f"{first_few(sorted(first), 5)}. If those are the classes, give the folder that holds them."
        )
