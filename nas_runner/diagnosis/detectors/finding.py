"""What a diagnosis is made of, and its JSON."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nas_runner.api.results import Diagnosis, FindingReport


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
    CALLBACK = "slow-callback"
    COLLECTOR = "garbage-collection"
    DISK = "disk-wait"
    PAGE_FAULTS = "page-faults"
    THREAD = "busy-thread"
    PYTHON = "python-in-step"
    UNEXPLAINED = "unexplained"


HOST_CAUSES = {Cause.THROTTLING, Cause.CONTENTION, Cause.MEMORY_PRESSURE, Cause.GPU_THROTTLING, Cause.GPU_CONTENTION}
PROCESS_CAUSES = {Cause.PROCESS, Cause.MEMORY_GROWTH}
_REASONS_AND_CURES = {
    Cause.PROCESS: ("something in the process outlives each model", "remove it, or give each model a fresh process"),
    Cause.MEMORY_GROWTH: ("something keeps what is no longer needed", "find the list or cache that holds it"),
    Cause.THROTTLING: ("the machine withholds CPU time", "lift its limit, or move to another"),
    Cause.CONTENTION: ("other programs compete for the CPU", "stop them or lower their priority"),
    Cause.MEMORY_PRESSURE: ("the machine is short of memory", "free some"),
    Cause.GPU_THROTTLING: ("the GPU has lowered its clock", "check its cooling and its power limit"),
    Cause.GPU_CONTENTION: ("other programs use the GPU", "stop them or choose another card"),
    Cause.INPUT_BOUND: ("the input comes more slowly than the model takes it", "speed up the pipeline or cache it"),
    Cause.RETRACING: ("a function is traced again and again", "make it once, and pass it tensors of one shape"),
    Cause.SLOW_START: ("work that is done once takes long", "see the details for which part to shorten"),
    Cause.CALLBACK: ("a callback holds the steps up", "make it cheaper, or call it less often"),
    Cause.COLLECTOR: ("Python is collecting garbage", "keep fewer objects, or call gc.freeze() before training"),
    Cause.DISK: ("the process waits for a disk", "read and write less, or use a local disk"),
    Cause.PAGE_FAULTS: ("the process keeps asking for fresh memory", "reuse large arrays"),
    Cause.THREAD: ("another thread of the process is busy", "move its work to a process of its own"),
    Cause.PYTHON: ("Python code inside the step takes longer", "write it in keras.ops"),
}


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    evidence: str
    advice: str
    numbers: Mapping[str, object] = field(default_factory=dict)
    search_advice: str = ""  # about flags and commands, which a plain `fit` does not have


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
    is_suspicion: bool = False  # it rests on comparing unlike models, so a rerun may refute it
    is_proven: bool = False  # by a rerun
    is_large_leak: bool = False

    @property
    def cause(self) -> Cause:
        return self.explanation.cause

    @property
    def trials(self) -> list[int]:
        return sorted(trial for trial in self.lost if trial is not None)

    @property
    def seconds_lost(self) -> float:
        return sum(self.lost.values())

    @property
    def summary(self) -> str:
        """One sentence: what became slower, by how much, since when, why, and what to do."""
        seen = self.observed.removesuffix(".")
        if self.cause is Cause.UNEXPLAINED:
            return f"{seen}, and no measurement shows why; watch the machine with top when it happens."
        reason, cure = _REASONS_AND_CURES[self.cause]
        return f"{seen}, because {reason}; {cure}."

    def outside_a_search(self) -> "Finding":
        return replace(self, explanation=replace(self.explanation, search_advice=""))

    def as_dict(self) -> FindingReport:
        numbers = self.explanation.numbers
        return {
            "summary": self.summary,
            "cause": self.cause.value,
            "first_trial": min(self.trials, default=None),
            "first_index": self.first_index,
            "slowdown": round(self.slowdown, 2),
            "evidence": f"{self.observed} {self.explanation.evidence}".strip(),
            "advice": f"{self.explanation.advice} {self.explanation.search_advice}".strip(),
            "unit": self.unit,
            "shape": self.shape,
            "ongoing": bool(self.ongoing),
            "spells": self.spells,
            "seconds_lost": round(self.seconds_lost, 2),
            "trials": self.trials,
            "remedies": [],
            "numbers": {name: _rounded(value) for name, value in numbers.items()},
        }


def verdict(findings: list[FindingReport], *, enough_evidence: bool, notes: list[str]) -> Diagnosis:
    word = "degraded" if findings else "healthy" if enough_evidence else "insufficient-evidence"
    return {
        "verdict": word,
        "findings": findings,
        "notes": notes,
        "remedies": [],
        "not_measurable": [],
        "warnings": [],
        "reruns": [],
        "smallest_slowdown": None,
    }


def details(finding: FindingReport) -> str:
    """Give the evidence without its first sentence, with which the summary begins."""
    observed = re.split(", because |, and no measurement ", finding["summary"])[0]
    return finding["evidence"].removeprefix(observed).lstrip(". ")


def as_warning(finding: FindingReport) -> str:
    advice = "" if finding["advice"].lower() in finding["summary"] else finding["advice"]
    return " ".join(filter(None, (f"{finding['cause']}: {finding['summary']}", details(finding), advice)))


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
