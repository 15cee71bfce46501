"""Studies that are drawn from a seed, for the rates of the diagnosis."""

import random
from dataclasses import dataclass

# Each fault, with its slowdown and the cause that should be named.
LASTING = {
    f"{kind}, {size}": (kind, size, cause)
    for size in (1.3, 1.5)
    for kind, cause in [
        ("dearer steps", "process-degradation"),
        ("a dearer callback", "process-degradation"),
        ("a competitor", "host-contention"),
        ("stop and continue", "host-throttling"),
    ]
}
STALLS = {
    f"stalls: {kind}": (kind, None, cause)
    for kind, cause in [
        ("callback", "slow-callback"),
        ("garbage", "garbage-collection"),
        ("input", "input-bound"),
        ("thread", "busy-thread"),
    ]
}
FAULTS = LASTING | STALLS
FIRST_HELD_OUT = 1000  # from this seed on, there are families and loads that the detectors were not made on
FIRST_ON_ALL_CORES = 2000  # from this one on, a search has the whole machine


@dataclass(frozen=True)
class Drawn:
    name: str  # one of FAULTS, or "healthy"
    kind: str | None
    size: float | None
    cause: str | None
    family: str
    isolation: str
    busy_share: float  # of its core, which another program takes from start to end
    onset: int
    trials: int
    workers: int = 1


def drawn(seed):
    """Even seeds are healthy, and odd ones take the faults by turns."""
    choose = random.Random(seed)
    if seed >= FIRST_ON_ALL_CORES:
        return _on_all_cores(seed, choose)
    name = "healthy" if seed % 2 == 0 else list(FAULTS)[seed // 2 % len(FAULTS)]
    kind, size, cause = FAULTS.get(name, (None, None, None))
    (isolation,) = choose.choices(["fork", "clear-session", "spawn"], [14, 9, 1])
    onset = choose.randint(4, 6)
    trials = onset + choose.randint(5, 7)
    if name in STALLS:
        onset, trials = 2, 4
    elif isolation == "spawn":  # whose trials each import TensorFlow
        onset, trials = 4, 8
    isolation = "clear-session" if cause == "process-degradation" else isolation
    (family,) = choose.choices(["dense", "conv1d", "graphs", "recurrent"], [3, 5, 3, 1])
    busy_share = 0.15 * (choose.random() < 0.3)
    if seed >= FIRST_HELD_OUT:
        family = choose.choice([family, choose.choice(["conv2d", "residual", "attention"])])
        busy_share *= choose.uniform(0.7, 2)
    return Drawn(name, kind, size, cause, family, isolation, busy_share, onset, trials)


def _on_all_cores(seed, choose):
    """Of each thirty, twenty have one worker that wears, five have two that do, and five are healthy."""
    place, onset = (seed - FIRST_ON_ALL_CORES) % 30, choose.randint(4, 6)
    family = choose.choice(["dense", "conv1d", "conv1d", "conv2d", "residual", "attention"])
    trials, workers = onset + choose.randint(5, 7), 2 if 20 <= place < 25 else 1
    if place >= 25:
        return Drawn("healthy", None, None, None, family, "clear-session", 0, onset, trials)
    kind = "dearer steps"  # the callback would cost far more than its plan
    name = f"1.4 times with {('one worker', 'two workers')[workers - 1]} on all cores"
    return Drawn(name, kind, 1.4, "process-degradation", family, "clear-session", 0, onset, workers * trials, workers)
