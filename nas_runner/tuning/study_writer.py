"""Every write that a search makes to its study, ordered so that a kill between any two loses nothing."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.study import StudyDirection
from optuna.trial import TrialState

from nas_runner.compat import optuna_studies as private
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.trial_calls import answer_call
from nas_runner.protocol import Call, Ending, Finished, Reply
from nas_runner.settings.settings import Settings
from nas_runner.store import tables
from nas_runner.store.artifacts import offer_artifacts
from nas_runner.store.folder import cap_log, log_tail
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.pruners import NEED_ONLY_REPORTS, make_pruner
from nas_runner.tuning.retention import ModelRetention
from nas_runner.tuning.samplers.brute_force import is_exhausted
from nas_runner.tuning.samplers.seeded import make_sampler
from nas_runner.tuning.trial_record import TrialRecord

_log = logging.getLogger("nas_runner")


class TrialGone(Exception):
    """Someone else has finished or deleted the trial, in the dashboard perhaps."""


class StudyWriter:
    def __init__(self, stored: StoredStudy, settings: Settings, run: int, tools: dict[str, Any]) -> None:
        """`tools` may hold a script's own sampler and pruner."""
        self.stored, self.retention = stored, ModelRetention(stored, settings)
        self.stopped = False  # by the sampler or an objective
        self._settings, self._run = settings, run
        endings = {row["trial"]: row["ending"] for row in stored.rows(tables.trials, ["architecture"]) if row["ending"]}
        self._failed = {trial for trial, ending in endings.items() if Ending(ending).is_failure}
        direction = StudyDirection.MAXIMIZE if settings.objective.maximize else StudyDirection.MINIMIZE
        sampler = make_sampler(settings.sampler, settings.seed, self._failed, direction, tools.get("sampler"))
        pruner = tools.get("pruner") or make_pruner(settings)
        self._storage = private.ThrottledCachedStorage(stored.storage)
        self._study = optuna.load_study(study_name=stored.name, storage=self._storage, sampler=sampler, pruner=pruner)
        self._pruners_view = private.with_one_objective(self._study, direction)
        self._complete: tuple[int, list[optuna.trial.FrozenTrial]] | None = None
        self._total = min(filter(None, [settings.trials, private.grid_size(sampler)]), default=None)

    def recover(self, blameless: int | None = None) -> dict[int, int]:
        """Queue the trials that dead runners left. Returns how often each may have been the cause.

        `blameless` is a run that is known to have ended for another reason.
        """
        with self.stored.turn():
            live, running = self.stored.live_runs(), self.stored.optuna.running_numbers()
            owned = self._held_by(live, running)
            rows = {r["trial"]: r for r in self.stored.rows(tables.trials, ending=None) if r["trial"] not in owned}
            for number in sorted(running - owned):
                self.stored.set_waiting(number)
                if (row := rows.get(number)) and row["run"] != blameless:
                    reached = None if row["phase"] in ("start", "import") else row["epochs"] or 0
                    row["runner_deaths"] = [*(row["runner_deaths"] or []), reached]
                    self.stored.write([row])
                    if live:
                        _log.info(f"Trial {number} is taken over, since its runner's lease has run out.")
        return {number: sum(epoch is not None for epoch in row["runner_deaths"] or []) for number, row in rows.items()}

    def enqueue(self, configurations: list[dict[str, Any]]) -> None:
        with self.stored.turn():
            for params in configurations:
                self._study.enqueue_trial(params, skip_if_exists=True)

    def ask(self) -> TrialRecord | None:
        """The next trial, a queued one first; None if the total is reached or the space is exhausted."""
        with self.stored.turn():
            self.check_study_exists()
            self.stored.fill_deleted_trials()
            counts = self.stored.optuna.state_counts()
            if counts[TrialState.WAITING] or self._settings.sampler not in ("tpe", "random"):
                self._storage.expire()
            begun = sum(counts.values()) - counts[TrialState.WAITING]
            if self.stopped or (self._total is not None and begun >= self._total) or self.is_exhausted():
                return None
            trial = self._study.ask()
            earlier = self.stored.trial_row(trial.number)
            unfinished = dict.fromkeys(("ending", "reason", "traceback", "log_tail"))
            record = TrialRecord(trial, earlier | unfinished | {"run": self._run, "phase": "start"})
            self.flush([record])
        if earlier:
            self.retention.fetch_checkpoints(record.number)
        return record

    def is_exhausted(self) -> bool:
        if self._settings.sampler != "brute-force":
            return False
        trials = self._study.get_trials(deepcopy=False)
        return all(trial.state != TrialState.WAITING for trial in trials) and is_exhausted(trials)

    def call(self, record: TrialRecord, call: Call) -> Reply:
        if call.name == "study.stop":
            self.stopped = True
            return Reply()
        with self._own_trial():
            if call.name == "should_prune":
                return Reply(self._should_prune(record))
            reply = answer_call(record.trial, call)
        if self.stored.origin.get("edited") and private.is_changed_distribution(reply.error):
            problem = UsageError(
                f"The edited space changes the choices, kind or log scale of '{(call.arguments or {}).get('name')}', "
                "which Optuna cannot do within a study. Undo that, give the parameter a new name, or start another "
                "--study."
            )
            return Reply(error=problem)
        return reply

    def flush(self, records: Iterable[TrialRecord]) -> None:
        self.check_study_exists()
        unsaved = {record: record.unsaved() for record in records}
        for record, (_, epochs, _) in unsaved.items():
            for run in _runs_of([row["epoch"] for row in epochs]) if record.has_earlier_epochs else []:
                self.stored.drop_epochs(record.number, run.start, run.stop)
        rows, epochs, readings = ([row for parts in unsaved.values() for row in parts[kind]] for kind in range(3))
        self.stored.write(rows, [(tables.epochs, epochs), (tables.readings, readings)])
        for record in unsaved:
            record.mark_saved()
        self._save_reports(list(unsaved))

    def requeue(self, record: TrialRecord) -> None:
        self.flush([record])
        self.retention.share_checkpoints(record.number, at_once=True)
        with suppress(TrialGone), self._own_trial():
            self.stored.set_waiting(record.number)

    def requeue_strays(self) -> None:
        """An interrupt may strike between asking for a trial and starting it."""
        self.check_study_exists()
        with self.stored.turn():
            others, running = self.stored.live_runs() - {self._run}, self.stored.optuna.running_numbers()
            for number in running - self._held_by(others, running):
                self.stored.set_waiting(number)

    def finish(self, record: TrialRecord, result: Finished) -> Finished:
        """Returns the result as it was stored."""
        folder, number = self.stored.folder, record.number
        with self._own_trial():
            broken = (
                [name for name, by in record.trial.constraints.items() if by > 0] if result.ending.has_result else []
            )
        if broken:
            # Not complete, since optuna-dashboard would show it as the best.
            result = replace(result, ending=Ending.INFEASIBLE, reason=f"it breaks the constraint '{broken[0]}'")
        record.note(result)
        cap_log(folder.log(number))
        if result.ending.is_failure:
            record.row["log_tail"] = log_tail(folder.log(number))
        self.retention.settle_files(number, keep_model=result.ending.has_result)
        self.flush([record])
        if record.has_earlier_epochs:
            self.stored.drop_epochs(number, record.row["epochs"] or 0)
        if result.ending is not Ending.ENDED_ELSEWHERE:
            self._tell(record, result)
        self.retention.clear_up(number)
        return result

    def ended_elsewhere(self, records: Iterable[TrialRecord]) -> list[TrialRecord]:
        running = self.stored.optuna.running_numbers()
        return [record for record in records if record.number not in running]

    def check_study_exists(self) -> None:
        if not self.stored.still_exists():
            raise SearchError(
                f"The study '{self.stored.name}' was deleted or renamed while it ran, so the search stopped."
            )

    def _held_by(self, runs: set[int], trials: set[int]) -> set[int]:
        """Whether or not their rows have an ending, which is stored a moment before Optuna is told."""
        return {row["trial"] for row in self.stored.rows(tables.trials, run=runs, trial=trials)}

    def _tell(self, record: TrialRecord, result: Finished) -> None:
        offer_artifacts(self.stored, record.number, record.row["architecture"])
        self.stored.optuna.add_attributes(record.number, record.user_attributes())
        with self._own_trial(), private.stoppable(self._study):
            if result.ending.has_result and result.best:
                self._study.tell(record.trial, values := result.best.values(self._settings.metric))
                self.retention.add(record.number, values)
            else:
                self._study.tell(record.trial, state=TrialState.FAIL if result.ending.is_failure else TrialState.PRUNED)
            self.stopped |= private.was_stopped(self._study)
        if result.ending.is_failure:
            self._failed.add(record.number)

    def _should_prune(self, record: TrialRecord) -> bool:
        pruner = self._study.pruner
        if type(pruner) not in NEED_ONLY_REPORTS or record.has_earlier_epochs:
            self._save_reports([record])
            return pruner.prune(self._pruners_view, self.stored.stored_trial(record.number))
        if self._complete is None or self._complete[0] != self.retention.count:
            self._complete = (self.retention.count, self._study.get_trials(False, [TrialState.COMPLETE]))
        trial = optuna.trial.create_trial(state=TrialState.RUNNING, intermediate_values=record.reports)
        return pruner.prune(private.with_trials(self._pruners_view, self._complete[1]), trial)

    def _save_reports(self, records: list[TrialRecord]) -> None:
        self.stored.optuna.add_reports({record.number: record.unsaved_reports for record in records})
        for record in records:
            record.unsaved_reports = {}

    @contextmanager
    def _own_trial(self) -> Iterator[None]:
        try:
            yield
        except (UpdateFinishedTrialError, KeyError) as error:
            raise TrialGone from error
        except ValueError as error:
            if private.is_told_already(error):
                raise TrialGone from error
            raise


def _runs_of(numbers: list[int]) -> list[range]:
    starts = [number for number in numbers if number - 1 not in numbers]
    stops = [number + 1 for number in numbers if number + 1 not in numbers]
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True)]
