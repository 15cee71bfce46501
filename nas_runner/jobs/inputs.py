"""Find a study's space and data files: as they are given, or wherever they are now."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import cast

from nas_runner.data.pretrained import NONE
from nas_runner.data.readers.registry import check_readable
from nas_runner.errors import UsageError
from nas_runner.jobs.families import fetch_weights, suited_families
from nas_runner.options.calls import Overrides
from nas_runner.options.defaults import AUTO
from nas_runner.options.option import flag
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.options.table import FILES
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.spaces.bundled import bundled_spaces
from nas_runner.tuning.spaces.file import SpaceFile, copy_of, listed_spaces, name_of_list, split_entry
from nas_runner.utils.files import FROM_PYTHON

_NOT_FOR_AN_OBJECTIVE = (
    "data",
    "task",
    "split",
    "folds",
    "validation_split",
    "patience",
    "cache",
    "ensemble",
    "class_weight",
    "quantiles",
)
_log = logging.getLogger("nas_runner")


def checked_inputs(overrides: Overrides) -> tuple[SpaceFile, Overrides]:
    """Read the space, and bring the options' paths into the form that is stored."""
    overrides = checked_files(overrides)
    space = _read_space(overrides)
    refuse_idle_flags(space, overrides)
    overrides |= fetch_weights(space, overrides)
    if "scale" in overrides and "data" not in overrides and not space.is_bundled:
        raise UsageError("--scale goes with --data, since no other data is scaled. Add that, or leave it out.")
    if space.kind.is_script:  # whose arguments do not carry over, since it is run before its study is found
        space = space.with_arguments(cast(list[str], overrides.setdefault("script_args", [])))
    elif "script_args" in overrides:
        raise UsageError(f"Arguments after -- are for a script, such as train.py:objective, which {space.name} is not.")
    return space, overrides | {"space": space.name, "families": [family.name for family in space.families]}


def refuse_idle_flags(space: SpaceFile, overrides: Overrides) -> None:
    for name in _NOT_FOR_AN_OBJECTIVE:
        if space.kind.is_objective and name in overrides:
            raise UsageError(
                f"{flag(name)} has no effect on an objective, which loads and fits by itself. Leave it out."
            )


def _read_space(overrides: Overrides) -> SpaceFile:
    names = listed_spaces(overrides["space"])
    if len(names) == 1 and names != [AUTO]:
        return SpaceFile.read(names[0])
    spaces = [suited_families(overrides) if name == AUTO else [SpaceFile.read(name)] for name in names]
    return SpaceFile.of_list(name_of_list(names), [space for some in spaces for space in some])


def checked_files(overrides: Overrides) -> Overrides:
    paths = {name: Path(str(overrides[name])).expanduser() for name in FILES if name in overrides}
    for name, path in paths.items():
        check_readable(path, flag(name))
    if overrides.get("pretrained", NONE) != NONE:
        paths["pretrained"] = Path(str(overrides["pretrained"])).expanduser()
    return overrides | {name: str(path.absolute()) for name, path in paths.items()}


def require_data(settings: Settings, space: SpaceFile, *, script_has_data: bool) -> None:
    if settings.data or space.is_bundled or space.may_define("load_data"):
        return
    if not script_has_data or settings.folds or settings.split or settings.quantiles:
        raise UsageError(f"{space.source.path.name} has no load_data(). Add one, or pass --data FILE.")


def without_a_study(overrides: Overrides) -> tuple[Settings, SpaceFile]:
    """Give what one trial of a space needs, if nothing is to be stored."""
    space, overrides = checked_inputs(overrides)
    settings = Settings.new({"seed": 0, "backend": overrides.get("backend") or space.default_backend()} | overrides)
    require_data(settings, space, script_has_data=not space.kind.is_native)
    return settings, space


def require_own_trial(stored: StoredStudy, number: int) -> None:
    stored.state_of(number)
    if stored.key is None:
        raise UsageError(f"The study '{stored.name}' was not made by nas-runner, so its trials cannot be run here.")


def stored_inputs(stored: StoredStudy) -> tuple[Settings, SpaceFile, Origin]:
    """Give a study's settings, space and origin, with their paths as they are now."""
    origin = stored.origin
    settings, space = follow_files(stored.settings, stored, {}), find_space(stored)
    origin.move_to(stored.location.home)
    return settings, space, origin


def follow_files(settings: Settings, stored: StoredStudy, overrides: Overrides) -> Settings:
    """Point the settings at where their data files are now, in case the project has moved."""
    paths = {name: path for name, path in settings.files.items() if name not in overrides}
    home = stored.location.home
    return settings.with_values({name: str(stored.origin.follow(path, home) or path) for name, path in paths.items()})


def keep_version(stored: StoredStudy, space: SpaceFile) -> None:
    """Keep the code that the next models are trained with, so that they can be loaded after it has been edited."""
    folder = stored.folder.space_version(space.digest())
    with stored.turn(), stored.files.turn():
        if not space.is_bundled and not space.pickle and not folder.exists():
            space.copy_to(folder)
            stored.files.share(folder)


def find_space(stored: StoredStudy) -> SpaceFile:
    settings = stored.settings
    if settings.families:
        return SpaceFile.of_list(settings.space, [_find_file(stored, name) for name in settings.families])
    return _find_file(stored, settings.space).with_arguments(settings.script_args)


def _find_file(stored: StoredStudy, name: str) -> SpaceFile:
    with stored.files.turn():
        if name in bundled_spaces():
            return _bundled_as_begun(stored, SpaceFile.read(name))
        file, entry = split_entry(name)
        path = stored.origin.follow(file, stored.location.home)
        if path is None:
            stored.files.fetch(stored.folder.space)
            path = copy_of(Path(file), stored.folder.space)
            if file.startswith(FROM_PYTHON):
                return replace(SpaceFile.read(f"{path}:{entry}" if entry else str(path)), name=name)
            _log.info(f"{file} is gone, so the study's own copy is used: {path}")
        return SpaceFile.read(f"{path}:{entry}" if entry else str(path))


def _bundled_as_begun(stored: StoredStudy, installed: SpaceFile) -> SpaceFile:
    """Prefer the study's own copy, since an upgrade may change a bundled space but not a study that is under way."""
    stored.files.fetch(stored.folder.space)
    copy = stored.folder.space / installed.source.path.name
    is_other = copy.is_file() and copy.read_bytes() != installed.source.text.encode()
    return replace(SpaceFile.read(str(copy)), name=installed.name) if is_other else installed
