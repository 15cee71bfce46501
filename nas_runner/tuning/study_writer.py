"""Make every write of a search to its study, in an order such that a kill between any two loses nothing."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.study import StudyDirection
from optuna.trial import TrialState

from nas_runner.api.results import Params
from nas_runner.compat import optuna_studies as insides
from nas_runner.compat.optuna_cache import throttled
from nas_runner.compat.optuna_trials import broken_constraints
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.protocol import PARENT, SAME_AS, Call, Ending, Finished, Reply, SpaceKind
from nas_runner.jobs.script_settings import CustomTools
from nas_runner.jobs.suggestions import Suggestions
from nas_runner.jobs.trial_calls import answer_call
from nas_runner.jobs.trial_record import TrialRecord
from nas_runner.options.settings.settings import Settings
from nas_runner.store.artifacts import offer_artifacts
from nas_runner.store.logs import add_to_log, cap_log, log_tail
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning import continuations
from nas_runner.tuning.leaderboard import Leaderboard
from nas_runner.tuning.pruners import NEED_ONLY_REPORTS, make_pruner
from nas_runner.tuning.retention import ModelRetention
from nas_runner.tuning.samplers.changed_space import ChangedSpace
from nas_runner.tuning.samplers.cheap_first import CheapFirst
from nas_runner.tuning.samplers.custom import custom_kind
from nas_runner.tuning.samplers.kind import sampler_kind
from nas_runner.tuning.samplers.no_repeats import NoRepeats
from nas_runner.tuning.samplers.starts import Starts
from nas_runner.tuning.starts import stored_starts
from nas_runner.tuning.time_budget import TimeBudget

_ARCHITECTURE = "architecture_hash"
_log = logging.getLogger("nas_runner")


class TrialGone(Exception):
    """Someone else has finished or deleted the trial, in the dashboard perhaps."""


class StudyWriter:
    def __init__(
        self,
        stored: StoredStudy,
        settings: Settings,
        run: int,
        tools: CustomTools,
        kind: SpaceKind,
        budget: TimeBudget | None = None,
    ) -> None:
        if kind.is_native:  # first, since checkpoints that no trial will go on from are then cleared away
            continuations.enqueue(stored, settings)
        self.stored, self.leaders = stored, Leaderboard(stored, settings)
        self.retention = ModelRetention(stored, settings, kind, self.leaders)
        self.sampler_kind = custom_kind(tools.sampler) if tools.sampler else sampler_kind(settings.sampler)
        self.stopped = False  # by the sampler or an objective
        self._settings, self.run, self._custom_sampler = settings, run, tools.sampler
        rows = stored.rows(TrialRow, ["architecture"])
        self._failed = {row.trial for row in rows if row.ending and Ending(row.ending).is_failure}
        direction = StudyDirection.MAXIMIZE if settings.objective.maximize else StudyDirection.MINIMIZE
        sampler = self.sampler_kind.make(
            settings.seed, lambda study: insides.samplers_view(study, self._failed, direction)
        )
        self.budget = budget
        if budget:
            for row in rows:
                budget.note(row, in_this_run=False)
        if self.sampler_kind.is_steered:
            sampler = NoRepeats(CheapFirst(sampler, settings.seed, budget) if budget else sampler, settings.seed)
        starts = stored_starts(stored)
        if starts.params:
            sampler = Starts(sampler, starts.params, starts.first)
        pruner = tools.pruner or make_pruner(settings, is_objective=kind.is_objective)
        storage, self._expire_cache = throttled(stored.storage)
        self._study = optuna.load_study(study_name=stored.name, storage=storage, sampler=sampler, pruner=pruner)
        self._study.sampler = self._space = ChangedSpace(sampler, self._study.get_trials(False))
        if kind is not SpaceKind.PICKLED_OBJECTIVE:  # a caller's own study would refuse the copies of such trials
            insides.allow_changed_distributions(self._study)
        self._pruners_view = insides.pruners_view(self._study, direction)
        self._finished: tuple[int, list[optuna.trial.FrozenTrial]] | None = None
        self._running: dict[int, TrialRecord] = {}
        self._told = 0
        self._drawn_names: set[str] = set()  # in this run
        # Plain Optuna can run an objective too, and its trials are its own to finish.
        self._is_objective = kind.is_objective
        running = stored.optuna.running_numbers()
        others = running - self._ours_among(running)
        if others:
            _log.info(f"Trials that run outside nas-runner are left alone: {', '.join(map(str, sorted(others)))}.")
        self.total, self._outside = stored.total_trials(settings), len(others)

    def recover(self, blameless: int | None = None) -> dict[int, int]:
        """Queue the trials that dead runners left, and return how often each may have been the cause.

        `blameless` is a run that is known to have ended for another reason.
        """
        with self.stored.turn():
            live, running = self.stored.live_runs(), self.running_numbers()
            owned = self._held_by(live, running)
            rows = {row.trial: row for row in self.stored.rows(TrialRow, ending=None) if row.trial not in owned}
            for number in sorted(running - owned):
                self.stored.set_waiting(number)
                row = rows.get(number)
                if row and row.run != blameless:
                    reached = None if row.phase in ("start", "import") else row.epochs or 0
                    row.runner_deaths = [*(row.runner_deaths or []), reached]
                    self.stored.write([row])
                    if live:
                        _log.info(f"Trial {number} is taken over, since its runner has stopped answering.")
        return {number: sum(epoch is not None for epoch in row.runner_deaths or []) for number, row in rows.items()}

    def running_numbers(self) -> set[int]:
        """List the trials that some nas-runner has begun, and that have not ended."""
        return self._ours_among(self.stored.optuna.running_numbers())

    def enqueue(self, configurations: list[Params]) -> None:
        with self.stored.turn():
            for params in configurations:
                self._study.enqueue_trial(params, skip_if_exists=True)

    def ask(self) -> TrialRecord | None:
        """Ask for the next trial, a queued one first; None if the total is reached or the space is exhausted."""
        with self.stored.turn():
            self.check_study_exists()
            self.stored.fill_deleted_trials()
            counts = self.stored.optuna.state_counts()
            if counts[TrialState.WAITING] or self.sampler_kind.needs_fresh_trials:
                self._expire_cache()
            begun = sum(counts.values()) - counts[TrialState.WAITING]
            if self.stopped or (self.total is not None and begun >= self.total + self._outside) or self.is_exhausted():
                return None
            trial = self._study.ask()
            earlier = self.stored.trial_row(trial.number)
            row = replace(earlier, run=self.run, phase="start", ending=None, reason=None, traceback=None, log_tail=None)
            record = TrialRecord(trial, row)
            self.flush([record])
        own = insides.params_enqueued_for(self.stored.stored_trial(trial.number)) if counts[TrialState.WAITING] else {}
        record.suggestions = Suggestions(own | trial.params, self._settings.fixed_params)
        if PARENT in trial.user_attrs and (first := self.stored.lineage(record.number)[0]) != record.number:
            record.ancestor = first
        if earlier.run is not None or record.ancestor is not None:
            self.retention.fetch_checkpoints(record.number)
            record.reports = dict(self.stored.stored_trial(record.number).intermediate_values)
        self._running[record.number] = record
        return record

    def is_exhausted(self) -> bool:
        if self.sampler_kind.is_exhausted is None:
            return False
        trials = self._space.fitting(self._study.get_trials(deepcopy=False))
        # An edit may have added choices to a parameter, which only a new trial can show.
        may_have_grown = not self._custom_sampler and self.stored.origin.edited
        if may_have_grown and any(trial.params.keys() - self._drawn_names for trial in trials):
            return False
        return all(trial.state != TrialState.WAITING for trial in trials) and self.sampler_kind.is_exhausted(trials)

    def is_leading(self, epoch: int, value: float) -> bool:
        if not self.leaders.top:
            return True
        reports = self.stored.stored_trial(self.leaders.top[0][0]).intermediate_values
        earlier = [reported for step, reported in sorted(reports.items()) if step <= epoch]
        return bool(earlier) and self._settings.objective.improves(value, earlier[-1])

    def twin_of(self, record: TrialRecord, architecture: str) -> int | None:
        """Find the other trial that has this architecture, or else mark it as this one's."""
        with self.stored.turn(), self._own_trial():
            self._expire_cache()
            trials = (trial for trial in self._study.get_trials(False) if trial.number != record.number)
            twin = next((own.number for own in trials if own.user_attrs.get(_ARCHITECTURE) == architecture), None)
            record.trial.set_user_attr(*((_ARCHITECTURE, architecture) if twin is None else (SAME_AS, twin)))
        return twin

    def call(self, record: TrialRecord, call: Call) -> Reply:
        if call.name == "study.stop":
            self.stopped = True
            return Reply()
        with self._own_trial():
            if call.name == "should_prune":
                return Reply(self._should_prune(record))
            reply = answer_call(record.trial, call, record.suggestions)
        if insides.is_changed_distribution(reply.error) and self.stored.origin.edited:
            problem = UsageError(
                f"The edited space changes the choices, kind or log scale of '{(call.arguments or {}).get('name')}', "
                "which Optuna cannot do within this study. Undo that, give the parameter a new name, or start another "
                "--study."
            )
            return Reply(error=problem)
        return reply

    def flush(self, records: Iterable[TrialRecord]) -> None:
        self.check_study_exists()
        records = list(records)
        for record in records:
            if record.has_earlier_epochs:
                for run in _runs_of([row.epoch for row in record.unsaved_epochs]):
                    self.stored.drop_epochs(record.number, run.start, run.stop)
        appended = [row for record in records for row in (*record.unsaved_epochs, *record.unsaved_readings)]
        self.stored.write([record.row for record in records if record.has_unsaved_row], appended)
        for record in records:
            record.mark_saved()
        self._save_reports(records)

    def requeue(self, record: TrialRecord) -> None:
        self._running.pop(record.number, None)
        self.flush([record])
        self.retention.share_checkpoints(record.number, at_once=True)
        with suppress(TrialGone), self._own_trial():
            self.stored.set_waiting(record.number)

    def requeue_strays(self) -> None:
        """Queue trials that no one runs, since an interrupt may strike between asking for a trial and starting it."""
        self.check_study_exists()
        with self.stored.turn():
            others, running = self.stored.live_runs() - {self.run}, self.running_numbers()
            for number in running - self._held_by(others, running):
                self.stored.set_waiting(number)

    def finish(self, record: TrialRecord, result: Finished) -> Finished:
        """Store how a trial ended and tell Optuna. Return the result as it was stored."""
        folder, number = self.stored.folder, record.number
        self._running.pop(number, None)
        with self._own_trial():
            constraints = record.trial.constraints if result.ending.has_result else {}
        values = result.best.values(self._settings.metric) if result.ending.has_result and result.best else None
        result = _judged(result, constraints)
        if result.ending is Ending.INFEASIBLE and not self._is_objective:
            values = None  # not complete, since optuna-dashboard would show it as the best
        record.note(result)
        if self.budget:
            self.budget.note(record.row)
        cap_log(folder.log(number))
        if result.ending.is_failure:
            record.row.log_tail = log_tail(folder.log(number))
        add_to_log(folder.log(number), record.account())
        self.retention.settle_files(number, keep_model=result.ending.has_result)
        self.flush([record])
        if record.has_earlier_epochs:
            self.stored.drop_epochs(number, record.row.epochs or 0)
        if result.ending is not Ending.ENDED_ELSEWHERE:
            result = self._tell(record, result, values)
        self.retention.clear_up(number)
        return result

    def check_study_exists(self) -> None:
        if not self.stored.still_exists():
            raise SearchError(
                f"The study '{self.stored.name}' was deleted or renamed while it ran, so the search stopped."
            )

    def _ours_among(self, trials: set[int]) -> set[int]:
        return {row.trial for row in self.stored.rows(TrialRow, trial=trials)} if self._is_objective else trials

    def _held_by(self, runs: set[int], trials: set[int]) -> set[int]:
        """Pick the trials that these runs hold, even with an ending, which is stored a moment before Optuna is told."""
        return {row.trial for row in self.stored.rows(TrialRow, run=runs, trial=trials)}

    def _tell(self, record: TrialRecord, result: Finished, values: list[float] | None) -> Finished:
        offer_artifacts(self.stored, record.number, record.row.architecture)
        self.stored.optuna.add_attributes(record.number, record.user_attributes())
        state = TrialState.COMPLETE if values else TrialState.FAIL if result.ending.is_failure else TrialState.PRUNED
        with self._own_trial():
            self.stopped |= insides.asks_to_stop(self._study, lambda: self._study.tell(record.trial, values, state))
        self._told += 1
        self._drawn_names.update(record.row.params or {})
        if result.ending.has_result and insides.constraints_func_of(self._custom_sampler):  # which `tell` has called
            result = _judged(result, self.stored.stored_trial(record.number).constraints)
            record.row.ending, record.row.reason = result.ending.value, result.reason
            self.flush([record])
        if values and result.ending.has_result and all(map(math.isfinite, values)):
            self.leaders.add(record.number, values)
        if result.ending.is_failure:
            self._failed.add(record.number)
        return result

    def _should_prune(self, record: TrialRecord) -> bool:
        pruner = self._study.pruner
        if self._pruners_view is None:
            return False
        if type(pruner) not in NEED_ONLY_REPORTS:
            self._save_reports([record])
            return pruner.prune(self._pruners_view, self.stored.stored_trial(record.number))
        version = len(self.leaders.values) + self._told
        if self._finished is None or self._finished[0] != version:
            self._finished = (version, self._study.get_trials(False, [TrialState.COMPLETE, TrialState.PRUNED]))
        running = [own.so_far() for own in self._running.values() if own is not record and own.ancestor is None]
        return pruner.prune(insides.with_trials(self._pruners_view, self._finished[1] + running), record.so_far())

    def _save_reports(self, records: list[TrialRecord]) -> None:
        if self._pruners_view is not None:  # or TPE would fail on them, not knowing which way they go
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
            if insides.is_told_already(error):
                raise TrialGone from error
            raise


def _judged(result: Finished, constraints: dict[str, float]) -> Finished:
    broken = broken_constraints(constraints)
    return (
        replace(result, ending=Ending.INFEASIBLE, reason=f"it breaks the constraint '{broken[0]}'")
        if broken
        else result
    )


def _runs_of(numbers: list[int]) -> list[range]:
    starts = [number for number in numbers if number - 1 not in numbers]
    stops = [number + 1 for number in numbers if number + 1 not in numbers]
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True)]
