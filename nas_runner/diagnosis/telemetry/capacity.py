"""How many cores and how much memory this process may really use."""

import os
from pathlib import Path

import psutil

from nas_runner.diagnosis.telemetry import kernel

_UNLIMITED_BYTES = 2**60
# Above memory.high the kernel kills nothing, but slows the whole group to a crawl.
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


def allowed_cores() -> tuple[int, ...]:
    """List the cores in this process's affinity mask, or none where the system has no such mask."""
    return tuple(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else ()


def cpu_quota() -> tuple[float, Path] | None:
    """Find the tightest cgroup quota in cores, and the cgroup that sets it."""
    quotas = []
    for folder in kernel.cgroup_folders("cpu"):
        fields = kernel.read_text(folder / "cpu.max").split() or [
            kernel.read_text(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if len(fields) == 2 and all(field.isdigit() and int(field) for field in fields):
            quotas.append((int(fields[0]) / int(fields[1]), folder))
    return min(quotas, default=None)


def usable_cores() -> int:
    cores = len(allowed_cores()) or os.cpu_count() or 1
    quota = cpu_quota()
    return cores if quota is None else max(1, min(cores, int(quota[0])))


def memory() -> tuple[float, float]:
    """Give the available and the total bytes, of the machine or of the cgroup that leaves least."""
    info = kernel.read_fields("proc/meminfo")
    if "MemAvailable" in info:
        rooms = [(info["MemAvailable"] * 1024, info["MemTotal"] * 1024)]
    else:
        whole = psutil.virtual_memory()
        rooms = [(whole.available, whole.total)]
    for folder in kernel.cgroup_folders("memory"):
        limit = min(filter(None, (kernel.read_number(folder / name) for name in _MEMORY_LIMITS)), default=None)
        if limit and limit < _UNLIMITED_BYTES:
            stat = kernel.read_fields(folder / "memory.stat")
            # File pages count toward the limit too, but the kernel drops them as needed.
            names = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
            rooms.append((limit - sum(stat.get(name, 0) for name in names), limit))
    return min(rooms)
