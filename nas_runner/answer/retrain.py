"""Rerun a study's best trials so that a lucky one does not win, then train the winner in full."""

import logging
import math
import shutil
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from nas_runner.answer.trainings import Training, Trainings
from nas_runner.api.results import Candidate, Retrained
from nas_runner.data.manifest import Manifest
from nas_runner.data.partitions import SMALL_ROWS
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs import inputs
from nas_runner.jobs.ensure_data import ensure_data
from nas_runner.jobs.isolation.base import Isolation
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.protocol import Best, Objective, TrialTask
from nas_runner.jobs.runner import own_isolation
from nas_runner.jobs.slots import slots_for
from nas_runner.options.table import RetrainOptions
from nas_runner.store.ranking import ranked
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import atomic_write, remove
from nas_runner.utils.seeds import derive_seed
from nas_runner.utils.words import counted

_CONTEST_SHARE = 0.4  # of a --timeout
_SAFETY = 0.85
_LONGER = 2
_MOST_MEMBERS = 6
_log = logging.getLogger("nas_runner")


def retrain(stored: StoredStudy, options: RetrainOptions) -> None:
    began, order = time.time(), stored.ranked()
    if not order or stored.key is None:
        raise UsageError(f"The study '{stored.name}' has no complete trial that nas-runner ran. Search first.")
    if options.trial is not None and options.trial not in order:
        raise UsageError(
            f"Trial {options.trial} is not a complete trial of '{stored.name}'. See {stored.command('show')}."
        )
    settings, space, origin = inputs.stored_inputs(stored)
    settings, folder = replace(settings, workers=options.workers, trials=None), stored.folder
    folder.create()
    folder.clear_drafts()
    with (
        own_isolation(space.program(settings.backend, Path(origin.directory), folder.log("template"))) as isolation,
        Gpus() as gpus,
    ):
        ensure_data(settings, space, origin, folder, isolation)
        isolation.wait_until_ready()
        slots, deadline = slots_for(settings, gpus, isolation), options.timeout and began + options.timeout
        plan = Plan(settings, space, folder, slots, deadline, origin.probe_seconds)
        candidates = order[: options.top] if options.trial is None else [options.trial]
        outcome, members = _Retraining(stored, plan, options, isolation).run(candidates)
        with atomic_write(folder.retrained) as draft:
            draft.mkdir()
            for number, member in enumerate(members):
                shutil.copyfile(member, draft / f"{number}.keras")
    stored.files.share(folder.retrained)
    stored.set_result("retrained", {**outcome, "best_trial": order[0]})
    remove(folder.retraining)


class _Retraining:
    def __init__(self, stored: StoredStudy, plan: Plan, options: RetrainOptions, isolation: Isolation) -> None:
        self._stored, self._plan, self._options = stored, plan, options
        self._trainings, self._manifest = Trainings(stored, plan, isolation), Manifest.read(plan.folder.data)
        rows = self._manifest.rows if self._manifest else {}
        can_join = plan.space.kind.is_native and {"train", "validation"} <= rows.keys()
        if options.all_data and not can_join:
            raise UsageError("--all-data needs a space with arrays that nas-runner holds, not a script or a pipeline.")
        self._is_small = can_join and rows["train"] <= SMALL_ROWS
        self._all_data = self._is_small if options.all_data is None else options.all_data
        self._growth = 1 / (1 - plan.settings.validation_split) if self._all_data else 1  # of the training rows

    def run(self, candidates: list[int]) -> tuple[Retrained, list[Path]]:
        searched = {number: self._as_searched(number) for number in candidates}
        reruns = self._contest(list(searched.values()))
        bests = {number: [run.best for run in runs if run.best] for number, runs in reruns.items()}
        means = {number: statistics.fmean(best.value for best in own) for number, own in bests.items()}
        # The loss settles a tie, as between accuracies on few rows.
        scores = {n: [means[n], sum(best.metrics.get("val_loss", 0) for best in own)] for n, own in bests.items()}
        winner = next(iter(ranked(scores, [self._stored.directions[0], "minimize"])), candidates[0])
        finals = self._train_winner(winner, *self._size([*reruns.get(winner, []), searched[winner]]))
        members = [model for model in finals if model.exists()]
        if not members:
            raise SearchError(
                f"Trial {winner} gave no model that could be saved, so the study's models are as they were."
            )
        values = self._stored.optuna.values()
        table = [
            Candidate(trial=n, value=values[n][0], reruns=[best.value for best in bests.get(n, [])], mean=means.get(n))
            for n in candidates
        ]
        return {
            "trial": winner,
            "metric": self._plan.settings.metric[0],
            "candidates": table,
            "epochs": max(run.epochs for run in finals.values()),
            "ensemble": len(members),
            "all_data": self._all_data,
            "ensemble_values": [] if self._all_data else [run.best.value for run in finals.values() if run.best],
        }, members

    def _as_searched(self, number: int) -> Training:
        row, folds = self._stored.trial_row(number), self._plan.settings.folds or 1
        epochs, pace = (row.epochs or 1) // folds, row.epoch_seconds or 0.0
        seconds = sum((row.phase_seconds or {}).values()) / folds
        best = None if row.best_epoch is None else Best(row.best_epoch, 0.0, {})
        return Training(number, best, epochs, pace, max(0.0, seconds - epochs * pace))

    def _contest(self, candidates: list[Training]) -> dict[int, list[Training]]:
        """Rerun the candidates with new seeds, and small data with new splits, as far as the time allows.

        The search's own scores take no part, since they were picked for being high.
        """
        budget, rounds = _CONTEST_SHARE * self._trainings.seconds_left() * len(self._plan.slots), 0
        while len(candidates) > 1:
            round_seconds = max(1e-3, sum(run.seconds(run.epochs) for run in candidates))
            rounds = int(min(self._options.seeds, budget / round_seconds))
            if rounds:
                break
            candidates = candidates[:-1]
        if rounds < 1:
            return {}
        numbers = [run.trial for run in candidates]
        _log.info(f"Training trials {', '.join(map(str, numbers))} again, {counted(rounds, 'time')} each.")
        splits = self._manifest.partitions if self._manifest else 1
        tasks = {
            f"Trial {number}, rerun {i},": replace(self._task(number, f"rerun {i}"), partitions=((i + 1) % splits,))
            for i in range(rounds)
            for number in numbers
        }
        reruns = defaultdict(list)
        for run in self._trainings.run(tasks).values():
            reruns[run.trial].append(run)
        most = max(map(len, reruns.values()), default=0)
        return {number: runs for number, runs in reruns.items() if len(runs) == most}  # one that failed is out

    def _size(self, runs: list[Training]) -> tuple[int, int]:
        """Choose the final training's epochs and number of models, within the time that is left."""
        options, settings, workers = self._options, self._plan.settings, len(self._plan.slots)
        run = runs[0]  # a rerun, if there was one, shows the machine's speed now
        planned = max(1, *(run.epochs for run in runs))
        peak = statistics.fmean(run.best.epoch + 1 if run.best else run.epochs for run in runs)
        # With no validation rows to pick the best epoch, a model that peaks early must not go on much longer.
        # A classifier's loss overfits well before its accuracy does.
        least = planned if self._manifest and self._manifest.classes else planned / 2
        epochs = options.epochs or round(max(least, _LONGER * peak) if self._all_data else _LONGER * planned)
        count, left = options.ensemble or 1, _SAFETY * self._trainings.seconds_left()
        has_other_aims = settings.limits or len(settings.metric) > 1
        if options.timeout and not options.ensemble and self._is_small and not has_other_aims:
            count = min(_MOST_MEMBERS, workers * max(1, int(left / max(1e-3, run.seconds(epochs * self._growth)))))
        seconds_each = left / math.ceil(count / workers) - run.other_seconds
        affordable = seconds_each / max(1e-6, run.epoch_seconds * self._growth)
        return int(max(1, min(epochs, affordable))), count

    def _train_winner(self, winner: int, epochs: int, count: int) -> dict[Path, Training]:
        data = "all the data" if self._all_data else "the training data"
        _log.info(f"Trial {winner} wins. Training {counted(count, 'model')} for {counted(epochs, 'epoch')} on {data}.")
        keeps_own_epochs = self._plan.space.kind.is_objective and not self._options.epochs
        tasks = {}
        for index in range(count):
            task = replace(self._task(winner, f"final {index}"), epochs=epochs, epochs_are_default=keeps_own_epochs)
            if self._all_data:
                objective = Objective("loss", maximize=False)
                task = replace(task, all_data=True, objective=objective, metrics=(), patience=None)
            tasks[f"Trial {winner}, final {index},"] = task
        finals = self._trainings.run(tasks, work=self._growth * epochs / max(1, self._as_searched(winner).epochs))
        if not finals:
            raise SearchError(
                f"The winner could not be trained ({self._trainings.last_problem}), "
                "so the study's models are as they were."
            )
        return finals

    def _task(self, number: int, name: str) -> TrialTask:
        return replace(self._plan.rerun(number), seed=derive_seed(self._plan.settings.seed, "retrain", name))
