"""Run the command line with fake kernel counters or a fake NVML, which turn bad once `fault-on` exists."""

import os
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pynvml

from benchmarks.lab import cases
from nas_runner.api.cli.main import main
from nas_runner.diagnosis.telemetry import kernel

CASE = cases.CASES[os.environ["CASE"]]
LOST = 1 - 1 / CASE.size
real_text = kernel.read_text


def faulty_seconds():
    flag = Path("fault-on")
    return max(1e-3, time.time() - first_seen()) if flag.exists() else 0.0


@cache
def first_seen():
    return Path("fault-on").stat().st_mtime


def fake_text(path):
    path, seconds = str(path), faulty_seconds()
    if CASE.fake == "steal" and path == "proc/stat":
        rows = [line.split() for line in real_text(path).splitlines() if line.startswith("cpu")]
        return "\n".join(" ".join([*row[:8], str(int(row[8]) + int(100 * LOST * seconds))]) for row in rows)
    if CASE.fake == "pressure" and path == "proc/pressure/memory":
        return f"some avg10=0.00 avg60=0.00 avg300=0.00 total={int(1e6 * LOST * seconds)}\n"
    if CASE.fake == "quota" and path.endswith("cpu.stat"):
        return f"nr_periods {int(10 * time.time())}\nnr_throttled {int(9 * seconds)}\n"
    if CASE.fake == "quota" and path.endswith("cpu.max") and seconds:
        return "100000 100000"
    return real_text(path)


def fake_nvml():
    def hot():
        return CASE.fake == "hot" and faulty_seconds() > 0

    def processes(_):
        strangers = [SimpleNamespace(pid=1)] * (CASE.fake == "shared" and faulty_seconds() > 0)
        return [SimpleNamespace(pid=pid) for pid in (-1, -2)] + strangers  # as a container shows our two

    functions = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 1,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=95),
        "DeviceGetClockInfo": lambda *_: round(1800 / (CASE.size if hot() else 1)),
        "DeviceGetTemperature": lambda *_: 91 if hot() else 64,
        "DeviceGetCurrentClocksEventReasons": lambda _: 0x20 if hot() else 0,
        "DeviceGetComputeRunningProcesses": processes,
    }
    for name, function in functions.items():
        setattr(pynvml, f"nvml{name}", function)


if __name__ == "__main__":
    kernel.read_text = fake_text
    if CASE.fake in ("hot", "shared"):
        fake_nvml()
    main()
