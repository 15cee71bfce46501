"""Find a study's space and data files: as they are given, or wherever they are now."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_runner.data.readers.registry import check_readable
from nas_runner.errors import UsageError
from nas_runner.settings.checks import flag
from nas_runner.settings.origin import Origin
from nas_runner.settings.settings import FILES, Settings
from nas_runner.spaces.file import SpaceFile, bundled_spaces, split_entry
from nas_runner.store.study import StoredStudy

_NOT_FOR_AN_OBJECTIVE = ("data", "task", "split", "folds", "validation_split", "patience", "cache")
_log = logging.getLogger("nas_runner")


def checked_inputs(given: dict[str, Any]) -> tuple[SpaceFile, dict[str, Any]]:
    """The space, and the options with their paths in the form that is stored."""
    space = SpaceFile.read(given["space"])
    if space.source.is_objective and (name := next((name for name in _NOT_FOR_AN_OBJECTIVE if name in given), None)):
        raise UsageError(f"{flag(name)} has no effect on an objective, which loads and fits by itself. Leave it out.")
    return space, checked_files(given) | {"space": space.name}


def checked_files(given: dict[str, Any]) -> dict[str, Any]:
    paths = {name: Path(given[name]).expanduser() for name in FILES if name in given}
    for name, path in paths.items():
        check_readable(path, flag(name))
    return given | {name: str(path.absolute()) for name, path in paths.items()}


def require_data(settings: Settings, space: SpaceFile, *, script_has_data: bool) -> None:
    if settings.data or space.is_bundled or space.may_define("load_data"):
        return
    if not script_has_data or settings.folds or settings.split:
        raise UsageError(f"{space.source.path.name} has no load_data(). Add one, or pass --data FILE.")


def stored_inputs(stored: StoredStudy) -> tuple[Settings, SpaceFile, Origin]:
    """With their paths as they are now."""
    origin = origin_of(stored)
    settings, space = follow_files(Settings(**stored.settings), origin, stored, {}), find_space(stored)
    origin.move_to(stored.location.home)
    return settings, space, origin


def follow_files(settings: Settings, origin: Origin, stored: StoredStudy, given: dict[str, Any]) -> Settings:
    paths = {name: path for name in FILES if name not in given and (path := getattr(settings, name))}
    moved: dict[str, Any] = {
        name: str(origin.follow(path, stored.location.home) or path) for name, path in paths.items()
    }
    return replace(settings, **moved)


def find_space(stored: StoredStudy) -> SpaceFile:
    with stored.files.turn():
        return _find_space(stored)


def _find_space(stored: StoredStudy) -> SpaceFile:
    name = stored.settings["space"]
    if name in bundled_spaces():
        return _bundled_as_begun(stored, SpaceFile.read(name))
    file, entry = split_entry(name)
    path = origin_of(stored).follow(file, stored.location.home)
    if path is None:
        stored.files.fetch(stored.folder.space)
        path = stored.folder.space / Path(file).name
        _log.info(f"{file} is gone, so the study's own copy is used: {path}")
    return SpaceFile.read(f"{path}:{entry}" if entry else str(path))


def origin_of(stored: StoredStudy) -> Origin:
    return Origin(**stored.origin) if stored.origin else Origin(str(stored.location.home), str(Path.cwd()))


def _bundled_as_begun(stored: StoredStudy, installed: SpaceFile) -> SpaceFile:
    """An upgrade may change a bundled space, but not a study that is under way."""
    stored.files.fetch(stored.folder.space)
    copy = stored.folder.space / installed.source.path.name
    is_other = copy.is_file() and copy.read_bytes() != installed.source.text.encode()
    return replace(SpaceFile.read(str(copy)), name=installed.name) if is_other else installed
