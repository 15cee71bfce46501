"""Count the operations that an ensemble takes for one sample."""

from collections.abc import Iterable
from dataclasses import dataclass

from nas_runner.jobs.protocol import BACKBONE
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy


@dataclass(frozen=True)
class Work:
    """What one trial's models take."""

    backbone: object  # trials with the same one run it once between them
    frozen: float
    own: float  # of all its folds

    @classmethod
    def of(cls, study: StoredStudy, row: TrialRow, folds: int) -> "Work":
        whole = (row.measures or {}).get("flops", 0.0)
        head = min(whole, 2 * (row.operations or 0)) if row.has_cached_front else whole
        return cls(study.attributes(row.trial).get(BACKBONE, row.trial), whole - head, folds * head)


def together(members: Iterable[Work]) -> float:
    own, deepest = 0.0, dict[object, float]()
    for member in members:
        own += member.own
        deepest[member.backbone] = max(member.frozen, deepest.get(member.backbone, 0.0))
    return own + sum(deepest.values())
