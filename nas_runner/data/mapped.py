"""Map `.npy` files, so that processes share one copy and a file may be larger than memory."""

import mmap
import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import psutil

from nas_runner.data.nested import Array

# A larger file of the user's is mapped where it lies, and a smaller one is copied into the study.
LEAST_BYTES_IN_PLACE = 256 * 10**6
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def map_npy(path: Path) -> Array:
    """Map a file copy-on-write, since TensorFlow refuses a read-only map.

    NumPy's own such map reserves memory for every page, so the kernel refuses one larger than memory.
    """
    layout = np.load(path, mmap_mode="r", allow_pickle=False)
    with path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _NO_RESERVE, mmap.PROT_READ | mmap.PROT_WRITE)
    if len(pages) > psutil.virtual_memory().total / 2:
        pages.madvise(mmap.MADV_RANDOM)  # reading ahead of a shuffled row would only evict others
    return np.ndarray(layout.shape, layout.dtype, pages, layout.offset)


def large_file_behind(array: Array) -> Path | None:
    """Find the `.npy` file of which this array is an unchanged map, if trials can use it as it lies."""
    mapped: object = array
    while isinstance(mapped, np.ndarray) and not isinstance(mapped, np.memmap):
        mapped = mapped.base
    if not isinstance(mapped, np.memmap) or array.nbytes < LEAST_BYTES_IN_PLACE or mapped.mode == "c":
        return None
    path = Path(mapped.filename or "")
    if path.suffix != ".npy" or not path.is_file():
        return None
    whole = np.load(path, mmap_mode="r", allow_pickle=False)
    same = (whole.shape, whole.dtype, whole.strides) == (array.shape, array.dtype, array.strides)
    usable = array.flags.c_contiguous and array.dtype.isnative and array.dtype.kind in "iuf" and whole.offset % 64 == 0
    return path if same and usable else None


def write_npy_header(file: BinaryIO, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Begin a `.npy` file whose rows are then written a few at a time."""
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
