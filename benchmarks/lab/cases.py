"""What is planted in each study, and the cause that should be named."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    cause: str | None  # None: nothing should be found
    inside: str = ""  # faults that the space plants
    outside: str = ""  # what the lab does to the search's processes
    fake: str = ""  # the counters that are faked on top
    size: float = 2.0  # the slowdown, where it can be set
    models: str = "mixed"
    isolation: str | None = "fork"  # None: by turns
    trials_after_onset: int = 8
    lasting: bool = True


FAULTS = {
    "dearer steps": Case("process-degradation", "steps", isolation="clear-session"),
    "dearer builds": Case("process-degradation", "builds", isolation="clear-session"),
    "leftover threads": Case("process-degradation", "threads", isolation="clear-session"),
    "50 MB leak": Case("memory-growth", "leak", isolation="clear-session", trials_after_onset=10),
    "competing processes": Case("host-contention", outside="compete"),
    "stop and continue": Case("host-throttling", outside="stop", size=1.6),
    "stop and continue, with graphs": Case("host-throttling", outside="stop", size=1.6, models="graphs"),
    "leftover threads, with graphs": Case("process-degradation", "threads", models="graphs", isolation="clear-session"),
    "stalled steps": Case("slow-callback", "stalls", trials_after_onset=4, lasting=False),
    "retracing": Case("retracing", "retracing", trials_after_onset=4),
    "steal": Case("host-throttling", outside="stop", fake="steal", size=6, trials_after_onset=4),
    "quota": Case("host-throttling", outside="compete", fake="quota", trials_after_onset=6),
    "memory pressure": Case("memory-pressure", outside="stop", fake="pressure", trials_after_onset=6),
    "hot GPU": Case("gpu-throttling", "waits", fake="hot", size=1.7),
    "shared GPU": Case("gpu-contention", "waits", fake="shared"),
}
CONTROLS = {
    "models growing tenfold": Case(None, models="growing", isolation=None),
    "no two wirings alike": Case(None, models="graphs", isolation=None),
    "heavy pruning": Case(None, models="pruned", isolation=None, trials_after_onset=14),
    "mixed batch sizes": Case(None, models="batches", isolation=None),
    "one worker idle at the end": Case(None, models="long-last", isolation=None, trials_after_onset=4),
    "200 equal trials": Case(None, models="equal", isolation=None, trials_after_onset=190),
}
UNDER_FORK = {"all process faults": Case(None, "steps builds threads leak", models="equal", trials_after_onset=26)}
SMALL = {
    **{f"stop and continue, {size}": Case("host-throttling", outside="stop", size=size) for size in (1.2, 1.35)},
    **{
        f"dearer epochs, {size}": Case("process-degradation", "epochs", size=size, isolation="clear-session")
        for size in (1.3, 1.55)
    },
}
CASES = FAULTS | CONTROLS | UNDER_FORK | SMALL


def onset(name, seed):
    return {"steal": 12, "200 equal trials": 10}.get(name, 7 + seed % 3)
