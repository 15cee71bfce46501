"""Read images: a folder for each class, or loose files to predict."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.base import Reader, dataset_of_arrays
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.progress import with_progress
from nas_runner.utils.words import first_few

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
LONGEST_SIDE = 64
MOST_VALUES = 2 * 10**9
_FILES_LOOKED_AT = 200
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
        train = _samples(folders.pop("train"), None, notes, labelled=True)
        shape = np.asarray(train.x).shape[1:]
        others = {name: _samples(folder, shape, notes, labelled=True) for name, folder in folders.items()}
        return dataset_of_arrays("images", {"train": train, **others}, "classification")

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        return _samples(path, layout.shape, notes, labelled=labelled)


def image_files(path: Path) -> list[Path]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    shown = (file for file in found if not any(part.startswith((".", "__")) for part in file.relative_to(path).parts))
    return [file for file in shown if file.suffix.lower() in SUFFIXES and file.is_file()]


def _samples(path: Path, shape: tuple[int, ...] | None, notes: list[str], *, labelled: bool) -> Samples:
    files = image_files(path)
    if not files:
        raise UsageError(f"{path} holds no images ({', '.join(SUFFIXES)}) and no IDX files. Give a data file instead.")
    labels = np.array([file.relative_to(path).parts[0] if file.parent != path != file else "" for file in files])
    if labelled and not labels.all():
        raise UsageError(f"{files[int(np.argmin(labels != ''))]} is not inside a class's folder, such as {path}/cat/.")
    if labelled:
        _check_classes(path, files, notes)
    if shape is None:
        shape = _common_shape(files)
        colour = "colour" if shape[2] == 3 else "grey"
        notes.append(f"{path.name}: {len(files):,} images, read in {colour} at {shape[1]} by {shape[0]} pixels.")
    if len(files) * np.prod(shape) > MOST_VALUES:
        raise UsageError(f"{path} has too many images to hold in memory. Read them through a pipeline in load_data().")
    x = np.empty((len(files), *shape), np.uint8)
    for index, file in enumerate(with_progress(files, f"Reading {path.name}", "images")):
        x[index] = _pixels(file, shape).reshape(shape)
    return Samples(x, labels if labelled else None)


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
        notes.append(f"Warning: not used, since it is no split with a folder for each class: {first_few(unused, 5)}.")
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


def _opened(file: Path) -> Image.Image:
    try:
        with Image.open(file, formats=["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"]) as image:
            return ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{file} is not a readable image ({error}). Replace or remove it.") from None


def _common_shape(files: list[Path]) -> tuple[int, int, int]:
    sizes, colour = [], False
    for image in map(_opened, files[:: 1 + len(files) // _FILES_LOOKED_AT]):
        sizes.append(image.size)
        colour |= Image.getmodebase(image.mode) != "L"
    width, height = np.median(sizes, axis=0) * min(1, LONGEST_SIDE / np.median(sizes, axis=0).max())
    return max(1, round(height)), max(1, round(width)), 3 if colour else 1


def _pixels(file: Path, shape: tuple[int, ...]) -> Array:
    image = _opened(file)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB" if shape[2:] == (3,) else "L").resize((shape[1], shape[0])))
