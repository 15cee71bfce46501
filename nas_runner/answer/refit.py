"""Fit an answer's models to later data, and compare them with the earlier ones on rows that neither has seen."""

import logging
import shutil
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from nas_runner.answer.files import data_of
from nas_runner.answer.intervals import with_intervals
from nas_runner.answer.predict import UnknownLabels, score_samples
from nas_runner.answer.record import Answer, LaterData, Member
from nas_runner.answer.runners import of_answer
from nas_runner.answer.trainings import Trainings
from nas_runner.api.results import Comparison, Metrics, Retrained
from nas_runner.data.dataset import Dataset, Samples
from nas_runner.data.later_rows import LaterRows
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array
from nas_runner.data.pixels import decoding_into
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.jobs.ensure_data import preparing
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.protocol import MemberFiles
from nas_runner.options.table import RetrainOptions
from nas_runner.store.study import StoredStudy
from nas_runner.utils.words import counted, log_notes

_log = logging.getLogger("nas_runner")


class Refit:
    """The trials, their weights and their epochs stay. The preprocessing and the models are learned anew."""

    def __init__(
        self, stored: StoredStudy, plan: Plan, options: RetrainOptions, trainings: Trainings, in_use: Answer
    ) -> None:
        self._stored, self._plan, self._options, self._trainings = stored, plan, options, trainings
        self._in_use, self._file = in_use, Path(str(options.data))
        manifest, self._earlier = data_of(stored, in_use)
        if not (plan.space.kind.is_native and manifest and isinstance(manifest.splits.get("train"), Split)):
            raise UsageError(
                "--data needs a space with arrays that nas-runner holds, not a script or a pipeline. Start a study on "
                f"the new data with --warm-start '{stored.name}', which tries this one's best parameters first."
            )
        notes: list[str] = []
        with decoding_into(stored.folder.path):
            self._rows = LaterRows.read(self._file, manifest, notes)
        # What a later file's reader warns of is in the way of predicting, and not of learning.
        log_notes([note for note in notes if "cannot be trusted" not in note])

    def run(self, last: Answer, folder: Path) -> Answer:
        """Give the answer that follows `last`, with its models in `folder`."""
        rows, last, parts = self._rows, with_intervals(self._stored, last), None
        if Manifest.read(self._earlier):
            rows.require_alike(self._earlier)
            parts = rows.set_aside(self._earlier, self._plan.settings)
        if parts is None:
            return self._uncompared(last, folder, f"{self._file.name} has too few rows that the old model has not seen")
        kept, held = parts
        try:
            before = self._scores(self._in_use, held)
        except UnknownLabels:
            return self._uncompared(last, folder, "the new rows have only classes that the old model does not know")
        unit = rows.manifest.problem.unit
        _log.info(f"To compare the old model with the new, {len(held):,} of the new {unit}s are set aside at first.")
        is_final = self._options.all_data is False
        answer = self._fit(last, rows.only(kept), folder if is_final else folder.with_name(f"{folder.name}-part"))
        comparison = Comparison(rows=len(held), old=before, new=self._scores(answer, held))
        answer = answer if is_final else self._fit(last, rows.dataset, folder)
        assert answer.retrained
        return replace(answer, retrained=answer.retrained | {"comparison": comparison, "all_data": not is_final})

    def _uncompared(self, last: Answer, folder: Path, why: str) -> Answer:
        _log.warning(
            f"The old and the new model are not compared, since {why}. `evaluate` can score a model on another file."
        )
        return self._fit(last, self._rows.dataset, folder)

    def _fit(self, last: Answer, dataset: Dataset, folder: Path) -> Answer:
        stored, plan, trainings = self._stored, self._plan, self._trainings
        data = folder.with_name(f"{folder.name}-data")  # beside the models, which alone other hosts need
        manifest = self._prepare(dataset, data)
        tasks = {}
        for place, member in enumerate(last.members):
            task = trainings.up_to_its_best(member, f"{manifest.digest} {place}", self._options.epochs)
            task = replace(task, data=data, members=MemberFiles(folder, member.trial) if last.ensemble else None)
            tasks[f"Trial {member.trial}, model {place},"] = task
        size = counted(manifest.rows["train"], manifest.problem.unit)
        _log.info(f"Training {counted(len(tasks), 'model')} on {size}.")
        growth = manifest.rows["train"] / self._rows.manifest.rows["train"]
        longest = max(task.epochs for task in tasks.values())
        finals = trainings.run(tasks, work=2 * growth * longest / plan.settings.planned_epochs)
        members = []
        folder.mkdir(exist_ok=True)
        for place, (member, task) in enumerate(zip(last.members, tasks.values(), strict=True)):
            work = trainings.folder_for(task)
            if (model := trainings.finished_model(task, finals)) is None:
                raise trainings.failure(f"Trial {member.trial}")
            name = stored.folder.name_of(shutil.copyfile(model, folder / f"{place}.keras"))
            members.append(Member(member.trial, name, member.weight, True, (task.epochs, finals[work].epochs)))
        retrained: Retrained = {
            "trial": last.trial,
            "metric": last.metric,
            "candidates": [],
            "epochs": max(run.epochs for run in finals.values()),
            "ensemble": len(members),
            "all_data": True,
            "ensemble_values": [],
            "data": self._file.name,
        }
        later = LaterData(stored.folder.name_of(data), manifest.as_dict())
        return replace(last.unscored(members), retrained=retrained, intervals=last.intervals, later_data=later)

    def _prepare(self, dataset: Dataset, folder: Path) -> Manifest:
        options = replace(self._plan.settings, folds=None, chooses_split=False, task=None)
        write = preparing(dataset, folder, options, self._plan.space)
        return write([], scale=self._stored.origin.scale or "all", holds_out=False)

    def _scores(self, answer: Answer, ends: Array) -> Metrics:
        model, dataset = of_answer(self._stored, answer), self._rows.dataset
        usable = ends if dataset.usable else None
        split = self._rows.split if dataset.usable else self._rows.split.map(itemgetter(ends))
        recipe = model.manifest.recipe if model.manifest else None
        x = recipe.as_inputs(split.x, []) if recipe else split.x
        scores = score_samples(model, Samples(x, None, usable, history=dataset.histories.get("train")), split.y)
        # Each model has that one in a scale of its own.
        return {name: value for name, value in scores["scores"].items() if name != "scaled_mse"}
