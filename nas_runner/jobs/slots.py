"""Share the machine out among workers."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nas_runner.diagnosis.telemetry import capacity
from nas_runner.diagnosis.telemetry.gpu import Gpus, find_gpu
from nas_runner.errors import UsageError
from nas_runner.jobs.isolation.base import Isolation, Job, Slot
from nas_runner.jobs.protocol import GpuTask
from nas_runner.jobs.runner import PendingJob, run_alone
from nas_runner.options.backends import BACKENDS
from nas_runner.options.settings.settings import Settings

_BYTES_A_WORKER = 1e9
_log = logging.getLogger("nas_runner")


def slots_for(settings: Settings, gpus: Gpus, isolation: Isolation, cores: int | None = None) -> list[Slot]:
    """Choose the workers, and give each its cores and its GPU. `cores` is what a cluster grants of this machine."""
    visible = gpus.visible()
    chosen = _chosen_gpus(settings.gpus, visible)
    problem = _unusable(chosen[0], isolation) if chosen else None
    if problem:
        library = BACKENDS[settings.backend]
        words = f"The machine has a GPU, but {library.title} cannot use it: {problem}. Install '{library.gpu_package}'"
        if settings.gpus:
            raise UsageError(f"{words}, or pass --gpus none.")
        _log.warning(f"{words}; until then, trials run on the CPU.")
        chosen = []
    room = len(chosen) * (settings.trials_per_gpu or 1)
    if chosen and settings.trials_per_gpu and (settings.workers or 0) > room:
        raise UsageError(f"--workers {settings.workers} is more than the {room} that --trials-per-gpu has room for.")
    workers = settings.workers or room or min(cores or 2**31, default_workers(settings.trials, settings.memory_limit))
    return make_slots(workers, chosen or ([""] if visible or settings.gpus else []), cores)


def side_slot(settings: Settings) -> Slot:
    """Keep a job that is no trial, such as `load_data`, to the first GPU that --gpus allows."""
    if settings.gpus is None or settings.ray:
        return Slot()
    with Gpus() as gpus:
        return Slot(gpu=next(iter(_chosen_gpus(settings.gpus, gpus.visible())), ""))


def default_workers(trials: int | None, memory_limit: int | None) -> int:
    by_memory = int(capacity.memory()[0] // (memory_limit or _BYTES_A_WORKER))
    return max(1, min(capacity.usable_cores(), by_memory, trials or by_memory))


def make_slots(workers: int, gpus: Sequence[str] = (), cores: int | None = None) -> list[Slot]:
    allowed, usable = capacity.allowed_cores(), min(cores or 2**31, capacity.usable_cores())
    threads = max(1, usable // workers)
    # Under a quota, all containers of a host would pin to the same first cores.
    pinned = 1 < workers <= usable == len(allowed)
    return [
        Slot(
            i,
            threads,
            allowed[i * threads : (i + 1) * threads] if pinned else (),
            gpus[i % len(gpus)] if gpus else None,
        )
        for i in range(workers)
    ]


def _chosen_gpus(wanted: str | None, visible: list[str]) -> list[str]:
    if wanted is None or wanted.lower() == "none":
        return [] if wanted else visible
    chosen = visible if wanted.lower() == "all" else [find_gpu(name, visible) or "" for name in wanted.split(",")]
    if not chosen or not all(chosen):
        listing = ", ".join(f"{place} ({uuid})" for place, uuid in enumerate(visible)) or "none"
        raise UsageError(
            f"--gpus {wanted} names a GPU that is not there. NVML and CUDA_VISIBLE_DEVICES leave: {listing}."
        )
    return list(dict.fromkeys(chosen))


def _unusable(gpu: str, isolation: Isolation) -> str | None:
    """Say why the backend cannot use a GPU. A job finds out, so that no lasting process holds a CUDA context."""
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(GpuTask(), Path(scratch, "log"), Path(scratch, "stack"), Slot(gpu=gpu))
        result = run_alone(PendingJob("The check of the GPU", job), isolation).result
    return None if result.ending.has_result else str(result.reason)
