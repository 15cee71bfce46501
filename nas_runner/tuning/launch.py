"""Go from a command to a study that is ready to run: new, adopted from plain Optuna, or as it was left."""

import logging
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

import optuna

from nas_runner.api.results import Params
from nas_runner.data.prepare import NoEnsemble
from nas_runner.errors import SearchError, UsageError, list_choices
from nas_runner.jobs import inputs
from nas_runner.jobs.ensure_data import DataChanged
from nas_runner.jobs.families import hold_to_weights
from nas_runner.jobs.given import as_files
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.jobs.protocol import MEASURES, Script
from nas_runner.jobs.script_settings import (
    CustomTools,
    fill_as_script_did,
    names_in,
    read_script,
    script_tools,
    with_script,
)
from nas_runner.options.backends import VARIABLE, require_installed
from nas_runner.options.calls import Overrides
from nas_runner.options.defaults import AUTO
from nas_runner.options.settings.auto import pixel_budget, with_auto_defaults
from nas_runner.options.settings.settings import HOST_SETTINGS, Settings
from nas_runner.store.database import STORAGE_ERRORS, Database
from nas_runner.store.location import Location
from nas_runner.store.rows import RunRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.listeners import Listener
from nas_runner.tuning.run import Request, run_study
from nas_runner.tuning.spaces.file import SpaceFile, split_entry
from nas_runner.tuning.starts import best_params_of

_log = logging.getLogger("nas_runner")


class Launch(ExitStack):
    """One command's way to a running search. `overrides` holds the checked options that the user set."""

    def __init__(
        self,
        location: Location,
        name: str,
        overrides: Overrides,
        listeners: Sequence[Listener],
        tools: CustomTools | None = None,
    ) -> None:
        super().__init__()
        self._location, self._name, self._overrides = location, name, dict(overrides)
        enqueue = cast(list[Params], self._overrides.pop("enqueue", []))
        self._request = Request(time.time(), listeners, enqueue, tools or CustomTools())
        self._warm_start = self._overrides.pop("warm_start", None)
        self._script: Script | None = None

    @property
    def script_goes_on(self) -> bool:
        return bool(self._script and self._script.goes_on)

    def search(self) -> None:
        """Start the study, or go on with it if it exists."""
        space, self._overrides = inputs.checked_inputs(self.enter_context(as_files(self._overrides)))
        if space.traits.pretrained or space.traits.sentence_encoder:
            self._request.began = time.time()  # a download does not count against --timeout
        if "timeout" in self._overrides:
            self._overrides.setdefault("trials", None)
        self._backend = self._choose_backend(space)
        self._read_script(space, Path.cwd(), str(self._overrides.get("isolation", DEFAULT_MODE)))
        if self._script and self._script.has_storage and self._location.is_default:
            _log.warning(
                "The script's own storage is left alone. To go on with a study in it, pass --storage and --study."
            )
        database = self._open(create=True)
        with database.turn(self._name):
            stored, is_new = self._find_or_make(database, space)
        if space.name == stored.settings.space == AUTO and not _is_disposable(stored):
            # A study keeps its families, even if today's would be others, as when the network is back.
            space, self._overrides["families"] = inputs.find_space(stored), stored.settings.families
        try:
            self._go_on(database, stored, space, is_new=is_new)
        except NoEnsemble:
            if "ensemble" in self._overrides:
                raise
            self._overrides["ensemble"] = False  # which was only the default
            self._go_on(database, self._create(database, space), space, is_new=True)
        except (_Conflict, DataChanged):
            if is_new or not _is_disposable(stored):
                raise
            self._go_on(database, self._create(database, space), space, is_new=True)

    def resume(self) -> None:
        database = self._open(create=False)
        stored = database.get(self._name)
        if stored.key is None:
            raise _Conflict(_NOT_OURS.format(stored.name))
        if "timeout" in self._overrides and stored.optuna.finished_count() >= (stored.total_trials() or 0):
            self._overrides.setdefault("trials", None)
        self._overrides = inputs.checked_files(self.enter_context(as_files(self._overrides, stored.settings)))
        settings, space, origin = inputs.stored_inputs(stored)
        inputs.refuse_idle_flags(space, self._overrides)
        self._backend = settings.backend
        self._read_script(space, Path(origin.directory), settings.merged(self._overrides).isolation)
        self._go_on(database, stored, space, is_new=False)

    def _choose_backend(self, space: SpaceFile) -> str:
        """Take the flag's, or that of a study that has work already, or else the one that Keras would take."""
        backend = cast(str | None, self._overrides.get("backend")) or self._stored_backend() or space.default_backend()
        require_installed(backend)
        return backend

    def _stored_backend(self) -> str | None:
        with suppress(UsageError), Database(self._location) as database:  # which may not exist yet
            stored = database.find(self._name)
            if stored and stored.key and not _is_disposable(stored):
                return stored.settings.backend
        return None

    def _open(self, *, create: bool) -> Database:
        database = self.enter_context(Database(self._location, create=create, write=True))
        if not self._location.is_shared:
            self.enter_context(database.exclusive(self._name))
        if self._warm_start:
            self._request.warm_start = best_params_of(database.get(str(self._warm_start)))
        return database

    def _read_script(self, space: SpaceFile, directory: Path, mode: str | None) -> None:
        """Read a script's settings, in the isolation that will run its trials, so that its imports are paid once."""
        if space.kind.is_script:
            scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
            with Interrupts():
                program = space.program(self._backend, directory, scratch / "template.log")
                self._request.isolation = self.enter_context(MODES[mode or DEFAULT_MODE](program))
                self._script = read_script(space, self._request.isolation, scratch)
            self._request.enqueue = [*self._request.enqueue, *self._script.enqueued]

    def _find_or_make(self, database: Database, space: SpaceFile) -> tuple[StoredStudy, bool]:
        stored = database.find(self._name)
        if stored is not None and stored.key:
            return stored, False
        if stored is not None and space.kind.is_objective:
            return database.adopt(stored, self._adopted_settings(stored, space)), False
        if stored is not None and stored.optuna.state_counts():
            raise _Conflict(_NOT_OURS.format(stored.name))
        return self._create(database, space), True

    def _create(self, database: Database, space: SpaceFile) -> StoredStudy:
        stored = database.create(self._name, self._new_settings(space))
        if self._script:
            fill_as_script_did(optuna.load_study(study_name=self._name, storage=stored.storage), self._script)
        return stored

    def _new_settings(self, space: SpaceFile) -> Settings:
        overrides = with_script(self._overrides, self._script, space) if self._script else self._overrides
        settings = Settings.new(
            {"sampler": space.traits.sampler, "backend": self._backend}
            | with_auto_defaults(overrides, is_script=space.kind.is_script)
        )
        has_data = space.kind.is_objective or bool(self._script and self._script.has_data)
        inputs.require_data(settings, space, script_has_data=has_data)
        return replace(settings, pixel_budget=pixel_budget(settings.timeout)) if space.traits.pretrained else settings

    def _adopted_settings(self, stored: StoredStudy, space: SpaceFile) -> Settings:
        said = names_in((self._script.options if self._script else {}) | self._overrides, "direction")
        if said and said != stored.directions:
            raise _Conflict(f"The study '{stored.name}' is to {', '.join(stored.directions)}, not to {', '.join(said)}")
        self._overrides["direction"] = stored.directions
        settings = self._new_settings(space)
        if list(settings.direction) != stored.directions:
            raise _Conflict(f"The study '{stored.name}' has {len(stored.directions)} objectives, and can get no more")
        if "trials" not in self._overrides and settings.trials:  # as `optimize` would: so many more
            settings = replace(settings, trials=settings.trials + stored.optuna.finished_count())
        return settings

    def _go_on(self, database: Database, stored: StoredStudy, space: SpaceFile, *, is_new: bool) -> None:
        settings, origin = self._settle(stored, space), stored.origin
        if (
            not is_new
            and "backend" not in self._overrides
            and (os.environ.get(VARIABLE) or self._backend) != self._backend
        ):
            _log.warning(f"{VARIABLE} is {os.environ[VARIABLE]}, but the study goes on with its own, {self._backend}.")
        hold_to_weights(space, settings, origin)
        if origin.space_digest not in (None, space.digest()):
            _log.warning(
                f"The space {space.name} has been edited since the study last ran. Earlier trials are kept as they are."
            )
            origin.edited = True
        earlier_fix = stored.settings.fix
        if settings.fix != earlier_fix:
            _require_known(settings.fixed_params, stored, space)
            origin.edited = True
        origin.move_to(stored.location.home)
        if self._script:
            self._request.tools = tools = script_tools(self._script, settings)
            if tools.sampler and not is_new and (stored.optuna.state_counts() or stored.live_runs()):
                tools.sampler.reseed_rng()  # or a seeded one would draw its first trials again
        try:
            run_study(database, stored, settings, origin, space, self._request)
        except (UsageError, SearchError, OSError) as error:
            with suppress(*STORAGE_ERRORS):
                if is_new and stored.still_exists() and _is_disposable(stored):
                    database.delete(self._name)
                elif isinstance(error, UsageError) and stored.settings.fix != earlier_fix:
                    # Only a trial can tell that a value does not fit, and the next resume must not meet it again.
                    stored.update(replace(stored.settings, fix=earlier_fix), stored.origin)
            raise

    def _settle(self, stored: StoredStudy, space: SpaceFile) -> Settings:
        """Lay the command's options over the stored ones, or refuse if the study could not go on under them."""
        overrides, earlier = dict(self._overrides), stored.settings
        metrics = names_in(overrides, "metric")
        if space.kind.is_objective and metrics and set(metrics) <= set(MEASURES):
            overrides["metric"] = [name for name in earlier.metric if name not in MEASURES] + metrics
        if conflict := earlier.conflict_with({"backend": self._backend} | overrides):
            raise _Conflict(
                f"The study '{stored.name}' exists, and its trials could not be compared with new ones: {conflict}"
            )
        has_same_code = stored.origin.space_digest == space.digest()
        is_renamed = has_same_code and split_entry(earlier.space)[1] == space.source.entry
        if Path(space.name).name != Path(earlier.space).name and not is_renamed:
            raise _Conflict(f"The study '{stored.name}' exists, and searches {earlier.space}, not {space.name}")
        has_run = bool(stored.count(RunRow))
        if overrides.get("trials") and has_run:  # a new total is to be reached, whatever the last time limit
            overrides.setdefault("timeout", None)
        if stored.location.is_shared:  # another host's choices need not suit this one
            earlier = earlier.with_values(dict.fromkeys(HOST_SETTINGS))
        settings = inputs.follow_files(earlier.merged(overrides), stored, overrides)
        is_own_copy = space.source.path.is_relative_to(stored.folder.path)
        settings = replace(settings, space=earlier.space if is_own_copy else space.name)
        changes = settings.changes_from(earlier)
        if changes and has_run and not stored.location.is_shared:
            _log.info(f"From now on: {', '.join(changes)}.")
        return settings


_NOT_OURS = "The study '{}' was not made by nas-runner, so only its script can go on with it, as FILE.py:objective"


class _Conflict(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. To search this way, start another study with --study NAME.")


def _require_known(fixed: Iterable[str], stored: StoredStudy, space: SpaceFile) -> None:
    """Refuse a name that no trial has drawn, and that the space's code does not hold either."""
    drawn = sorted({name for params in stored.optuna.draws().values() for name in params})
    code = [space.source.text, *(text.decode(errors="replace") for text in space.neighbours.values())]
    for name in fixed:
        is_written = any(quote + name.rpartition(".")[2] + quote in text for text in code for quote in "'\"")
        if drawn and name not in drawn and not is_written:
            raise UsageError(f"--fix '{name}' is no parameter of this study. {list_choices(name, drawn, 'Parameters')}")


def _is_disposable(stored: StoredStudy) -> bool:
    return not stored.has_work() and not stored.live_runs()
