"""Train an ensemble's members again: for longer on the rows that they had, or as they were on all the rows."""

import logging
import math
import shutil
from dataclasses import replace
from pathlib import Path

from nas_runner.answer.ensemble import blend, files_of, read_predictions, value_of
from nas_runner.answer.record import Answer
from nas_runner.answer.trainings import LONGER, Outcome, Trainings
from nas_runner.api.results import Candidate, Ensemble, Retrained
from nas_runner.data.scoring.metrics import error_in
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.protocol import MemberFiles
from nas_runner.options.table import RetrainOptions
from nas_runner.store.study import StoredStudy
from nas_runner.utils.words import counted

_log = logging.getLogger("nas_runner")


class EnsembleRetraining:
    def __init__(
        self, stored: StoredStudy, plan: Plan, options: RetrainOptions, trainings: Trainings, *, is_small: bool
    ) -> None:
        self._stored, self._plan, self._options, self._trainings = stored, plan, options, trainings
        # Between them, the models of several folds have trained on every row already.
        self._all_data = is_small and not plan.settings.folds if options.all_data is None else options.all_data

    def run(self, last: Answer, folder: Path) -> Answer:
        """Give the answer that follows `last`, with its new models in `folder`."""
        return self._on_all_rows(last, folder) if self._all_data else self._for_longer(last, folder)

    def _for_longer(self, last: Answer, folder: Path) -> Answer:
        """Each trial keeps the better of its old and its new models, and the weights are chosen anew."""
        stored, folds = self._stored, tuple(range(self._plan.settings.folds or 1))
        epochs, tasks = self._longer_epochs(last.trials, len(folds)), {}
        for trial in last.trials:
            task = replace(self._trainings.task(trial, "final"), epochs=epochs[trial], epochs_are_default=False)
            tasks[f"Trial {trial}"] = replace(task, partitions=folds, members=stored.folder.member(trial))
        _log.info(f"Training {counted(len(tasks), 'trial')} again, for up to {counted(max(epochs.values()), 'epoch')}.")
        work = max(epochs[trial] / self._trainings.as_searched(trial).epochs for trial in last.trials)
        finals = self._trainings.run(tasks, work=work)
        if not finals:
            raise self._trainings.failure("The ensemble")
        files = files_of(stored, last)
        new = {run.trial: MemberFiles(path, run.trial) for path, run in finals.items()}
        before, after = self._values(files, last.metric), self._values(new, last.metric)
        errors = {trial: error_in(last.metric, value) for trial, value in before.items()}
        trained = {member.trial: member.epochs for member in last.members}
        peaks = {run.trial: run.best.epoch + 1 if run.best else run.epochs for run in finals.values()}
        for trial, value in after.items():
            if error_in(last.metric, value) < errors.get(trial, math.inf):
                errors[trial], files[trial] = error_in(last.metric, value), MemberFiles(folder, trial)
                trained[trial] = epochs[trial], peaks[trial]
                for path in new[trial].on_disk():
                    shutil.copy(path, folder)
        stored.files.share(folder)
        answer = blend(stored, {trial: files[trial] for trial in sorted(errors, key=errors.__getitem__)})
        assert answer and answer.ensemble
        ensemble: Ensemble = answer.ensemble | {"candidates": last.chosen_from, "halfway_value": None}
        table = [Candidate(trial=n, value=before[n], reruns=[after[n]], mean=after[n]) for n in after if n in before]
        members = [replace(member, epochs=trained[member.trial]) for member in answer.members]
        answer = replace(answer, members=members, chosen_from=last.chosen_from, choice=last.choice, ensemble=ensemble)
        return replace(answer, retrained=self._summary(answer, max(epochs.values()), table))

    def _on_all_rows(self, last: Answer, folder: Path) -> Answer:
        """Each model follows its own schedule up to its best epoch. The weights and the calibration stay."""
        tasks = {}
        for place, member in enumerate(last.members):
            task = self._trainings.up_to_its_best(member, f"final {place}", self._options.epochs)
            tasks[f"Trial {member.trial}, model {place},"] = replace(task, members=MemberFiles(folder, member.trial))
        _log.info(f"Training {counted(len(tasks), 'model')} again, on all the data.")
        work = max(task.epochs for task in tasks.values()) / self._plan.settings.planned_epochs
        finals = self._trainings.run(tasks, work=2 * work)
        models = {place: self._trainings.finished_model(task, finals) for place, task in enumerate(tasks.values())}
        members, finished = list(last.members), {place: model for place, model in models.items() if model}
        if not finished:
            raise self._trainings.failure("The ensemble")
        if len(finished) < len(tasks):
            _log.warning(f"{len(tasks) - len(finished)} of the {len(tasks)} models stay as they were.")
        for place, model in finished.items():
            name = self._stored.folder.name_of(shutil.copyfile(model, folder / f"{place}.keras"))
            members[place] = replace(members[place], model=name, saw_validation=True)
        answer = last.unscored(members)
        return replace(answer, retrained=self._summary(answer, max(run.epochs for run in finals.values()), []))

    def _longer_epochs(self, trials: list[int], folds: int) -> dict[int, int]:
        """Give each trial twice its epochs, or as many as the time allows."""
        runs = [*map(self._trainings.as_searched, trials)]
        wanted = {run.trial: self._options.epochs or LONGER * self._planned(run) for run in runs}
        seconds = self._trainings.seconds_to_plan() * min(len(self._plan.slots), len(runs)) / folds
        for_epochs = seconds - sum(run.other_seconds for run in runs)
        share = min(1, for_epochs / max(1e-6, sum(wanted[run.trial] * run.epoch_seconds for run in runs)))
        return {trial: max(1, int(share * epochs)) for trial, epochs in wanted.items()}

    def _planned(self, run: Outcome) -> int:
        return max(run.epochs, self._plan.settings.planned_epochs) if run.ran_out_of_time else run.epochs

    def _values(self, files: dict[int, MemberFiles], metric: str) -> dict[int, float]:
        found = read_predictions(self._stored, files)
        return {trial: value_of(self._stored, held_out, metric) for trial, held_out in found.items()}

    def _summary(self, answer: Answer, epochs: int, candidates: list[Candidate]) -> Retrained:
        return {
            "trial": answer.trial,
            "metric": answer.metric,
            "candidates": candidates,
            "epochs": epochs,
            "ensemble": len(answer.members),
            "all_data": self._all_data,
            "ensemble_values": [],
        }
