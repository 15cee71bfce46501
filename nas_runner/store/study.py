"""One study as it is stored: our rows, its files, and Optuna's trials as `optuna`."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import optuna
import sqlalchemy as sa
from optuna.trial import TrialState

from nas_runner.api.results import Params
from nas_runner.compat.optuna_rows import trials_in
from nas_runner.data.manifest import Manifest
from nas_runner.data.problems.rows import Rows
from nas_runner.diagnosis.telemetry.machine import describe_machine, library_versions
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import PARENT, MemberFiles
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.store import postgres, tables
from nas_runner.store.folder import StudyFolder
from nas_runner.store.location import Location
from nas_runner.store.ranking import ranked
from nas_runner.store.rows import ResultRow, RunRow, StudyRow, TrialRow
from nas_runner.store.shared_files import SharedFiles
from nas_runner.utils.stored import Document, from_stored, to_stored

KEY_ATTRIBUTE = "nas_runner_id"
CONTINUED = "continued"  # the result that lists the trials which others train on
R = TypeVar("R")


class StoredStudy:
    """A study in a database. One that plain Optuna made has no `key`, and so no settings, folder or rows of ours."""

    def __init__(
        self,
        storage: optuna.storages.RDBStorage,
        engine: sa.Engine,
        location: Location,
        name: str,
        study_id: int,
        key: str | None,
        row: StudyRow | None,
    ) -> None:
        self.storage, self.location, self.name, self.study_id, self.key = storage, location, name, study_id, key
        self.optuna = trials_in(storage, engine, study_id)
        self._engine, self._row = engine, row or StudyRow(name, "", {})

    @property
    def settings(self) -> Settings:
        return from_stored(Settings, self._row.settings)

    @property
    def has_origin(self) -> bool:
        return self._row.origin is not None

    @property
    def origin(self) -> Origin:
        """A copy of where the study came from, which is here if it has yet to run."""
        if self._row.origin is None:
            return Origin(str(self.location.home), str(Path.cwd()))
        origin = from_stored(Origin, self._row.origin)
        if origin.scale is None and self.manifest:  # format 1 kept only the outcome
            origin.scale = self.manifest.scale
        return origin

    @property
    def manifest(self) -> Manifest | None:
        """The data's description as the database has it, so it outlives the cache and is the same on every host."""
        document = self.result("data")
        return Manifest.from_dict(document) if document else None

    @property
    def problem(self) -> Rows:
        manifest = self.manifest
        return manifest.problem if manifest else Rows()

    @property
    def folder(self) -> StudyFolder:
        return StudyFolder(self.location.home, self._row.folder)

    @cached_property
    def files(self) -> SharedFiles:
        return SharedFiles(self.folder, str(self.key), self._engine if self.location.is_shared else None)

    @cached_property
    def directions(self) -> list[str]:
        return [direction.name.lower() for direction in self.storage.get_study_directions(self.study_id)]

    def command(self, verb: str, *options: str) -> str:
        """Write a command on this study, for a message."""
        return f"`{self.location.command(verb, self.name, *options)}`"

    def kept_models(self) -> set[int]:
        paths = self.files.listed(self.folder.model(0).parent) if self.key else []
        return {int(path.stem) for path in paths if path.stem.isdigit()}

    def kept_members(self) -> dict[int, list[Path]]:
        """List the files that each trial keeps for an ensemble."""
        return self._by_trial(self.folder.members) if self.key else {}

    def kept_checkpoints(self) -> dict[int, list[Path]]:
        return self._by_trial(self.folder.checkpoint(0).parent)

    def member_files(self, files: MemberFiles) -> list[Path]:
        return [path for path in self.files.listed(files.folder) if path.name.startswith(f"{files.trial}.")]

    def turn(self) -> AbstractContextManager[None]:
        """Wait until no other runner of this study is taking its turn."""
        return postgres.turn(self._engine, self.name) if self.location.is_shared else nullcontext()

    def lease(self, run: int, seconds: float) -> postgres.Lease | None:
        engines = (self._engine, self.storage.engine)
        return postgres.Lease(engines, str(self.key), run, seconds) if self.location.is_shared else None

    def live_runs(self) -> set[int]:
        return postgres.live_runs(self._engine, self.key) if self.location.is_shared and self.key else set()

    def result(self, name: str) -> Document | None:
        return next((row.document for row in self.rows(ResultRow, name=name)), None)

    def set_result(self, name: str, document: object) -> None:
        """Store a result, or remove it if `document` is None."""
        with self.turn(), self._engine.begin() as connection:
            connection.execute(tables.results.delete().filter_by(study=self.key, name=name))
            if document is not None:
                connection.execute(tables.results.insert().values(study=self.key, name=name, document=document))

    def still_exists(self) -> bool:
        try:
            return bool(self.storage.get_study_user_attrs(self.study_id).get(KEY_ATTRIBUTE) == self.key)
        except KeyError:
            return False

    def has_work(self) -> bool:
        """Say whether there is anything to lose: a finished trial or a trained epoch."""
        return self.optuna.finished_count() > 0 or any(row.epochs for row in self.rows(TrialRow))

    def update(self, settings: Settings, origin: Origin) -> None:
        self._row = StudyRow(self.name, self._row.folder, to_stored(settings), to_stored(origin))
        with self._engine.begin() as connection:
            connection.execute(tables.studies.update().filter_by(study=self.key).values(**vars(self._row)))

    def begin_run(self, in_force: Settings, seconds: dict[str, float]) -> int:
        with self.turn():
            run = self.count(RunRow)
            row = RunRow(run, time.time(), to_stored(in_force), describe_machine(), library_versions(), seconds)
            self.write(appended=[row])
        return run

    def rows(self, kind: type[R], leave_out: Collection[str] = (), **equal: object) -> list[R]:
        """Read rows in the order of their keys, with None in the fields to `leave_out`.

        A list or a set in `equal` stands for any of its values.
        """
        if self.key is None:
            return []
        table = tables.TABLES[kind]
        columns = [column for column in table.c if column.name not in ("study", *leave_out)]
        tests = [table.c[name].in_(v) if isinstance(v, list | set) else table.c[name] == v for name, v in equal.items()]
        query = sa.select(*columns).where(table.c.study == self.key, *tests).order_by(*table.primary_key)
        names, left_out = [column.name for column in columns], dict.fromkeys(leave_out)
        with self._engine.connect() as connection:
            return [kind(**dict(zip(names, row, strict=True)), **left_out) for row in connection.execute(query)]

    def trial_row(self, number: int) -> TrialRow:
        """Read a trial's row, which is empty if it has not begun or plain Optuna ran it."""
        return next(iter(self.rows(TrialRow, trial=number)), TrialRow(number))

    def state_of(self, number: int) -> TrialState:
        """Give the state of a trial that a user has named."""
        states = self.optuna.states()
        if number not in states:
            cure = f"{self.command('trials')} lists them." if states else "It has none yet."
            raise UsageError(f"The study '{self.name}' has no trial {number}. {cure}")
        return states[number]

    def lineage(self, number: int) -> list[int]:
        """List the trials that this one continues, the earliest first, and then itself."""
        parent = self.attributes(number).get(PARENT)
        return [*self.lineage(parent), number] if isinstance(parent, int) and parent in self.continued() else [number]

    def settings_of(self, number: int) -> Settings:
        """Give the settings that were in force when a trial ran."""
        run = next(iter(self.rows(RunRow, run=self.trial_row(number).run)), None)
        return from_stored(Settings, run.settings) if run else self.settings

    def ranked(self) -> list[int]:
        """List the complete trials, best first."""
        return ranked(self.optuna.values(), self.directions)

    def continued(self) -> list[int]:
        """List the trials that a later one trains on."""
        return list((self.result(CONTINUED) or {}).get("parents", []))

    def superseded(self) -> set[int]:
        """Pick those of them whose continuation is complete, and so has all that they have."""
        document = self.result(CONTINUED) or {}
        complete = self.optuna.values() if document else {}
        pairs = zip(document.get("parents", []), document.get("children", []), strict=False)
        return {parent for parent, child in pairs if child in complete}

    def total_trials(self, settings: Settings | None = None) -> int | None:
        """Give the number of trials at which the search ends. Continuations come on top of --trials."""
        trials = (settings or self.settings).trials
        children = (self.result(CONTINUED) or {}).get("children", [])
        return trials and max(trials + len(children), max(children, default=0) + 1)

    def epochs_by_run(self) -> dict[int | None, int]:
        return {row.run: from_stored(Settings, row.settings).planned_epochs for row in self.rows(RunRow)}

    def count(self, kind: type, **equal: object) -> int:
        if self.key is None:
            return 0
        query = sa.select(sa.func.count()).select_from(tables.TABLES[kind]).filter_by(study=self.key, **equal)
        with self._engine.connect() as connection:
            return connection.scalar(query) or 0

    def write(self, trials: Sequence[TrialRow] = (), appended: Sequence[object] = ()) -> None:
        """Replace rows of trials and append others, in one transaction."""
        with self._engine.begin() as connection:
            if trials:
                own = tables.trials.delete().filter_by(study=self.key)
                connection.execute(own.where(tables.trials.c.trial.in_([row.trial for row in trials])))
            for kind, table in tables.TABLES.items():
                rows = [_storable(row) | {"study": self.key} for row in (*trials, *appended) if type(row) is kind]
                if rows:
                    connection.execute(table.insert(), rows)

    def stored_trial(self, number: int) -> optuna.trial.FrozenTrial:
        return self.storage.get_trial(self._trial_id(number))

    def drop_epochs(self, trial: int, first: int, stop: int = 2**31 - 1) -> None:
        """Forget epochs that an interrupted trial has trained again, or no longer reaches."""
        with self._engine.begin() as connection:
            own = tables.epochs.delete().filter_by(study=self.key, trial=trial)
            connection.execute(own.where(tables.epochs.c.epoch >= first, tables.epochs.c.epoch < stop))

    def params(self, number: int) -> Params:
        return self.storage.get_trial_params(self._trial_id(number))

    def attributes(self, number: int) -> Document:
        return self.storage.get_trial_user_attrs(self._trial_id(number))

    def set_waiting(self, number: int) -> None:
        """Queue an unfinished trial, so that Optuna's next `ask` hands it out under its own number."""
        self.storage.set_trial_state_values(self._trial_id(number), TrialState.WAITING)

    def fill_deleted_trials(self) -> None:
        last = sa.select(sa.func.max(tables.trials.c.trial)).where(tables.trials.c.study == self.key)
        self.optuna.fill_gaps(last.scalar_subquery())

    def _by_trial(self, folder: Path) -> dict[int, list[Path]]:
        files = defaultdict(list)
        for path in self.files.listed(folder):
            number = path.name.partition(".")[0]
            if number.isdigit():
                files[int(number)].append(path)
        return dict(files)

    def _trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number)


def _storable(row: object) -> dict[str, object]:
    """Clean a row's text: PostgreSQL refuses a NUL in text, and neither database takes half a surrogate pair."""
    return {
        name: value.replace("\0", "").encode(errors="replace").decode() if isinstance(value, str) else value
        for name, value in vars(row).items()
    }
