"""Rerun a study's best trials so that a lucky one does not win, then train the winner in full."""

import logging
import math
import shutil
import statistics
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from nas_runner.answer.choosing import of_trial
from nas_runner.answer.record import Answer, Member
from nas_runner.answer.trainings import LONGER, Outcome, Trainings, on_all_data
from nas_runner.api.results import Candidate, Retrained
from nas_runner.data.manifest import Manifest
from nas_runner.errors import SearchError
from nas_runner.jobs.plan import SCRATCH_MODEL, Plan
from nas_runner.jobs.protocol import MAX_EPOCHS, TrialTask
from nas_runner.jobs.slots import make_slots
from nas_runner.options.table import RetrainOptions
from nas_runner.store.ranking import ranked
from nas_runner.store.study import StoredStudy
from nas_runner.utils.words import counted

_CONTEST_SHARE = 0.4  # of a --timeout
_MOST_MEMBERS = 6
_log = logging.getLogger("nas_runner")


class TrialRetraining:
    def __init__(
        self, stored: StoredStudy, plan: Plan, options: RetrainOptions, trainings: Trainings, *, is_small: bool
    ) -> None:
        self._stored, self._plan, self._options, self._trainings = stored, plan, options, trainings
        self._manifest, self._is_small = Manifest.read(plan.folder.data), is_small
        self._all_data = is_small if options.all_data is None else options.all_data
        self._growth = 1 / (1 - plan.settings.validation_split) if self._all_data else 1  # of the training rows

    def run(self, last: Answer, folder: Path) -> Answer:
        """Give the answer that follows `last`, with its models in `folder`."""
        stored, options = self._stored, self._options
        superseded = stored.superseded()
        order = [number for number in stored.ranked() if number not in superseded]
        candidates = order[: options.top] if options.trial is None else [options.trial]
        searched = {number: self._trainings.as_searched(number) for number in candidates}
        reruns = self._contest(list(searched.values()))
        bests = {number: [run.best for run in runs if run.best] for number, runs in reruns.items()}
        means = {number: statistics.fmean(best.value for best in own) for number, own in bests.items()}
        # The loss settles a tie, as between accuracies on few rows.
        scores = {n: [means[n], sum(best.metrics.get("val_loss", 0) for best in own)] for n, own in bests.items()}
        winner = next(iter(ranked(scores, [stored.directions[0], "minimize"])), candidates[0])

        epochs, count = self._size([*reruns.get(winner, []), searched[winner]])
        finals = self._train_winner(winner, epochs, count)
        finals = {work: run for work, run in finals.items() if (work / SCRATCH_MODEL).exists()}
        if not finals:
            raise SearchError(f"Trial {winner} gave no model that could be saved, so the study's answer is as it was.")
        members = []
        for number, (work, run) in enumerate(finals.items()):
            model = shutil.copyfile(work / SCRATCH_MODEL, folder / f"{number}.keras")
            trained = epochs, run.best.epoch + 1 if run.best else run.epochs
            members.append(Member(winner, stored.folder.name_of(model), 1.0, self._all_data, trained))
        scored = [] if self._all_data else [run.best for run in finals.values() if run.best]
        values, metric = stored.optuna.values(), self._plan.settings.metric[0]
        table = [
            Candidate(trial=n, value=values[n][0], reruns=[best.value for best in bests.get(n, [])], mean=means.get(n))
            for n in candidates
        ]
        retrained: Retrained = {
            "trial": winner,
            "metric": metric,
            "candidates": table,
            "epochs": max(run.epochs for run in finals.values()),
            "ensemble": len(members),
            "all_data": self._all_data,
            "ensemble_values": [best.value for best in scored],
        }
        threshold = of_trial(stored, winner).threshold
        if threshold is not None and scored:
            threshold = statistics.fmean(best.metrics.get("threshold", threshold) for best in scored)
        answer = Answer(members, last.chosen_from, last.choice, metric, threshold=threshold, retrained=retrained)
        # The mean of several models has a score of its own, which is not known here.
        return replace(answer, value=scored[0].value, metrics=scored[0].metrics) if len(scored) == 1 else answer

    def _contest(self, candidates: list[Outcome]) -> dict[int, list[Outcome]]:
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
            f"Trial {number}, rerun {i},": replace(
                self._trainings.task(number, f"rerun {i}"), partitions=((i + 1) % splits,)
            )
            for i in range(rounds)
            for number in numbers
        }
        reruns = defaultdict(list)
        for run in self._trainings.run(tasks).values():
            reruns[run.trial].append(run)
        most = max(map(len, reruns.values()), default=0)
        return {number: runs for number, runs in reruns.items() if len(runs) == most}  # one that failed is out

    def _size(self, runs: list[Outcome]) -> tuple[int, int]:
        """Choose the final training's epochs and number of models, within the time that is left."""
        options, settings, workers = self._options, self._plan.settings, len(self._plan.slots)
        run = runs[0]  # a rerun, if there was one, shows the machine's speed now
        planned = max(1, *(run.epochs for run in runs))
        peak = statistics.fmean(run.best.epoch + 1 if run.best else run.epochs for run in runs)
        # With no validation rows to pick the best epoch, a model that peaks early must not go on much longer.
        # A classifier's loss overfits well before its accuracy does.
        least = planned if self._manifest and self._manifest.classes else planned / 2
        epochs = options.epochs or round(max(least, LONGER * peak) if self._all_data else LONGER * planned)
        count, left = options.ensemble or 1, self._trainings.seconds_to_plan()
        has_other_aims = settings.limits or len(settings.metric) > 1
        if options.timeout and not options.ensemble and self._is_small and not has_other_aims:
            count = min(_MOST_MEMBERS, workers * max(1, int(left / max(1e-3, run.seconds(epochs * self._growth)))))
        seconds_each = left / math.ceil(count / workers) - run.other_seconds
        affordable = seconds_each / max(1e-6, run.epoch_seconds * self._growth)
        return int(max(1, min(epochs, affordable))), count

    def _train_winner(self, winner: int, epochs: int, count: int) -> dict[Path, Outcome]:
        data = "all the data" if self._all_data else "the training data"
        _log.info(f"Trial {winner} wins. Training {counted(count, 'model')} for {counted(epochs, 'epoch')} on {data}.")
        keeps_own_epochs = self._plan.space.kind.is_objective and not self._options.epochs
        tasks = {}
        for index in range(count):
            task = replace(
                self._trainings.task(winner, f"final {index}"), epochs=epochs, epochs_are_default=keeps_own_epochs
            )
            if index == 0 and self._options.trial is not None:
                task = self._as_in_the_search(task)
            tasks[f"Trial {winner}, final {index},"] = on_all_data(task) if self._all_data else task
        work = max(len(task.partitions) for task in tasks.values()) * self._growth * epochs
        # The number of threads decides the order of sums, so a trial that is to be repeated gets as many as it had.
        is_repeat = self._is_repeat(winner, epochs) and count == 1 and not self._plan.slots[0].gpu
        slots = make_slots(self._stored.settings_of(winner).workers or 1)[:1] if is_repeat else []
        slots = [replace(slot, gpu=self._plan.slots[0].gpu) for slot in slots]
        work /= max(1, self._trainings.as_searched(winner).epochs)
        finals = self._trainings.run(tasks, work=work, slots=slots)
        if not finals:
            raise self._trainings.failure("The winner")
        return finals

    def _as_in_the_search(self, task: TrialTask) -> TrialTask:
        """Give a named trial its own seed. With its own epochs and rows too, it then gets its own score again."""
        stored = self._stored
        then = stored.settings_of(task.number)
        task = replace(task, seed=then.seed_of(stored.lineage(task.number)[0]), patience=then.patience)
        is_repeat = self._is_repeat(task.number, task.epochs)
        return replace(task, partitions=tuple(range(then.folds or 1))) if is_repeat else task

    def _is_repeat(self, number: int, epochs: int) -> bool:
        own = self._stored.attributes(number).get(MAX_EPOCHS)
        return self._options.trial is not None and not self._all_data and epochs == own
