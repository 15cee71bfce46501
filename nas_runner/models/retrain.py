"""Rerun a study's best trials so that a lucky one does not win, then train the winner in full."""

import logging
import math
import statistics
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nas_runner.data.manifest import Manifest
from nas_runner.data.partitions import SMALL_ROWS
from nas_runner.errors import SearchError, UsageError
from nas_runner.isolation.base import Isolation
from nas_runner.jobs.ensure_data import ensure_data
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.runner import FixedParamsResponder, PendingJob, own_isolation, run_all
from nas_runner.jobs.slots import slots_for
from nas_runner.protocol import Best, Ending, Epoch, Objective
from nas_runner.settings import inputs
from nas_runner.store.ranking import ranked
from nas_runner.store.study import StoredStudy
from nas_runner.telemetry.gpu import Gpus
from nas_runner.utils.files import atomic_write
from nas_runner.utils.seeds import derive_seed

_CONTEST_SHARE = 0.4  # of a --timeout
_SAFETY = 0.85
_LONGER = 2
_MOST_MEMBERS = 6
_log = logging.getLogger("nas_runner")


@dataclass(frozen=True)
class RetrainOptions:
    top: int = 3
    seeds: int = 3
    trial: int | None = None
    epochs: int | None = None
    timeout: float | None = None
    ensemble: int | None = None
    all_data: bool | None = None
    workers: int | None = None


@dataclass(frozen=True)
class _Run:
    """One training of one trial's parameters."""

    trial: int
    best: Best | None
    epochs: int
    epoch_seconds: float
    other_seconds: float
    model: Path | None = None

    def seconds(self, epochs: float) -> float:
        return self.other_seconds + epochs * self.epoch_seconds


def retrain(stored: StoredStudy, wishes: RetrainOptions) -> None:
    began, order = time.time(), stored.ranked()
    if not order or stored.key is None:
        raise UsageError(f"The study '{stored.name}' has no complete trial of nas-runner's to retrain. Search first.")
    if wishes.trial is not None and wishes.trial not in order:
        raise UsageError(f"Trial {wishes.trial} is not a complete trial of '{stored.name}'. See `nas-runner show`.")
    settings, space, origin = inputs.stored_inputs(stored)
    settings = replace(settings, workers=wishes.workers, trials=None)
    (folder := stored.folder).create()
    with (
        own_isolation(space.program(Path(origin.directory), folder.log("template"))) as isolation,
        Gpus() as gpus,
        tempfile.TemporaryDirectory(dir=folder.path, prefix=".draft-") as scratch,
    ):
        ensure_data(settings, space, origin, folder, isolation)
        isolation.wait_until_ready()
        slots, deadline = slots_for(settings, gpus, isolation), wishes.timeout and began + wishes.timeout
        plan = Plan(settings, space, folder, slots, deadline, origin.probe_seconds)
        retraining = _Retraining(stored, plan, wishes, isolation, Path(scratch))
        document, members = retraining.run(order[: wishes.top] if wishes.trial is None else [wishes.trial])
        with atomic_write(folder.retrained) as draft:
            draft.mkdir()
            for number, member in enumerate(members):
                member.rename(draft / f"{number}.keras")
    stored.files.share(folder.retrained)
    stored.set_result("retrained", document | {"best_trial": order[0]})


class _Retraining:
    def __init__(
        self, stored: StoredStudy, plan: Plan, wishes: RetrainOptions, isolation: Isolation, scratch: Path
    ) -> None:
        self._stored, self._plan, self._wishes = stored, plan, wishes
        self._isolation, self._scratch = isolation, scratch
        self._manifest = manifest = Manifest.read(plan.folder.data)
        self._metric = plan.settings.metric[0]
        can_join = bool(
            manifest and plan.space.source.kind == "space" and {"train", "validation"} <= manifest.rows.keys()
        )
        if wishes.all_data and not can_join:
            raise UsageError("--all-data needs a space with arrays that nas-runner holds, not a script or a pipeline.")
        self._is_small = can_join and manifest is not None and manifest.rows["train"] <= SMALL_ROWS
        self._all_data = self._is_small if wishes.all_data is None else wishes.all_data

    def run(self, candidates: list[int]) -> tuple[dict[str, Any], list[Path]]:
        searched = {number: self._as_searched(number) for number in candidates}
        reruns = self._contest(list(searched.values()))
        bests = {number: [run.best for run in runs if run.best] for number, runs in reruns.items()}
        means = {number: statistics.fmean(best.value for best in own) for number, own in bests.items()}
        # The loss settles a tie, as between accuracies on few rows.
        scores = {n: [means[n], sum(best.metrics.get("val_loss", 0) for best in own)] for n, own in bests.items()}
        winner = next(iter(ranked(scores, [self._stored.directions[0], "minimize"])), candidates[0])
        epochs, count = self._size([*reruns.get(winner, []), searched[winner]])
        data = "all the data" if self._all_data else "the training data"
        _log.info(f"Trial {winner} wins. Training {count} model{'s' * (count > 1)} for {epochs} epochs on {data}.")
        changes: dict[str, Any] = {
            "epochs": epochs,
            "epochs_are_default": self._plan.space.source.is_objective and not self._wishes.epochs,
        }
        if self._all_data:
            changes |= {
                "all_data": True,
                "objective": Objective("loss", maximize=False),
                "metrics": (),
                "patience": None,
            }
        finals = self._run_all([(winner, f"final {index}", changes) for index in range(count)], strict=True)
        if not (members := [run.model for run in finals if run.model and run.model.exists()]):
            raise SearchError(
                f"Trial {winner} gave no model that could be saved, so the study's models are as they were."
            )
        values = self._stored.optuna.values()
        table = [
            {
                "trial": n,
                "value": values[n][0],
                "reruns": [best.value for best in bests.get(n, [])],
                "mean": means.get(n),
            }
            for n in candidates
        ]
        return {
            "trial": winner,
            "metric": self._metric,
            "candidates": table,
            "epochs": max(run.epochs for run in finals),
            "ensemble": len(members),
            "all_data": self._all_data,
            "ensemble_values": [] if self._all_data else [run.best.value for run in finals if run.best],
        }, members

    def _as_searched(self, number: int) -> _Run:
        row, folds = self._stored.trial_row(number), self._plan.settings.folds or 1
        epochs, pace = (row.get("epochs") or 1) // folds, row.get("epoch_seconds") or 0.0
        seconds = sum((row.get("phase_seconds") or {}).values()) / folds
        best = Best(row["best_epoch"], 0.0, {}) if row.get("best_epoch") is not None else None
        return _Run(number, best, epochs, pace, max(0.0, seconds - epochs * pace))

    def _contest(self, candidates: list[_Run]) -> dict[int, list[_Run]]:
        """The search's own scores take no part, since they were picked for being high. Small data is split anew."""
        budget, rounds = _CONTEST_SHARE * self._seconds_left() * len(self._plan.slots), 0
        while len(candidates) > 1:
            if rounds := int(
                min(self._wishes.seeds, budget / max(1e-3, sum(run.seconds(run.epochs) for run in candidates)))
            ):
                break
            candidates = candidates[:-1]
        if not rounds:
            return {}
        _log.info(
            f"Rerunning trials {', '.join(str(run.trial) for run in candidates)}, {rounds} time{'s' * (rounds > 1)} "
            "each."
        )
        splits = self._manifest.partitions if self._manifest else 1
        jobs = [
            (run.trial, f"rerun {i}", {"partitions": ((i + 1) % splits,)}) for i in range(rounds) for run in candidates
        ]
        reruns = defaultdict(list)
        for run in self._run_all(jobs, strict=False):
            reruns[run.trial].append(run)
        most = max(map(len, reruns.values()), default=0)
        return {number: runs for number, runs in reruns.items() if len(runs) == most}  # one that failed is out

    def _size(self, runs: list[_Run]) -> tuple[int, int]:
        """The final training's epochs and models, within the time that is left."""
        wishes, settings, workers = self._wishes, self._plan.settings, len(self._plan.slots)
        run = runs[0]  # a rerun, if there was one, shows the machine's speed now
        planned, peak = (
            max(1, *(run.epochs for run in runs)),
            statistics.fmean(run.best.epoch + 1 if run.best else run.epochs for run in runs),
        )
        # With no validation rows to pick the best epoch, a model that peaks early must not go on much longer.
        # A classifier's loss overfits well before its accuracy does.
        least = planned if self._manifest and self._manifest.classes else planned / 2
        epochs = wishes.epochs or round(max(least, _LONGER * peak) if self._all_data else _LONGER * planned)
        growth, left = 1 / (1 - settings.validation_split) if self._all_data else 1, _SAFETY * self._seconds_left()
        count = wishes.ensemble or 1
        if wishes.timeout and not wishes.ensemble and self._is_small and not (settings.limits or settings.metric[1:]):
            count = min(_MOST_MEMBERS, workers * max(1, int(left / max(1e-3, run.seconds(epochs * growth)))))
        affordable = (left / math.ceil(count / workers) - run.other_seconds) / max(1e-6, run.epoch_seconds * growth)
        return int(max(1, min(epochs, affordable))), count

    def _run_all(self, jobs: list[tuple[int, str, dict[str, Any]]], *, strict: bool) -> list[_Run]:
        """Those that gave a result. If `strict`, there must be one."""
        plan, trials, runs, problem = self._plan, {}, [], "the time was up"
        if len(jobs) == 1 and plan.slots[1:] and plan.slots[0].gpu in (None, ""):
            plan = replace(
                plan, slots=[replace(plan.slots[0], threads=sum(slot.threads for slot in plan.slots), cores=())]
            )

        def errand_for(trial: int, name: str, changes: dict[str, Any]) -> PendingJob:
            folder, seed = self._scratch / f"{trial} {name}", derive_seed(plan.settings.seed, "retrain", name)
            errand = PendingJob(
                f"Trial {trial}, {name},",
                lambda slot: plan.scratch_job(trial, slot, folder, seed=seed, **changes),
                FixedParamsResponder(self._stored.params(trial), seed),
            )
            trials[errand] = (trial, folder / "model.keras")
            return errand

        in_time = (errand_for(*job) for index, job in enumerate(jobs) if index == 0 or self._seconds_left() > 0)
        for errand in run_all(in_time, plan.slots, self._isolation):
            (trial, model), result = trials[errand], errand.messages[-1]
            if result.ending is Ending.BAD_INPUT:
                raise UsageError(result.reason)
            if not result.ending.has_result:
                _log.warning(f"{errand.label} failed: {(problem := result.reason)}")
                continue
            seconds = [message.seconds for message in errand.messages if isinstance(message, Epoch)]
            other = sum(result.seconds.values()) - sum(seconds)
            runs.append(_Run(trial, result.best, len(seconds), statistics.fmean(seconds or [0]), other, model))
        if strict and not runs:
            raise SearchError(f"The winner could not be trained ({problem}), so the study's models are as they were.")
        return runs

    def _seconds_left(self) -> float:
        return self._plan.deadline - time.time() if self._plan.deadline else math.inf
