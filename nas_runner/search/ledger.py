"""Every write that a search makes to its study, ordered so that a kill between any two loses nothing."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from nas_runner.errors import SearchError, UsageError
from nas_runner.files import remove
from nas_runner.protocol import Call, Ending, Finished, Reply
from nas_runner.search.brute_force import is_exhausted
from nas_runner.search.pruners import make_pruner
from nas_runner.search.record import TrialRecord
from nas_runner.search.samplers import make_sampler
from nas_runner.search.settings import Settings
from nas_runner.store import tables
from nas_runner.store.folder import cap_log, log_tail
from nas_runner.store.study import StoredStudy

_SAMPLER_FAULTS = ("dynamic value space", "different distribution kind", "different log configuration")


class TrialGone(Exception):
    """Someone else has finished or deleted the trial, in the dashboard perhaps."""


class Ledger:
    def __init__(self, stored: StoredStudy, settings: Settings, run: int) -> None:
        self.stored = stored
        self._settings, self._run = settings, run
        self._failed = {
            row["trial"] for row in stored.rows(tables.trials) if row["ending"] and Ending(row["ending"]).is_failure
        }
        self._study = optuna.load_study(
            study_name=stored.name,
            storage=stored.storage,
            sampler=make_sampler(settings.sampler, settings.seed, self._failed),
            pruner=make_pruner(settings),
        )
        self._values = {row["number"]: row["value"] for row in stored.outcomes() if row["state"] == "COMPLETE"}

    def recover(self) -> dict[int, int]:
        """Queue the trials that a dead runner left. Returns how often each may have been the cause."""
        deaths = {}
        for outcome in self.stored.outcomes():
            number = outcome["number"]
            if TrialState[outcome["state"]].is_finished():
                self.stored.folder.clear_scratch(number)
                continue
            row = next(iter(self.stored.rows(tables.trials, trial=number)), None)
            if outcome["state"] == "RUNNING":
                self.stored.set_waiting(number)
                if row is not None:
                    reached = None if row["phase"] in ("start", "import") else row["epochs"] or 0
                    row["runner_deaths"] = [*(row["runner_deaths"] or []), reached]
                    self.stored.write([row])
            deaths[number] = sum(epoch is not None for epoch in (row or {}).get("runner_deaths") or [])
        return deaths

    def best(self) -> tuple[int, float] | None:
        ranked = self._ranked()
        return (ranked[0], self._values[ranked[0]]) if ranked else None

    def ask(self, running: int) -> TrialRecord | None:
        """The next trial, a queued one first; None if the total is reached or the space is exhausted."""
        self.check_study_exists()
        self.stored.fill_deleted_trials()
        total = self._settings.trials
        if (total is not None and self.stored.finished_count() + running >= total) or self.is_exhausted():
            return None
        trial = self._study.ask()
        earlier = next(iter(self.stored.rows(tables.trials, trial=trial.number)), {})
        unfinished = dict.fromkeys(("ending", "reason", "traceback", "log_tail"))
        record = TrialRecord(
            trial,
            earlier | unfinished | {"run": self._run, "phase": "start", "epochs": earlier.get("epochs")},
        )
        self.flush([record])
        return record

    def is_exhausted(self) -> bool:
        if self._settings.sampler != "brute-force":
            return False
        trials = self._study.get_trials(deepcopy=False)
        return all(trial.state != TrialState.WAITING for trial in trials) and is_exhausted(trials)

    def call(self, record: TrialRecord, call: Call) -> Reply:
        try:
            with self._own_trial():
                if call.name == "should_prune":
                    self._save_reports(record, {})
                    return Reply(self._study.pruner.prune(self._study, self.stored.stored_trial(record.number)))
                found = getattr(record.trial, call.name)
                return Reply(found if call.arguments is None else found(**call.arguments))
        except (ValueError, TypeError, NotImplementedError) as error:
            if self.stored.origin.get("edited") and any(fault in str(error) for fault in _SAMPLER_FAULTS):
                name = (call.arguments or {}).get("name")
                return Reply(
                    error=UsageError(
                        f"The edited space changes the choices, kind or log scale of '{name}', which Optuna cannot do "
                        "within a study. Undo that, give the parameter a new name, or start another --study."
                    )
                )
            return Reply(error=error)

    def is_worth_keeping(self, value: float) -> bool:
        kept = self._ranked()[: self._settings.keep]
        return len(kept) < self._settings.keep or self._settings.objective.improves(value, self._values[kept[-1]])

    def flush(self, records: Iterable[TrialRecord]) -> None:
        records = list(records)
        self.check_study_exists()
        self.stored.write([record.row for record in records], [part for record in records for part in record.unsaved()])
        for record in records:
            record.mark_saved()
            self._save_reports(record, {})

    def requeue(self, record: TrialRecord) -> None:
        self.flush([record])
        with suppress(TrialGone), self._own_trial():
            self.stored.set_waiting(record.number)

    def requeue_strays(self) -> None:
        """An interrupt may strike between asking for a trial and starting it."""
        self.check_study_exists()
        for number in self.stored.running_numbers():
            self.stored.set_waiting(number)

    def finish(self, record: TrialRecord, result: Finished) -> None:
        folder = self.stored.folder
        record.note(result)
        cap_log(folder.log(record.number))
        if result.ending.is_failure:
            record.row["log_tail"] = log_tail(folder.log(record.number))
        self.flush([record])
        if result.ending is not Ending.ENDED_ELSEWHERE:
            self._tell(record, result)
        folder.clear_scratch(record.number)
        self._drop_outranked_models(record.number)

    def ended_elsewhere(self, records: Iterable[TrialRecord]) -> list[TrialRecord]:
        running = self.stored.running_numbers()
        return [record for record in records if record.number not in running]

    def check_study_exists(self) -> None:
        if not self.stored.still_exists():
            raise SearchError(
                f"The study '{self.stored.name}' was deleted or renamed while it ran, so the search stopped."
            )

    def _tell(self, record: TrialRecord, result: Finished) -> None:
        self._save_reports(record, record.user_attributes())
        with self._own_trial():
            if result.ending.has_result and result.best:
                self._study.tell(record.trial, result.best.value)
                self._values[record.number] = result.best.value
            else:
                self._study.tell(record.trial, state=TrialState.FAIL if result.ending.is_failure else TrialState.PRUNED)
        if result.ending.is_failure:
            self._failed.add(record.number)

    def _save_reports(self, record: TrialRecord, attributes: dict[str, object]) -> None:
        if record.unsaved_reports or attributes:
            self.stored.annotate(record.number, record.unsaved_reports, attributes)
            record.unsaved_reports = {}

    def _ranked(self) -> list[int]:
        sign = -1 if self._settings.objective.maximize else 1
        valued = (number for number, value in self._values.items() if value is not None)
        return sorted(valued, key=lambda number: (sign * self._values[number], number))

    def _drop_outranked_models(self, just_ended: int) -> None:
        saved = self.stored.folder.kept_models()
        outranked = [number for number in self._ranked() if number in saved][self._settings.keep :]
        for number in outranked + [just_ended] * (just_ended not in self._values):
            remove(self.stored.folder.model(number))

    @contextmanager
    def _own_trial(self) -> Iterator[None]:
        try:
            yield
        except (UpdateFinishedTrialError, KeyError) as error:
            raise TrialGone from error
        except ValueError as error:
            if str(error).startswith("Cannot tell a"):
                raise TrialGone from error
            raise
