"""Decode image files into one array of bytes, which lies on disk and so may be larger than memory."""

import math
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from nas_runner.data.dataset import Layout
from nas_runner.data.nested import Array
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.progress import with_progress
from nas_runner.utils.words import counted, first_few

_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"]
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_FILES_LOOKED_AT = _FILES_AT_ONCE = 200
_THREADS = 4  # Pillow lets others run while it decodes, and each holds one photograph

_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_MANY_PIXELS, _STRIP_PIXELS = 50 * 10**6, 4 * 10**6
_one_large_image = threading.Lock()
_folder: ContextVar[Path | None] = ContextVar("folder", default=None)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")  # such images are shrunk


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


def whites_of(files: Sequence[Path]) -> tuple[float | None, float | None]:
    """Find the value that stands for white in images of more than 8 bits: in those of integers, and of floats."""
    most: dict[str, float] = {}
    for file in files[:: 1 + len(files) // _FILES_LOOKED_AT]:
        with suppress(*_UNREADABLE), Image.open(file, formats=_FORMATS) as image:
            if image.mode[0] in "IF":
                most[image.mode[0]] = max(most.get(image.mode[0], 0), float(np.nanmax(np.asarray(image))))
    whites = {mode: next((own for own in _WHITES if value <= own), value) for mode, value in most.items()}
    return whites.get("I") and max(255, whites["I"]), whites.get("F")


def decode(files: Sequence[Path], layout: Layout, source: str, notes: list[str]) -> tuple[Array, Array]:
    """Give the pixels of the files that can be read, and their places."""
    places, broken, shape = [], [], layout.shape
    with tempfile.TemporaryFile(dir=_folder.get()) as store, ThreadPoolExecutor(_THREADS) as pool:
        read = partial(_pixels_or_reason, layout=layout)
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


def _pixels_or_reason(file: Path, layout: Layout) -> bytes | str:
    height, width = layout.shape[:2]
    try:
        with Image.open(file, formats=_FORMATS) as stored:
            if layout.is_decoded:  # a large JPEG may skip detail
                stored.draft(None, (2 * max(height, width),) * 2)
            if math.prod(stored.size) > _MANY_PIXELS:
                image = _shrunk(stored, layout)
            else:
                image = _in_bytes(ImageOps.exif_transpose(stored), layout)
    except UsageError as error:
        return str(error)
    except _UNREADABLE as error:
        return getattr(error, "strerror", None) or "it is damaged, too large or no image"
    return image.resize((width, height)).tobytes()


def _in_bytes(image: Image.Image, layout: Layout) -> Image.Image:
    if image.mode[0] in "IF":  # which Pillow would clip, not scale
        values, white = np.nan_to_num(np.asarray(image)), layout.whites[image.mode == "F"]
        if white and values.min() < 0:
            raise UsageError("it has values below 0")
        if white or image.mode != "F":
            scaled = values * (255 / white) + 0.5 if white and white != 65535 else values // 256
            image = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if math.prod(layout.shape[2:]) == 3 else "L")


def _shrunk(image: Image.Image, layout: Layout) -> Image.Image:
    """Shrink a huge image strip by strip, so that only one whole copy of one such image is in memory."""
    factor = max(1, min(image.size) // (4 * max(layout.shape[:2])))
    with _one_large_image:
        ImageOps.exif_transpose(image, in_place=True)
        (width, height), rows = image.size, factor * max(1, _STRIP_PIXELS // (image.width * factor))
        boxes = ((0, top, width, min(height, top + rows)) for top in range(0, height, rows))
        strips = [np.asarray(_in_bytes(image.crop(box), layout).reduce(factor)) for box in boxes]
        image.close()
    return Image.fromarray(np.concatenate(strips))
