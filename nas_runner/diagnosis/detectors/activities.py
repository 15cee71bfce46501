"""Name the cause of a slowdown from what the process was doing meanwhile."""

from nas_runner.diagnosis.detectors.causes import Change
from nas_runner.diagnosis.detectors.finding import Cause, Explanation

_LEAST_PART = 0.4  # of the time lost
# A busy thread slows each part of a step, so it is the cause unless one part has more than this much of its time.
_THREAD_WEIGHT = 0.7
_FAULTS_A_SECOND, _READS_A_SECOND = 2000, 100  # of the time lost

# For each activity: its cause, what the process did, and what to do.
_ACTIVITIES = {
    "collector": (
        Cause.COLLECTOR,
        "Python's garbage collector ran",
        "Look for calls of gc.collect(), and for code that makes many small objects. gc.freeze() hides the objects "
        "that exist already from the collector.",
    ),
    "disk": (
        Cause.DISK,
        "The process waited for a disk",
        "Save and log less often, and keep the data on a local disk or in memory.",
    ),
    "system": (
        Cause.PAGE_FAULTS,
        "The kernel handed the process fresh memory",
        "Look for large arrays that are made anew in each step, and fill one in place.",
    ),
    "callback": (
        Cause.CALLBACK,
        "Callbacks ran",
        "Make that callback cheaper, or let it act once an epoch and not after each batch.",
    ),
    "input": (
        Cause.INPUT_BOUND,
        "The model waited for its input",
        "Look at what the pipeline reads or computes for those batches, and end it with a prefetch.",
    ),
    "python": (
        Cause.PYTHON,
        "The step waited for a Python function",
        "Write that code in keras.ops, with no tf.py_function, jax.pure_callback or loop in Python.",
    ),
    "other_threads": (
        Cause.THREAD,
        "Another Python thread ran",
        "Python runs one thread at a time. Move that work to another process, or do it between fits.",
    ),
}


def explain_by_activity(change: Change) -> Explanation | None:
    """Name the activity that took the time lost. The first three go first, since they happen inside the others."""
    parts = {name: _part_of_the_loss(change, name) for name in _ACTIVITIES}
    if not change.rise("minor_faults_per_second") >= _FAULTS_A_SECOND * change.lost_share:
        parts["system"] = 0.0
    parts["other_threads"] *= _THREAD_WEIGHT
    # The stack samples see only the training thread wait, and TensorFlow's threads read mapped files.
    reads_files = change.rise("major_faults_per_second") >= _READS_A_SECOND * change.lost_share
    if reads_files and change.accounts_for_it("io_pressure"):
        parts["disk"] = max(parts["disk"], _LEAST_PART)
    around = max(("callback", "input", "python", "other_threads"), key=parts.__getitem__)
    name = next((name for name in ("collector", "disk", "system", around) if parts[name] >= _LEAST_PART), None)
    if name is None:
        return None
    cause, words, advice = _ACTIVITIES[name]
    share, place = f"{name}_share", change.places.get(around) if parts[around] >= _LEAST_PART else None
    evidence = f"{words} for {change.during[share]:.0%} of the time around then"
    evidence += f", up from {change.before[share]:.0%}." if change.before[share] >= 0 else "."
    evidence += f" It was in {place}." if place else ""
    return change.explain(cause, evidence, advice, share)


def _part_of_the_loss(change: Change, name: str) -> float:
    before = change.before[f"{name}_share"]
    usual = before * (1 - change.lost_share) if before > 0 else 0.0
    part = (change.during[f"{name}_share"] - usual) / change.lost_share
    return part if part > 0 else 0.0  # false for NaN, if it was not measured
