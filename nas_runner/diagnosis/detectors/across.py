"""Find slowdowns across trials, seen in fixed work: the probe for the machine, the canary for the process."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from nas_runner.diagnosis.detectors.causes import (
    Change,
    explain_by_gpu,
    explain_by_host,
    explain_by_process,
    unexplained,
)
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Explanation, Finding
from nas_runner.diagnosis.detectors.onsets import Rule, Spell, at_least, find_spells

# A shared machine's raw speed wanders up to 1.9 times for seconds on end, with no counter moving.
NOISE = 2.0
BRIEF_NOISE = 1.25 * NOISE  # for a spell that is shorter than this:
OUTLASTS_NOISE_SECONDS = 30.0
_OUTLASTS_NOISE_TRIALS = 6
SUSTAINED_SECONDS = 5.0
WITHHELD_RATIO = 1.15
_PROCESS_RATIO = 1.4
_NO_COUNTER_ADVICE = "The machine itself is slower: suspect a busy neighbour on a shared host, heat or power saving."
REPLAY_ADVICE = "Run `diagnose` on this study with --replay, to see whether an early trial is slower now too."


@dataclass(frozen=True)
class TrialSpell:
    """A spell in a series with a point a trial."""

    evidence: Evidence
    series: pd.DataFrame
    column: str
    spell: Spell

    @property
    def during(self) -> pd.DataFrame:
        """Its trials, without those in its midst that were not slow, such as the first of a new worker."""
        trials: pd.DataFrame = self.series.iloc[self.spell.start : self.spell.stop]
        return trials.drop(trials.index[trials[self.column] < self.spell.before * min(self.spell.ratio, 2) ** 0.5])

    @property
    def outlasts_noise(self) -> bool:
        during = self.during
        return len(during) >= _OUTLASTS_NOISE_TRIALS or bool(during.measured_seconds.sum() >= OUTLASTS_NOISE_SECONDS)

    @property
    def when(self) -> str:
        first, last = self.during.index[[0, -1]]
        noun = self.evidence.noun
        return f"Since {noun} {first}" if self.spell.lasting else f"From {noun} {first} to {noun} {last}"

    def change(self, lost_share: float | None = None) -> Change:
        earlier = self.series.iloc[: self.spell.start]
        before, during = (self.evidence.of_trials(trials.index) for trials in (earlier, self.during))
        return Change.between(before, during, 1 - 1 / self.spell.ratio if lost_share is None else lost_share)

    def finding(self, explanation: Explanation, observed: str, slowed: str = "measured_seconds") -> Finding:
        """Make a finding of this spell. `slowed` is the column of the seconds that were slowed."""
        spell = self.spell
        lost: dict[int | None, float] = {
            int(trial): float(seconds) * (1 - 1 / spell.ratio)
            for trial, seconds in zip(self.during.index, self.during[slowed].fillna(0), strict=True)
        }
        if self.evidence.trials.host.nunique() > 1:
            where = f"The host is {self.series.host.iloc[0]}."
            explanation = replace(explanation, evidence=f"{where} {explanation.evidence}")
        return Finding(explanation, f"{self.when} {observed}", spell.ratio, lost, spell.shape, spell.lasting)


def trial_spells(evidence: Evidence, trials: pd.DataFrame, column: str, rule: Rule) -> Iterator[TrialSpell]:
    return (TrialSpell(evidence, trials, column, spell) for spell in find_spells(trials[column], rule))


def comparable(evidence: Evidence, *also: str) -> Iterator[pd.DataFrame]:
    """Group the trials that had the same machine, the same share of it and as many neighbours."""
    return (group for _, group in evidence.measured.groupby(["host", "workers", "concurrency", *also]))


def slow_machine(evidence: Evidence) -> Iterator[Finding]:
    for trials in comparable(evidence):
        for column, least in (("stretch", WITHHELD_RATIO), ("idleness", WITHHELD_RATIO), ("probe_seconds", 1.4)):
            for found in trial_spells(evidence, trials, column, at_least(least)):
                seconds = found.during.measured_seconds.sum()
                if seconds < SUSTAINED_SECONDS:
                    continue
                change, ratio = found.change(), found.spell.ratio
                explanation = explain_by_host(change)
                if explanation is None and ratio >= _least_unexplained(column, seconds):
                    explanation = unexplained(change, _NO_COUNTER_ADVICE, REPLAY_ADVICE)
                if explanation:
                    work = "trains" if column == "idleness" else "runs a small test job"
                    fresh = ", in a fresh process too" if (found.during.process_age == 0).any() else ""
                    yield found.finding(explanation, f"this machine {work} {ratio:.1f} times slower{fresh}.")


def _least_unexplained(column: str, seconds: float) -> float:
    """Give the ratio from which a slow machine is reported though no counter names a cause."""
    if column == "idleness":
        return math.inf  # it varies by model
    if column == "stretch":
        return 1.5
    return NOISE if seconds >= OUTLASTS_NOISE_SECONDS else BRIEF_NOISE


def slow_gpu_clock(evidence: Evidence) -> Iterator[Finding]:
    """Find a GPU that has slowed, by its own clock, since the canary runs on the CPU."""
    for trials in comparable(evidence):
        for found in trial_spells(evidence, trials.assign(tick=1 / trials.gpu_clock_mhz), "tick", at_least(1.3)):
            if explanation := explain_by_gpu(found.change()):
                yield found.finding(explanation, f"the GPU runs {found.spell.ratio:.1f} times slower.")


def slow_process(evidence: Evidence) -> Iterator[Finding]:
    for _, trials in evidence.measured.groupby(["host", "workers", "slot"]):
        for column in ("crowding", "canary"):
            worn = without_sound_restarts(trials, trials[column] < _PROCESS_RATIO * trials[column].iloc[0])
            for found in trial_spells(evidence, worn, column, at_least(_PROCESS_RATIO)):
                change = found.change()
                grown = change.rise("threads") >= 1 or change.rise("collector_share") >= 0.05
                slower = column == "crowding" or change.ratio("canary_seconds") >= _PROCESS_RATIO
                aged = (found.during.process_age > 0).any() and (found.spell.ratio >= NOISE or found.outlasts_noise)
                if slower and (grown or aged):
                    observed = f"a small test job in the training process takes {found.spell.ratio:.1f} times as long."
                    yield found.finding(explain_by_process(change), observed)


def without_sound_restarts(trials: pd.DataFrame, sound: "pd.Series[bool]") -> pd.DataFrame:
    """Leave out the sound first trial of each later worker, which would cut a recurring slowdown into scraps."""
    restarts = (trials.process_age == 0) & (trials.process_age.cummax() > 0)
    return trials.drop(trials.index[restarts & sound])
