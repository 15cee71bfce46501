"""Sensors, against fake counter files, a fake NVML and real processes."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest

from nas_runner.diagnosis.telemetry import capacity, kernel
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.diagnosis.telemetry.meter import ReadingMeter
from nas_runner.diagnosis.telemetry.probe import run_probe


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def read_after(change, pid=None):
    meter, pid = ReadingMeter(Gpus()), pid or os.getpid()
    meter.begin(pid)
    change()
    return meter.read(pid, 0.002)


@pytest.mark.parametrize(
    ("cgroup", "folder", "quota"),
    [
        ("0::/job", "job", {"cpu.max": "50000 100000"}),
        ("1:cpu,cpuacct:/job", "cpu,cpuacct/job", {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}),
    ],
)
def test_the_hosts_counters_become_shares(tmp_path, monkeypatch, cgroup, folder, quota):
    monkeypatch.setattr(kernel, "ROOT", tmp_path)
    monkeypatch.setattr(capacity, "allowed_cores", lambda: (0,))

    def at(tick):
        write({f"sys/fs/cgroup/{folder}/{name}": text for name, text in quota.items()})
        write(
            {
                "proc/self/cgroup": cgroup,
                "proc/stat": f"cpu0 {18 * tick} 0 0 {50 * tick} 0 0 0 {82 * tick}\ncpu1 {999 * tick} 0 0 0 0 0 0 0",
                f"sys/fs/cgroup/{folder}/cpu.stat": f"nr_periods {10 * tick}\nnr_throttled {7 * tick}",
                "proc/pressure/memory": f"some avg10=0 total={500_000 * tick}\nfull avg10=0 total=0",
                "proc/meminfo": "MemTotal: 8000 kB\nMemAvailable: 1000 kB\nSwapTotal: 3000 kB\nSwapFree: 1000 kB",
                "proc/cpuinfo": "cpu MHz\t: 1200.5",
            }
        )

    at(1)
    reading = read_after(lambda: at(2))
    expected = {
        "steal_share": 0.82,
        "throttled_share": 0.7,
        "quota_cores": 0.5,
        "available_mb": 1.024,
        "swap_mb": 2.048,
        "clock_mhz": 1200.5,
    }
    assert {name: reading[name] for name in expected} == pytest.approx(expected)
    assert reading["memory_pressure"] * reading["interval_seconds"] == pytest.approx(0.5)


def test_a_missing_sensor_gives_no_value(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "ROOT", tmp_path)
    reading = read_after(lambda: None)
    assert not reading.keys() & {
        "steal_share",
        "throttled_share",
        "cpu_pressure",
        "run_queue_seconds",
        "clock_mhz",
        "gpus",
    }
    assert min(reading[name] for name in ("probe_seconds", "memory_mb", "threads", "open_files")) > 0


def test_a_real_processs_growth_is_seen():
    code = """
import sys, threading, time
print(flush=True); input()
kept = [bytearray(b"x") * 10**8, [open(sys.executable, "rb") for _ in range(20)]]
[threading.Thread(target=time.sleep, args=[60], daemon=True).start() for _ in range(5)]
while time.process_time() < 0.4: pass
print(flush=True); input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        child.stdout.readline()
        reading = read_after(lambda: (child.stdin.write(b"\n"), child.stdout.readline()), child.pid)
        child.kill()
    assert (reading["threads"], reading["open_files"]) == (6, 23)
    assert 100 < reading["memory_mb"] < 130
    assert reading["cpu_seconds"] > 0.1
    assert reading["minor_faults"] > 40


def test_the_probe_gives_the_cores_back():
    cores = capacity.allowed_cores()
    assert run_probe(0.002, cores[-1]).rounds >= 3
    assert capacity.allowed_cores() == cores


def test_a_gpu_is_read_as_far_as_its_driver_allows(monkeypatch):
    def fails(code):
        def call(*_):
            raise pynvml.NVMLError(code)

        return call

    functions = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda index: f"GPU-{index}",
        "DeviceGetUtilizationRates": fails(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "DeviceGetMemoryInfo": lambda *_: SimpleNamespace(used=2e9),
        "DeviceGetClockInfo": lambda *_: 900,
        "DeviceGetTemperature": lambda *_: 88,
        "DeviceGetPowerUsage": lambda _: 250_000,
        "DeviceGetCurrentClocksEventReasons": fails(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND),
        "DeviceGetCurrentClocksThrottleReasons": lambda index: [0x1, 0x44][index],
        "DeviceGetComputeRunningProcesses": lambda index: [SimpleNamespace(pid=pid) for pid in (7, 8, 9)] * index,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with Gpus() as gpus:
        idle, busy = gpus.read(7, [7, 8])
    assert (idle["slowed_by"], idle["used"]) == ([], False)
    assert "utilisation" not in busy
    expected = {
        "uuid": "GPU-1",
        "memory_mb": 2000,
        "watts": 250,
        "slowed_by": ["heat", "power cap"],
        "other_processes": 1,
        "used": True,
    }
    assert busy.items() >= expected.items()


def test_step_times_take_bounded_space_and_keep_a_stall():
    from nas_runner.worker.measure.epoch_clock import bucket_means

    seconds = np.full(1_000_000, 0.001)
    seconds[500_000:600_000] = 0.004
    means = np.frombuffer(bucket_means(seconds), "<f4")
    assert len(means) == 128
    assert means[[63, 64, 75, 77]] == pytest.approx([0.001, 0.004, 0.004, 0.001])
