"""Run a command, and measure it from outside."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nas_runner.diagnosis.telemetry.machine import describe_machine, library_versions

ROOT = Path(__file__).parents[1]
NAS_RUNNER = [sys.executable, "-m", "nas_runner"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float
    output: str


def environment(**variables):
    import_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": import_path} | {name: str(value) for name, value in variables.items()}


def measure(command, folder, limit_seconds=1800, **variables):
    """Whole-process wall time, and the peak memory of all descendants with shared pages counted once."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, env=environment(**variables), stdout=output, stderr=errors)
        while process.poll() is None:
            peak = max(peak, tree_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            if time.perf_counter() - began > limit_seconds:
                process.terminate()
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} ended with status {process.returncode}:\n{errors.read()[-3000:]}")
        return Measured(seconds, peak / 1e6, output.read())


def tree_bytes(pid):
    total = 0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def spread(values, digits=1):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_machine():
    machine = describe_machine()
    versions = ", ".join(f"{name} {version}" for name, version in library_versions().items())
    print(f"{machine['cores']} cores of {machine['processor']}, {machine['memory_mb'] / 1000:.0f} GB; {versions}\n")


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
