"""What `export` needs to know of a format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Model = Any  # a `keras.Model`, which this package may not import


@dataclass(frozen=True)
class ExportFormat:
    suffix: str
    save: Callable[[Model, Path], None]  # a top-level function, since it runs in a worker
    add_card: Callable[[Path, str], None]  # puts the model's description, as JSON, in or beside the saved file
