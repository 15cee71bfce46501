"""Share the machine out among workers."""

from dataclasses import dataclass

from nas_runner.telemetry import capacity

_BYTES_A_WORKER = 1e9


@dataclass(frozen=True)
class Slot:
    index: int
    threads: int
    cores: tuple[int, ...]  # empty: not pinned


def default_workers(trials: int | None, memory_limit: int | None, gpus: int) -> int:
    if gpus:
        return 1  # every trial sees every GPU, so a second would fight the first for memory
    by_memory = int(capacity.memory()[0] // (memory_limit or _BYTES_A_WORKER))
    return max(1, min(capacity.usable_cores(), by_memory, trials or by_memory))


def make_slots(workers: int) -> list[Slot]:
    allowed, usable = capacity.allowed_cores(), capacity.usable_cores()
    threads = max(1, usable // workers)
    # Under a quota, all containers of a host would pin to the same first cores.
    pinned = 1 < workers <= usable == len(allowed)
    return [Slot(i, threads, allowed[i * threads : (i + 1) * threads] if pinned else ()) for i in range(workers)]
