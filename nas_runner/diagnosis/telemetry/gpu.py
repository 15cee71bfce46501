"""Read GPUs through NVML, which must stay out of any process that forks."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Self, cast

import pynvml

from nas_runner.diagnosis.telemetry.sensors import GpuValues

# The reasons for a lower clock that cost speed. NVML's bit for an idle GPU is not one.
_SLOWING = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@dataclass(frozen=True)
class Load:
    utilisation: float  # the share of the last moments in which a kernel ran
    free_bytes: int


class Gpus:
    """The machine's GPUs, of which there are none without a driver. A value that a card does not offer is left out."""

    def __init__(self) -> None:
        self._handles: list[object] = []  # with those that give no UUID, which can be read but not assigned
        self._by_uuid: dict[str, object] = {}
        self._started = False

    def __enter__(self) -> Self:
        if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._started = True
                for index in range(pynvml.nvmlDeviceGetCount()):
                    with suppress(pynvml.NVMLError):
                        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                        self._handles.append(handle)
                        self._by_uuid[str(pynvml.nvmlDeviceGetUUID(handle))] = handle
        return self

    def __exit__(self, *_: object) -> None:
        if self._started:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def visible(self) -> list[str]:
        """List the UUIDs of those that `CUDA_VISIBLE_DEVICES` allows, in its order. Numbers are those of nvidia-smi."""
        uuids = list(self._by_uuid)
        allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
        if allowed is None:
            return uuids
        found = (find_gpu(name, uuids) for name in allowed.split(","))
        return [uuid for uuid in takewhile(bool, found) if uuid]  # CUDA too stops at the first that it cannot find

    def load(self, uuid: str) -> Load | None:
        with suppress(pynvml.NVMLError, KeyError):
            handle = self._by_uuid[uuid]
            return Load(
                pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100, pynvml.nvmlDeviceGetMemoryInfo(handle).free
            )
        return None

    def read(self, pid: int, own_pids: Collection[int], placed_on: str | None = None) -> list[GpuValues]:
        """Read the GPU that the process `pid` is `placed_on`, or else each visible one. `own_pids` are our trials."""
        if placed_on in self._by_uuid:
            return [_read(self._by_uuid[placed_on], pid, own_pids) | {"used": True}]
        if placed_on is not None:  # on no GPU, or on a MIG slice, of which NVML's cards tell nothing
            return []
        allowed = [self._by_uuid[uuid] for uuid in self.visible() if uuid in self._by_uuid]
        handles = allowed if "CUDA_VISIBLE_DEVICES" in os.environ and self._by_uuid else self._handles
        return [_read(handle, pid, own_pids) for handle in handles]


def own_gpu(gpus: list[GpuValues]) -> GpuValues:
    """Pick from a reading's GPUs the one that its trial is on, or else the busiest."""
    return max(gpus, key=lambda gpu: (gpu.get("used", False), gpu.get("utilisation", 0)), default=GpuValues())


def find_gpu(name: str, uuids: list[str]) -> str | None:
    """Find a GPU by its place or the start of its UUID. NVML lists no MIG slice, so one is taken on trust."""
    name = name.strip()
    if name.isdigit():
        return uuids[int(name)] if int(name) < len(uuids) else None
    matches = [uuid for uuid in uuids if name and uuid.startswith(name)]
    return matches[0] if len(matches) == 1 else name if name.startswith("MIG-") else None


def _read(handle: object, pid: int, own_pids: Collection[int]) -> GpuValues:
    # As in nvidia-smi, the second version of the memory's reading leaves out what the driver reserves.
    sensors: dict[str, Callable[[], object]] = {
        "uuid": lambda: pynvml.nvmlDeviceGetUUID(handle),
        "utilisation": lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100,
        "memory_mb": lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used / 1e6,
        "clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
        "celsius": lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
        "watts": lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
        "slowed_by": lambda: _slowing_reasons(handle),
    }
    values = {}
    for name, sensor in sensors.items():
        with suppress(pynvml.NVMLError):
            values[name] = sensor()
    with suppress(pynvml.NVMLError):
        pids = {process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}
        # Inside a container NVML gives the host's ids, so ours can be counted but not recognised.
        ours = len(pids.intersection(own_pids)) or len(own_pids)
        values |= {"other_processes": max(0, len(pids) - ours), "used": pid in pids}
    return cast(GpuValues, values)


def _slowing_reasons(handle: object) -> list[str]:
    try:
        bits = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except pynvml.NVMLError:
        bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)  # older drivers
    return sorted({reason for bit, reason in _SLOWING.items() if bits & bit})
