"""Find models that wait for their input."""

from collections.abc import Iterator

from nas_runner.diagnosis.detectors.evidence import Evidence, counters
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding, seconds_text
from nas_runner.utils.stored import Document

_WAITING_SHARE = 0.3
_FETCHING_SHARE = 0.15  # the second signal: the difference alone has the noise of a short timing
_LEAST_SECONDS = 0.3
_IN_A_FIT = "Make the pipeline cheaper, cache its costly stages, and end it with a prefetch."
_IN_A_SEARCH = "Make the pipeline cheaper, or run it once a study with --cache or nas_runner.cached(…)."


def input_bound(evidence: Evidence) -> Iterator[Finding]:
    measured = evidence.epochs[evidence.epochs.input_wait_seconds.notna()]
    for trial, epochs in measured.groupby("trial"):
        steady = epochs[epochs.epoch > 0]
        if steady.empty:  # then without its start
            start = epochs.first_batch_seconds + epochs.trace_seconds
            steady = epochs.assign(seconds=epochs.seconds - start)
        seconds, lost = float(steady.seconds.sum()), float(epochs.input_wait_seconds.sum())
        share = min(0.99, float(steady.input_wait_seconds.sum()) / seconds)
        if share < _WAITING_SHARE or steady.fetch_seconds.sum() < _FETCHING_SHARE * seconds or lost < _LEAST_SECONDS:
            continue
        # On a busy machine, the wait for a core is part of the difference, and of each fetch.
        if share - _taken_by_others(evidence, int(str(trial))) < _WAITING_SHARE:
            continue
        epoch = seconds / len(steady)
        explanation = Explanation(
            Cause.INPUT_BOUND,
            f"With no wait, an epoch would take {seconds_text(epoch * (1 - share))} instead of {seconds_text(epoch)}: "
            f"{1 / (1 - share):.1f} times as fast.",
            cure_for(evidence, int(str(trial))),
            {"input_wait_share": share, "epoch_seconds": epoch, "epoch_seconds_without_wait": epoch * (1 - share)},
        )
        observed = f"In {evidence.noun} {trial}, the model waits for its input {share:.0%} of each epoch."
        yield Finding(explanation, observed, 1 / (1 - share), {int(str(trial)): lost}, "constant", False)


def _taken_by_others(evidence: Evidence, trial: int) -> float:
    """Give the share of a trial's time in which it waited for a core that another program had."""
    readings = evidence.readings[evidence.readings.trial == trial]
    steady = readings[readings.epoch > 0].iloc[1:]  # the first reaches back to the start, which computes far more
    known = counters(readings if steady.empty else steady)
    taken = min(known["queued_threads"], known["run_queue_share"], known["others_cores"])
    return taken if taken > 0 else 0.0  # false for NaN, if a counter is missing


def cure_for(evidence: Evidence, trial: int) -> str:
    return advice_text(evidence.trials.pipeline[trial]) or (_IN_A_FIT if evidence.noun == "fit" else _IN_A_SEARCH)


def advice_text(pipeline: list[Document] | None, *, on_the_start: bool = False) -> str:
    return " ".join(advice["text"] for advice in pipeline or [] if advice["slows_the_start"] or not on_the_start)
