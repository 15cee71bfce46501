"""What the public functions share."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from nas_runner.api.results import Export, Study

if TYPE_CHECKING:
    from nas_runner.store.database import Database

PathLike = str | os.PathLike[str]
StudyLike = str | Study  # its name, or what `search` returned
ModelLike = PathLike | Study | Export
SpaceLike = PathLike | Callable[..., object]
DataLike = Any  # a path, a DataFrame, (x, y), a dict of arrays or a tf.data.Dataset
T = TypeVar("T")
Several: TypeAlias = T | Sequence[T]

# Importing Optuna in a notebook asks for widgets, which our progress bar does not need.
warnings.filterwarnings("ignore", "IProgress not found")


def study_name_for(spaces: object, study: str | None) -> str:
    from nas_runner.tuning.spaces.file import listed_spaces, name_of_list

    return name_of_list(listed_spaces(spaces)) if study is None else study


@contextmanager
def opened(storage: str, *, write: bool = False) -> Iterator["Database"]:
    from nas_runner.store.database import Database
    from nas_runner.store.location import Location

    with Database(Location.parse(storage), write=write) as database, quiet_optuna():
        yield database


@contextmanager
def quiet_optuna() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*(is experimental|is already reported)")
            warnings.filterwarnings("ignore", "Fixed parameter .* is out of range")  # as after --fix, or an edit
            yield
    finally:
        logger.setLevel(level)
