"""Decode image files into one array of bytes, which lies on disk and so may be larger than memory."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.progress import with_progress
from nas_runner.utils.words import counted, first_few

_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"]
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_FILES_LOOKED_AT = _FILES_AT_ONCE = 200
_THREADS = 4  # Pillow lets others run while it decodes, and each holds one photograph

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def decoding_into(folder: Path) -> Iterator[None]:
    """Use this folder's disk, since that of temporary files may be memory."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def shape_for(files: Sequence[Path], options: DataOptions) -> tuple[int, int, int]:
    """Choose the height, width and channels at which all these files are read."""
    sizes, has_colour = [], False
    for file in files[:: 1 + len(files) // _FILES_LOOKED_AT]:
        try:
            with Image.open(file, formats=_FORMATS) as image:
                is_on_its_side = image.getexif().get(0x0112, 1) > 4
                sizes.append(image.size[::-1] if is_on_its_side else image.size)
                has_colour |= Image.getmodebase(image.mode) != "L"
        except _UNREADABLE:
            continue  # `decode` names it
    usual = np.median(sizes or [(1, 1)], axis=0)
    side = options.image_size or min(usual.max(), options.affordable_side(len(files)))
    width, height = usual * (side / usual.max())
    return max(1, round(height)), max(1, round(width)), 3 if has_colour else 1


def decode(
    files: Sequence[Path], shape: tuple[int, ...], source: str, notes: list[str], *, is_hasty: bool
) -> tuple[Array, Array]:
    """Give the pixels of the files that can be read, and their places. `is_hasty` lets a large JPEG skip detail."""
    places, broken = [], []
    with tempfile.TemporaryFile(dir=_folder.get()) as store, ThreadPoolExecutor(_THREADS) as pool:
        read = partial(_pixels_or_reason, shape=shape, is_hasty=is_hasty)
        starts = range(0, len(files), _FILES_AT_ONCE)
        results = (each for start in starts for each in pool.map(read, files[start : start + _FILES_AT_ONCE]))
        for place, result in enumerate(with_progress(results, f"Reading {source}", "images", len(files))):
            if isinstance(result, str):
                broken.append(f"{files[place]} ({result})")
            else:
                places.append(place)
                store.write(result)
        if not places:
            raise UsageError(f"{source} has no image that can be read: {first_few(broken, 3)}. Replace the files.")
        store.flush()
        pixels = np.memmap(store, np.uint8, "r", shape=(len(places), *shape))
    if broken:
        notes.append(
            f"Warning: {counted(len(broken), 'image')} cannot be read, and will be skipped: {first_few(broken)}."
        )
    return pixels, np.array(places)


def _pixels_or_reason(file: Path, shape: tuple[int, ...], *, is_hasty: bool) -> bytes | str:
    try:
        with Image.open(file, formats=_FORMATS) as stored:
            if is_hasty:
                stored.draft(None, (2 * max(shape[:2]),) * 2)
            image = ImageOps.exif_transpose(stored)
    except _UNREADABLE as error:
        return getattr(error, "strerror", None) or "it is damaged, too large or no image"
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if math.prod(shape[2:]) == 3 else "L").resize((shape[1], shape[0])).tobytes()
