"""From a command to a running supervisor: settle the settings, the space and the data."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_runner.data.readers import check_readable
from nas_runner.errors import SearchError, UsageError
from nas_runner.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.search.interrupts import Interrupts
from nas_runner.search.ledger import Ledger
from nas_runner.search.loading import DataChanged, ensure_data, pipeline_cache
from nas_runner.search.origin import Origin
from nas_runner.search.plan import Plan
from nas_runner.search.progress import Listener
from nas_runner.search.settings import Settings
from nas_runner.search.slots import default_workers, make_slots
from nas_runner.search.space_file import SpaceFile, bundled_spaces
from nas_runner.store.database import STORAGE_ERRORS, Database
from nas_runner.store.folder import cap_log
from nas_runner.store.location import Location
from nas_runner.store.study import StoredStudy
from nas_runner.telemetry.gpu import Gpus
from nas_runner.telemetry.machine import describe_machine, library_versions
from nas_runner.telemetry.meter import Meter

_log = logging.getLogger("nas_runner")


def start_search(location: Location, name: str, given: dict[str, Any], listener: Listener) -> None:
    """Start a study, or go on with it if it exists. `given` holds the checked options that the user set."""
    began = time.time()
    space, given = checked_inputs(given)
    if "timeout" in given:
        given.setdefault("trials", None)
    with Database(location, create=True) as database, database.exclusive(name):
        stored = database.find(name)
        if stored is not None and (stored.key or any(stored.state_counts().values())):
            try:
                return _go_on(stored, given, space, listener, began)
            except (_Conflict, DataChanged):
                if stored.key is None or stored.has_work():
                    raise
        settings = Settings.new(given)
        require_data(settings, space)
        stored = database.create(name, settings.as_dict())
        try:
            return _run(stored, settings, _origin_of(stored), space, listener, began)
        except (UsageError, SearchError, OSError):
            with suppress(*STORAGE_ERRORS):
                if stored.still_exists() and not stored.has_work():
                    database.delete(name)
            raise


def resume_search(location: Location, name: str, given: dict[str, Any], listener: Listener) -> None:
    began = time.time()
    with Database(location) as database, database.exclusive(name):
        stored = database.get(name)
        if "timeout" in given and stored.finished_count() >= (stored.settings.get("trials") or 0):
            given = {"trials": None} | given
        _go_on(stored, given, None, listener, began)


def checked_inputs(given: dict[str, Any]) -> tuple[SpaceFile, dict[str, Any]]:
    """The space, and the options with their paths in the form that is stored."""
    space = SpaceFile.read(given["space"])
    given = given | {"space": space.name}
    if "data" in given:
        check_readable(data := Path(given["data"]).expanduser())
        given["data"] = str(data.absolute())
    return space, given


def require_data(settings: Settings, space: SpaceFile) -> None:
    if not (settings.data or space.is_bundled or space.may_define("load_data")):
        raise UsageError(f"{space.source.path.name} has no load_data(). Add one, or pass --data FILE.")


def stored_inputs(stored: StoredStudy) -> tuple[Settings, SpaceFile, Path]:
    """A study's settings, space and working folder, wherever they are now."""
    settings, origin = Settings(**stored.settings), _origin_of(stored)
    space = _find_space(stored, settings, origin)
    if settings.data:
        settings = replace(settings, data=str(origin.follow(settings.data, stored.location.home) or settings.data))
    origin.move_to(stored.location.home)
    return settings, space, Path(origin.directory)


class _Conflict(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Leave that as it was, or start another study with --study NAME.")


def _go_on(
    stored: StoredStudy, given: dict[str, Any], space: SpaceFile | None, listener: Listener, began: float
) -> None:
    if stored.key is None:
        raise _Conflict(f"The study '{stored.name}' was not made by nas-runner, so it has no settings to go on with")
    earlier, origin = Settings(**stored.settings), _origin_of(stored)
    if conflict := earlier.conflict_with(given):
        raise _Conflict(
            f"The study '{stored.name}' exists, and its trials could not be compared with new ones: {conflict}"
        )
    settings = earlier.merged(given)
    space = space or _find_space(stored, settings, origin)
    if origin.space_digest not in (None, space.digest()):
        if Path(space.name).name != Path(earlier.space).name:
            raise _Conflict(f"The study '{stored.name}' exists, and searches {earlier.space}, not {space.name}")
        _log.warning(
            f"The space {space.name} has been edited since the study last ran. Earlier trials are kept as they are."
        )
        origin.edited = True
    if settings.data and "data" not in given:
        settings = replace(settings, data=str(origin.follow(settings.data, stored.location.home) or settings.data))
    if not space.source.path.is_relative_to(stored.folder.path):
        settings = replace(settings, space=space.name)
    origin.move_to(stored.location.home)
    if changes := settings.changes_from(earlier):
        _log.info(f"From now on: {', '.join(changes)}.")
    _run(stored, settings, origin, space, listener, began)


def _find_space(stored: StoredStudy, settings: Settings, origin: Origin) -> SpaceFile:
    if settings.space in bundled_spaces():
        return SpaceFile.read(settings.space)
    path = origin.follow(settings.space, stored.location.home)
    if path is None:
        path = stored.folder.space / Path(settings.space).name
        _log.info(f"{settings.space} is gone, so the study's own copy is used: {path}")
    return SpaceFile.read(str(path))


def _origin_of(stored: StoredStudy) -> Origin:
    return Origin(**stored.origin) if stored.origin else Origin(str(stored.location.home), str(Path.cwd()))


def _run(
    stored: StoredStudy,
    settings: Settings,
    origin: Origin,
    space: SpaceFile,
    listener: Listener,
    began: float,
) -> None:
    folder, mode = stored.folder, settings.isolation or DEFAULT_MODE
    folder.create()
    if not stored.origin:
        stored.update(settings.as_dict(), origin.as_dict())
    cap_log(folder.log("template"))
    program = space.program(Path(origin.directory), folder.log("template"))
    with Interrupts() as interrupts, MODES[mode](program) as isolation, Gpus() as gpus:
        # Only now, so that pandas is imported while the template imports TensorFlow.
        from nas_runner.search.supervisor import Supervisor

        seconds = {"data": ensure_data(settings, space, origin, folder, isolation)}
        if not space.source.path.is_relative_to(folder.path):
            space.copy_to(folder.space)
        origin.space_digest = space.digest()
        stored.update(settings.as_dict(), origin.as_dict())

        slots = make_slots(settings.workers or default_workers(settings.trials, settings.memory_limit, len(gpus)))
        in_force = settings.as_dict() | {"isolation": mode, "workers": len(slots)}
        run = stored.begin_run(
            settings=in_force, machine=describe_machine(), versions=library_versions(), seconds=seconds
        )
        deadline = began + settings.timeout if settings.timeout else None
        plan = Plan(settings, space.source, folder, pipeline_cache(settings, space, folder), slots, deadline)
        Supervisor(plan, Ledger(stored, settings, run), isolation, Meter(gpus), listener, interrupts).run()
