"""Choose an ensemble from the models and the held-out predictions that trials have kept."""

import hashlib
import logging
import math
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nas_runner.answer.blending import blended, greedy_weights, is_as_good, spread_out
from nas_runner.answer.record import Answer, Member
from nas_runner.answer.work import Work, together
from nas_runner.api.results import Ensemble
from nas_runner.data.scoring import metrics
from nas_runner.data.scoring.forecasts import OF_FORECASTS
from nas_runner.data.scoring.held_out import HeldOut, HeldOutForecast
from nas_runner.data.targets import Target
from nas_runner.jobs.protocol import MemberFiles, TrainerKind
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy

MOST_CANDIDATES = 20
_MOST_MODELS = 30  # after a search of a minute, since each takes time to export and to load
_COSTLY = 3e8  # operations for one sample, which take a few milliseconds
_FAR_CHEAPER = 0.75
_ROWS_FOR_SIFTING = 3000
_log = logging.getLogger("nas_runner")


def blend(study: StoredStudy, files: dict[int, MemberFiles]) -> Answer | None:
    """`files` has the best trial first. Give None if no trial's predictions can be read."""
    candidates = read_predictions(study, files)
    if not candidates:
        return None
    folds = {number: len(study.member_files(files[number])) - 1 for number in candidates}
    rows = {row.trial: row for row in study.rows(TrialRow, ["architecture"], trial=set(candidates))}
    sizes = {number: {"models": 1.0, **(row.measures or {})} for number, row in rows.items()}
    work = {number: Work.of(study, row, folds[number]) for number, row in rows.items()}
    return of_ensemble(study, _Choice(study, candidates, folds, sizes, work).ensemble([*files]), files)


def most_useful(study: StoredStudy, order: list[int], leaders: int) -> list[int]:
    """Reorder ranked trials: after the leaders come those that add to an ensemble, however poor they are alone."""
    kept = study.kept_members()
    files = {n: study.folder.member(n) for n in order if study.folder.member(n).held_out in kept.get(n, [])}
    found = read_predictions(study, files)
    rows = np.random.default_rng(0).permutation(max((len(own.truth) for own in found.values()), default=0))
    sample = {number: own.take(rows[:_ROWS_FOR_SIFTING]) for number, own in found.items()}
    return list(dict.fromkeys([*order[:leaders], *greedy_weights(sample, HeldOut.loss, lambda _: True), *found]))


def of_ensemble(study: StoredStudy, ensemble: Ensemble, files: dict[int, MemberFiles]) -> Answer:
    """A trial that is not in `files` has the search's own."""
    members, held_out, name_of = [], {}, study.folder.name_of
    for entry in ensemble["members"]:
        trial, weight = entry["trial"], entry["weight"]
        own, row = files.get(trial) or study.folder.member(trial), study.trial_row(trial)
        held_out[name_of(own.held_out)] = weight
        for fold in entry["folds"]:
            share = weight / len(entry["folds"])
            members.append(Member(trial, name_of(own.model(fold)), share, saw_validation(study, row, fold)))
    choice = hashlib.sha256(repr([(member.model, round(member.weight, 6)) for member in members]).encode()).hexdigest()
    return Answer(
        members,
        ensemble["candidates"],
        choice,
        ensemble["metric"],
        ensemble["value"],
        temperature=ensemble["temperature"],
        threshold=ensemble["threshold"],
        held_out=held_out,
        ensemble=ensemble,
    )


def saw_validation(study: StoredStudy, row: TrialRow, fold: int) -> bool:
    """Say whether a trial's model of this fold has trained on the first fold's validation rows."""
    if TrainerKind.needs_one_epoch(row.trainer) and study.manifest and study.manifest.fold_order:
        return True
    is_in_time = study.settings.how_to_split == "time" or study.problem.layout.is_split_in_time
    return fold > 0 and not is_in_time  # in time, the other folds lie earlier


def files_of(study: StoredStudy, answer: Answer) -> dict[int, MemberFiles]:
    paths = (study.folder.path / name for name in answer.held_out)
    return {int(path.stem): MemberFiles(path.parent, int(path.stem)) for path in paths}


def held_out_of(study: StoredStudy, answer: Answer) -> HeldOut | None:
    """Give an ensemble's prediction for each row by those of its models that did not train on that row."""
    weights = dict(zip(files := files_of(study, answer), answer.held_out.values(), strict=True))
    found = read_predictions(study, files)
    return blended(found, weights)[0] if found and found.keys() == weights.keys() else None


def value_of(study: StoredStudy, outputs: HeldOut, metric: str) -> float:
    """Score held-out predictions by a metric as an ensemble shows it, with errors in the target's own units."""
    is_loss = metric in ("log_loss", "scaled_rmse") or (metric == "rmse" and study.settings.metric[0] != "val_rmse")
    manifest, outputs, unit = study.manifest, as_answered(study, outputs), 1.0
    if manifest and metric in ("mae", "rmse"):
        outputs, unit = manifest.unmixed(outputs), manifest.target_scale or 1.0
    return outputs.score("loss" if is_loss else metric) * unit


def as_answered(study: StoredStudy, own: HeldOut) -> HeldOut:
    """Raise predictions to 0 where the answer's model does."""
    target = study.manifest.targets if study.manifest else None
    if not (isinstance(target, Target) and target.is_never_negative and target.usual):
        return own
    floor = np.resize(target.encode(np.zeros(len(target.usual))), own.outputs.shape[1])
    return replace(own, outputs=np.maximum(own.outputs, floor))


def read_predictions(study: StoredStudy, files: dict[int, MemberFiles]) -> dict[int, HeldOut]:
    found: dict[int, HeldOut] = {}
    problem = study.problem
    for number, kept in files.items():
        path = kept.held_out
        study.files.fetch(path)
        try:
            own = problem.for_ensemble(HeldOut.read(path))  # up to format 2, the files had every row
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
            _log.warning(f"{path} is damaged, so trial {number} is left out of the ensemble.")
            continue
        truth = next(iter(found.values()), own).truth
        if own.truth.shape == truth.shape and np.allclose(own.truth, truth, 1e-4, 1e-4):  # each fold rounds otherwise
            found[number] = own
        else:
            _log.warning(f"Trial {number} validated on other rows than the best, so it is left out of the ensemble.")
    return found


@dataclass
class _Choice:
    study: StoredStudy
    candidates: dict[int, HeldOut]  # the best first
    folds: dict[int, int]  # how many models each trial has kept
    sizes: dict[int, dict[str, float]]  # of one of each trial's models
    work: dict[int, Work]

    def ensemble(self, trials: list[int]) -> Ensemble:
        closest, best = self._weights(self.candidates), next(iter(self.candidates))
        weights = self._cheapest(closest)
        outputs, temperature = blended(self.candidates, weights)
        early = {number: self.candidates[number] for number in sorted(self.candidates)[: len(self.candidates) // 2]}
        # Where a limit leaves no room for all the folds, the members take different ones.
        room = self._room(weights)
        return {
            "metric": self._shown_metric,
            "value": self._value(outputs),
            "best_trial": best,
            "best_trial_value": self._value(self.candidates[best]),
            "halfway_value": self._value(blended(early, self._weights(early))[0]) if early else None,
            "members": [
                {
                    "trial": number,
                    "weight": weight,
                    "value": self._value(self.candidates[number]),
                    "folds": sorted({(place + step) % self.folds[number] for step in range(room)}),
                }
                for place, (number, weight) in enumerate(weights.items())
            ],
            "temperature": temperature,
            "threshold": outputs.threshold(self._metric),
            "candidates": trials,
            "is_cheaper": weights != closest,
        }

    @property
    def _metric(self) -> str:
        """The study's metric, or the loss if it is none that can be worked out from predictions."""
        name = self.study.settings.metric[0].removeprefix("val_")
        first = next(iter(self.candidates.values()))
        known = metrics.OF_CHOICES + metrics.OF_RANKS if first.has_classes else metrics.OF_VALUES
        return name if name in known or (name in OF_FORECASTS and isinstance(first, HeldOutForecast)) else "loss"

    @property
    def _shown_metric(self) -> str:
        first, manifest = next(iter(self.candidates.values())), self.study.manifest
        if self._metric != "loss":
            return self._metric
        if isinstance(first, HeldOutForecast) and first.by_series:
            return "mase"
        return "log_loss" if first.has_classes else "scaled_rmse" if manifest and manifest.mixes_units else "rmse"

    def _value(self, outputs: HeldOut) -> float | None:
        value = value_of(self.study, outputs, self._shown_metric)
        return value if math.isfinite(value) else None

    def _weights(self, candidates: dict[int, HeldOut]) -> dict[int, float]:
        # Counts of right answers move in steps, and choosing by them would fit the held-out rows' luck.
        metric = "loss" if self._metric in metrics.OF_CHOICES else self._metric
        weights = greedy_weights(candidates, lambda own: metrics.error_in(metric, own.score(metric)), self._fits)
        return spread_out(weights, candidates, self._fits, overlap=self.study.problem.has_overlapping_targets)

    def _cheapest(self, weights: dict[int, float]) -> dict[int, float]:
        """Give up a costly ensemble for a far cheaper one that the held-out rows cannot tell from it."""

        def work(trials: Collection[int]) -> float:
            return together(self.work[number] for number in trials)

        if work(weights) < _COSTLY or self.study.problem.has_overlapping_targets:
            return weights
        # Leave out the costliest candidates, or the members of least weight.
        offers = [[n for n in self.candidates if work([n]) < work([member])] for member in weights]
        offers += [[*weights][:count] for count in range(1, len(weights))]
        others = (self._weights({n: self.candidates[n] for n in self.candidates if n in own}) for own in offers if own)
        outputs = blended(self.candidates, weights)[0]
        for other in sorted(filter(None, others), key=work):
            if work(other) < _FAR_CHEAPER * work(weights) and is_as_good(blended(self.candidates, other)[0], outputs):
                return other
        return weights

    def _fits(self, trials: Collection[int]) -> bool:
        return self._room(trials) > 0

    @cached_property
    def _limits(self) -> dict[str, float]:
        return self.study.settings.limits | {"models": _MOST_MODELS * self.study.settings.growth}

    def _room(self, trials: Collection[int]) -> int:
        """Count how many models of each of these trials fit the limits together."""

        def is_within(count: int) -> bool:
            return all(
                sum(min(count, self.folds[number]) * self.sizes[number][name] for number in trials) <= most
                for name, most in self._limits.items()
            )

        return sum(map(is_within, range(1, max(self.folds.values()) + 1)))
