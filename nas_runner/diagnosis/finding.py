"""What a diagnosis is made of, and its JSON."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from nas_runner.documents import Diagnosis, FindingReport


class Cause(StrEnum):
    PROCESS = "process-degradation"
    MEMORY_GROWTH = "memory-growth"
    THROTTLING = "host-throttling"
    CONTENTION = "host-contention"
    MEMORY_PRESSURE = "memory-pressure"
    GPU_THROTTLING = "gpu-throttling"
    GPU_CONTENTION = "gpu-contention"
    INPUT_BOUND = "input-bound"
    RETRACING = "retracing"
    SLOW_START = "slow-start"
    UNEXPLAINED = "unexplained"


HOST_CAUSES = {Cause.THROTTLING, Cause.CONTENTION, Cause.MEMORY_PRESSURE, Cause.GPU_THROTTLING, Cause.GPU_CONTENTION}
PROCESS_CAUSES = {Cause.PROCESS, Cause.MEMORY_GROWTH}


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    evidence: str
    advice: str
    numbers: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    explanation: Explanation
    observed: str  # what was seen, before any cause is named
    slowdown: float
    lost: dict[int | None, float]  # seconds by trial; a log of one run has only None
    shape: str  # step, ramp, stall or constant
    ongoing: bool
    first_index: int = 0
    unit: str = "epoch"  # of `first_index`
    spells: int = 1

    @property
    def cause(self) -> Cause:
        return self.explanation.cause

    @property
    def trials(self) -> list[int]:
        return sorted(trial for trial in self.lost if trial is not None)

    @property
    def seconds_lost(self) -> float:
        return sum(self.lost.values())

    def as_dict(self) -> FindingReport:
        numbers = self.explanation.numbers
        return {
            "cause": self.cause.value,
            "first_trial": min(self.trials, default=None),
            "first_index": self.first_index,
            "slowdown": round(self.slowdown, 2),
            "evidence": f"{self.observed} {self.explanation.evidence}".strip(),
            "advice": self.explanation.advice,
            "unit": self.unit,
            "shape": self.shape,
            "ongoing": self.ongoing,
            "spells": self.spells,
            "seconds_lost": round(self.seconds_lost, 2),
            "trials": self.trials,
            "remedies": [],
            "numbers": {name: _rounded(value) for name, value in numbers.items()},
        }


def verdict(findings: list[FindingReport], *, enough_evidence: bool, notes: list[str]) -> Diagnosis:
    word = "degraded" if findings else "healthy" if enough_evidence else "insufficient-evidence"
    return {"verdict": word, "findings": findings, "notes": notes, "remedies": [], "not_measurable": []}


def seconds_text(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def _rounded(value: object) -> object:
    if isinstance(value, dict):
        return {name: _rounded(entry) for name, entry in value.items()}
    if isinstance(value, float):
        return float(f"{value:.4g}") if math.isfinite(value) else None
    return value
