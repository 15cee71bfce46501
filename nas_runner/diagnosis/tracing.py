"""A slow start, and functions that are traced again and again."""

from collections.abc import Iterator

from nas_runner.diagnosis.evidence import Evidence
from nas_runner.diagnosis.finding import Cause, Explanation, Finding, seconds_text

_RETRACING_SHARE = 0.15
_FEWEST_RETRACED_EPOCHS = 2
START_ADVICE = (
    "The usual causes are a large shuffle buffer, loading data for each model, XLA, and arrays baked into the graph. "
    "`nas-runner profile` shows which."
)


def is_slow_start(first: float, steady: float) -> bool:
    return first >= 5 * steady and first >= steady + 10


def slow_starts(evidence: Evidence) -> Iterator[Finding]:
    epochs, trials = evidence.epochs, evidence.trials
    first = epochs[epochs.epoch == 0].set_index("trial").seconds.rename("first")
    steady = epochs[epochs.epoch > 0].groupby("trial").seconds.median().rename("steady")
    known = trials.join([first, steady], how="inner")
    # `fit` traces inside its first epoch, and the compiled path ahead of it.
    ahead = known.data_seconds + known.trace_seconds.where(known.trainer == "compiled", 0)
    for trial, before, opening, usual in zip(known.index, ahead.fillna(0), known["first"], known.steady, strict=True):
        if is_slow_start(start := before + opening, usual):
            numbers = {"first_epoch_seconds": start, "steady_epoch_seconds": usual}
            observed = (
                f"Trial {trial} took {seconds_text(start)} from its build to the end of its first epoch, "
                f"against {seconds_text(usual)} for a steady one."
            )
            explanation = Explanation(Cause.SLOW_START, "", START_ADVICE, numbers)
            yield Finding(explanation, observed, start / usual, {int(trial): start - usual}, "constant", False)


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
            "Make each tf.function once, outside loops and callbacks, and pass it tensors of one shape, not Python "
            "numbers. Do not compile the model again while it trains.",
            {"traces": count, "trace_seconds": seconds, "trace_share": share},
        )
        observed = f"Trial {trial} traced {count} times after its first epoch, which took {share:.0%} of the time."
        ongoing = trial > evidence.trials.index[-1] - evidence.trials.workers.iloc[-1] - 1
        slowdown, onset = 1 / (1 - min(share, 0.99)), int(traced.epoch.iloc[0])
        yield Finding(explanation, observed, slowdown, {int(trial): seconds}, "constant", bool(ongoing), onset)
