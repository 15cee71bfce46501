"""Find a slow start, and functions that are traced again and again."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from nas_runner.data.nested import Array
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding, seconds_text
from nas_runner.diagnosis.detectors.input_wait import advice_text

_RETRACING_SHARE = 0.15
_FEWEST_RETRACED_EPOCHS = 2
_START_RATIO, _START_SECONDS = 5, 10
_START_ADVICE = (
    "The usual causes are a large shuffle buffer, loading data for each model, XLA, and arrays baked into the graph."
)


def is_slow_start(first: ArrayLike, steady: ArrayLike) -> Array:
    """Compare a first epoch with a steady one, or two series of them."""
    usual = np.asarray(steady)
    return np.asarray(np.asarray(first) >= np.maximum(_START_RATIO * usual, usual + _START_SECONDS))


def slow_starts(evidence: Evidence) -> Iterator[Finding]:
    epochs, trials = evidence.epochs, evidence.trials
    first = epochs[epochs.epoch == 0].set_index("trial")
    steady = epochs[epochs.epoch > 0].groupby("trial").seconds.median()
    known = trials.assign(first=first.seconds, first_batch=first.first_batch_seconds, steady=steady).fillna(
        {"first_batch": 0}
    )
    # `fit` fetches and traces inside its first epoch, and the compiled path traces ahead of it.
    opening = (known.data_seconds - known.first_batch).clip(lower=0).fillna(0)
    start = opening + known.trace_seconds.where(known.trainer.isin(["compiled", "loop"]), 0).fillna(0) + known["first"]
    for trial in known.index[is_slow_start(start, known.steady)]:
        row = known.loc[trial].to_dict()
        parts = {
            "opening the data": opening[trial],
            "the first batch": row["first_batch"],
            "tracing and compiling": row["trace_seconds"],
        }
        named = [
            f"{words} took {seconds_text(seconds)}"
            for words, seconds in parts.items()
            if seconds >= 0.05 * start[trial]
        ]
        evidence_text = f"Of that, {', '.join(named)}." if named else ""
        if row["load_seconds"] >= 1:
            evidence_text += f" Loading the data, once for all trials, took {seconds_text(row['load_seconds'])}."
        numbers = {
            "first_seconds": float(start[trial]),
            "steady_seconds": row["steady"],
            "open_data_seconds": float(opening[trial]),
            "first_batch_seconds": row["first_batch"],
            **{name: row[name] for name in ("trace_seconds", "load_seconds")},
        }
        observed = (
            f"{evidence.noun.title()} {trial} took {seconds_text(start[trial])} to start and run its first epoch, "
            f"against {seconds_text(row['steady'])} for a steady one."
        )
        explanation = Explanation(
            Cause.SLOW_START,
            evidence_text.strip(),
            advice_text(row["pipeline"], on_the_start=True) or _START_ADVICE,
            numbers,
            search_advice="The command `profile` shows where the time of a start goes.",
        )
        lost = float(start[trial] - row["steady"])
        yield Finding(explanation, observed, float(start[trial] / row["steady"]), {int(trial): lost}, "constant", False)


def retracing(evidence: Evidence) -> Iterator[Finding]:
    later = evidence.epochs[evidence.epochs.epoch > 0]
    for trial in later.trial[later.traces > 0].unique():
        own = later[later.trial == trial]
        traced = own[own.traces > 0]
        since = own[own.epoch >= traced.epoch.iloc[0]]
        seconds, count = float(traced.trace_seconds.sum()), int(traced.traces.sum())
        share = seconds / float(since.seconds.sum())
        if len(traced) < _FEWEST_RETRACED_EPOCHS or count < 3 or share < _RETRACING_SHARE:
            continue
        explanation = Explanation(
            Cause.RETRACING,
            f"The last function traced was '{traced.last_traced.iloc[-1]}'.",
            "Make each tf.function or jax.jit once, outside loops and callbacks, and pass it tensors of one shape, not "
            "Python numbers. Do not compile the model again while it trains.",
            {"traces": count, "trace_seconds": seconds, "trace_share": share},
        )
        observed = f"In {evidence.noun} {trial}, {count} traces after the first epoch took {share:.0%} of the time."
        ongoing = trial > evidence.trials.index[-1] - evidence.trials.workers.iloc[-1] - 1
        slowdown, onset = 1 / (1 - min(share, 0.99)), int(traced.epoch.iloc[0])
        yield Finding(explanation, observed, slowdown, {int(trial): seconds}, "constant", bool(ongoing), onset)
