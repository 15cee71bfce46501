"""A study's answer as it is stored: the models that `export` writes, and all that is known of them together."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from nas_runner.api.results import Ensemble, Metrics, Retrained, Scores
from nas_runner.data.problems.forecast.intervals import Intervals
from nas_runner.data.scoring.intervals import RowIntervals
from nas_runner.utils.stored import Document, from_stored


@dataclass(frozen=True)
class Member:
    trial: int
    model: str  # a path within the study's folder
    weight: float = 1.0
    saw_validation: bool = False  # it has trained on the study's validation rows, which are the first fold's
    epochs: tuple[int, int] | None = None  # its schedule's and its best, if it was retrained for longer than its trial
    latest: str | None = None  # a model that is used in its place, and has learned from the latest rows too


@dataclass(frozen=True)
class LaterData:
    """What an answer was fitted to by `retrain --data`, in place of the study's own data."""

    folder: str  # a path within the study's folder
    manifest: Document


@dataclass(frozen=True)
class Answer:
    """One model, or the weighted mean of several. Other members make a new answer, which starts with no scores."""

    members: list[Member]  # the weightiest first
    chosen_from: list[int]  # the trials that the search had to offer
    choice: str  # a digest of what was chosen from them. Retraining keeps it
    metric: str
    value: float | None = None  # on rows that it did not train on, as are all its scores
    metrics: Metrics | None = None
    temperature: float = 1.0
    threshold: float | None = None
    intervals: Intervals | RowIntervals | None = None
    held_out: dict[str, float] = field(default_factory=dict)  # its trials' files of predictions, with their weights
    test: Scores | None = None
    ensemble: Ensemble | None = None  # how its members were chosen
    retrained: Retrained | None = None
    later_data: LaterData | None = None

    @classmethod
    def from_stored(cls, document: Document) -> Self:
        """Its scores are not checked against their types, since the database keeps NaN as null."""
        members = [from_stored(Member, member) for member in document["members"]]
        kind: Any = RowIntervals if "ramps" in (document["intervals"] or {}) else Intervals
        intervals = document["intervals"] and from_stored(kind, document["intervals"])
        later = document.get("later_data") and LaterData(**document["later_data"])
        return replace(cls(**document), members=members, intervals=intervals, later_data=later)

    @property
    def trial(self) -> int:
        return self.members[0].trial

    @property
    def trials(self) -> list[int]:
        return list(dict.fromkeys(member.trial for member in self.members))

    @property
    def saw_validation(self) -> bool:
        return any(member.saw_validation for member in self.members)

    def unscored(self, members: list[Member]) -> "Answer":
        """Give the same choice and calibration with other models, which have held out no rows."""
        ensemble = self.ensemble and self.ensemble.copy()
        if ensemble:
            ensemble["members"] = [entry | {"value": None} for entry in ensemble["members"]]
            ensemble["value"] = ensemble["best_trial_value"] = ensemble["halfway_value"] = None
        answer = Answer(members, self.chosen_from, self.choice, self.metric, ensemble=ensemble)
        return replace(answer, temperature=self.temperature, threshold=self.threshold)

    def as_validated(self) -> Self:
        """Give the models that the scores are of, and not those that have since learned from the latest rows."""
        return replace(self, members=[replace(member, latest=None) for member in self.members])

    def without_validation(self) -> Self | None:
        """Give the members that can be scored on the validation rows; None if there are none."""
        members = [member for member in self.members if not member.saw_validation]
        return replace(self, members=members) if members else None
