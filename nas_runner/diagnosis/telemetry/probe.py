"""The probe: fixed work that needs no TensorFlow, timed outside every trial's process."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from nas_runner.diagnosis.telemetry import capacity

_BLOCK = np.linspace(-1, 1, 4096, dtype=np.float32)
_FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Timing:
    rounds: int
    round_seconds: float  # the median round, on the clock given
    seconds: float  # all rounds, by the wall clock
    cpu_seconds: float  # all rounds, of this thread


def time_rounds(work: Callable[[], object], seconds: float, clock: Callable[[], float]) -> Timing:
    """Repeat `work` for about `seconds`. A round is the same work however many there are."""
    began, cpu_began, rounds = time.perf_counter(), time.thread_time(), list[float]()
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() - began < seconds:
        before = clock()
        work()
        rounds.append(clock() - before)
    return Timing(len(rounds), statistics.median(rounds), time.perf_counter() - began, time.thread_time() - cpu_began)


def run_probe(seconds: float, core: int | None) -> Timing:
    """Time the probe on the given core, since the cores of a shared machine are slow at different times."""
    with _pinned(core):
        return time_rounds(probe_round, seconds, time.thread_time)


def probe_round() -> None:
    """Do interpreter and vector work in about the canary's proportions. Stored timings rest on it: do not change it."""
    for _ in range(12):
        np.tanh(_BLOCK * 0.5 + _BLOCK).sum()
        sorted({str(number): number for number in range(60)})


@contextmanager
def _pinned(core: int | None) -> Iterator[None]:
    allowed = capacity.allowed_cores()
    if core is None or core not in allowed:
        yield
        return
    with suppress(OSError):
        os.sched_setaffinity(0, [core])
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)
