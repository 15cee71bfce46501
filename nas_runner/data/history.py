"""What was known of a log's targets at each of its rows, for the guesses and the scores that need no model."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from nas_runner.data.nested import Array


@dataclass(frozen=True)
class History:
    values: Array  # the last known value at each row, or that class's number. The rest is about forecasts
    scales: Array | None = None  # by row and target, the mean error of the seasonal guess so far; NaN if it has none
    series: Array | None = None  # the number of each row's series, if they have names
    names: Array | None = None  # of the series
    times: Array | None = None  # of the rows, in days since 1970

    def write(self, folder: Path, split: str) -> dict[str, str]:
        """Give the files' names, by the keys that `read` looks for."""
        files = {}
        for part, array in vars(self).items():
            if array is not None:
                key = _key(split, part)
                files[key] = f"{key}.history.npy"
                np.save(folder / files[key], array)
        return files

    @classmethod
    def read(cls, folder: Path, split: str, files: dict[str, str]) -> Self:
        keys = {part.name: _key(split, part.name) for part in fields(cls)}
        return cls(**{part: np.load(folder / files[key], mmap_mode="r") for part, key in keys.items() if key in files})


def _key(split: str, part: str) -> str:
    return split if part == "values" else f"{split}.{part}"
