"""What the commands' functions share."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from nas_runner.errors import UsageError
from nas_runner.spaces.file import split_entry
from nas_runner.store.study import StoredStudy
from nas_runner.store.summary import summarise

PathLike = str | os.PathLike[str]
T = TypeVar("T")
Several: TypeAlias = T | Sequence[T]


def study_name_for(space: PathLike, study: str | None) -> str:
    if not isinstance(space, str | os.PathLike):
        raise UsageError(
            "The space must be a file's path or a bundled space's name, since trials run in other processes."
        )
    return Path(split_entry(str(space))[0]).stem if study is None else study


def settings_among(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in ("study", "storage", "quiet")}


def shown(stored: StoredStudy, health: dict[str, Any]) -> dict[str, Any]:
    return summarise(stored) | {"health": health}


@contextmanager
def quiet_optuna() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*(is experimental|is already reported)")
            yield
    finally:
        logger.setLevel(level)
