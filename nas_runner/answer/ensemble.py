"""A study's ensemble. It follows from the files that trials keep, so it can be chosen at any time, after a kill too."""

import logging
import math
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from nas_runner.answer.blending import blended, greedy_weights, spread_out
from nas_runner.api.results import Ensemble
from nas_runner.data.scoring import metrics
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy

MOST_CANDIDATES = 20
_MOST_MODELS = 30  # each takes time to export and to load
_log = logging.getLogger("nas_runner")


def ensemble_of(study: StoredStudy) -> Ensemble | None:
    """Give the stored ensemble, or choose anew if trials have come or gone since."""
    if study.key is None or not study.settings.ensemble:
        return None
    kept, stored = study.kept_members(), cast(Ensemble | None, study.result("ensemble"))
    trials = [number for number in study.ranked() if study.folder.member(number).held_out in kept.get(number, [])]
    if stored and stored["candidates"] == trials:
        return stored
    candidates = _read(study, trials)
    if not candidates:
        return None
    folds = {number: len(kept[number]) - 1 for number in candidates}
    rows = {row.trial: row for row in study.rows(TrialRow, ["architecture"], trial=set(candidates))}
    sizes = {number: {"models": 1.0, **(row.measures or {})} for number, row in rows.items()}
    return _Choice(study, candidates, folds, sizes).ensemble(trials)


def store_ensemble(study: StoredStudy) -> None:
    if ensemble := ensemble_of(study):
        study.set_result("ensemble", ensemble)


def last_members(study: StoredStudy) -> list[int]:
    return [member["trial"] for member in (study.result("ensemble") or {}).get("members", [])]


def value_of(study: StoredStudy, outputs: HeldOut, metric: str) -> float:
    """Score held-out predictions by a metric as an ensemble shows it, with errors in the target's own units."""
    is_loss = metric == "log_loss" or (metric == "rmse" and study.settings.metric[0] != "val_rmse")
    unit = study.manifest.target_scale if study.manifest and metric in ("mae", "rmse") else None
    return outputs.score("loss" if is_loss else metric) * (unit or 1.0)


def _read(study: StoredStudy, trials: list[int]) -> dict[int, HeldOut]:
    found: dict[int, HeldOut] = {}
    for number in trials:
        path = study.folder.member(number).held_out
        study.files.fetch(path)
        try:
            own = HeldOut.read(path)
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
            _log.warning(f"{path} is damaged, so trial {number} is left out of the ensemble.")
            continue
        if np.array_equal(own.truth, next(iter(found.values()), own).truth):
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

    def ensemble(self, trials: list[int]) -> Ensemble:
        weights, best = self._weights(self.candidates), next(iter(self.candidates))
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
        }

    @property
    def _metric(self) -> str:
        """The study's metric, or the loss if it is none that can be worked out from predictions."""
        name = self.study.settings.metric[0].removeprefix("val_")
        has_classes = next(iter(self.candidates.values())).has_classes
        return name if name in (metrics.OF_CHOICES + metrics.OF_RANKS if has_classes else metrics.OF_VALUES) else "loss"

    @property
    def _shown_metric(self) -> str:
        loss = "log_loss" if next(iter(self.candidates.values())).has_classes else "rmse"
        return loss if self._metric == "loss" else self._metric

    def _value(self, outputs: HeldOut) -> float | None:
        value = value_of(self.study, outputs, self._shown_metric)
        return value if math.isfinite(value) else None

    def _weights(self, candidates: dict[int, HeldOut]) -> dict[int, float]:
        # Counts of right answers move in steps, and choosing by them would fit the held-out rows' luck.
        metric = "loss" if self._metric in metrics.OF_CHOICES else self._metric
        weights = greedy_weights(candidates, lambda own: metrics.error_in(metric, own.score(metric)), self._fits)
        return spread_out(weights, candidates, self._fits, is_forecast=bool(self.study.settings.forecast))

    def _fits(self, trials: Collection[int]) -> bool:
        return self._room(trials) > 0

    @cached_property
    def _limits(self) -> dict[str, float]:
        return self.study.settings.limits | {"models": _MOST_MODELS}

    def _room(self, trials: Collection[int]) -> int:
        """Count how many models of each of these trials fit the limits together."""

        def is_within(count: int) -> bool:
            return all(
                sum(min(count, self.folds[number]) * self.sizes[number][name] for number in trials) <= most
                for name, most in self._limits.items()
            )

        return sum(map(is_within, range(1, max(self.folds.values()) + 1)))
