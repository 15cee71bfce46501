"""Run one study of the lab, and keep all that the diagnosis reads of it."""

import base64
import dataclasses
import gzip
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.lab import cases
from benchmarks.measure import environment
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.study import diagnose_study
from nas_runner.diagnosis.telemetry.capacity import allowed_cores
from nas_runner.store.database import Database
from nas_runner.store.frames import evidence_frames
from nas_runner.store.location import Location
from nas_runner.store.rows import EpochRow, ReadingRow, RemedyRow, RunRow, TrialRow

_PERIOD_SECONDS = 0.06
_LIMIT_SECONDS = 900


def record_study(name, seed):
    case = cases.CASES[name]
    mode = case.isolation or ("fork", "clear-session")[seed % 2]
    # One worker with two threads and two workers with one each take turns, where the fault allows both.
    workers = 1 if case.isolation == "clear-session" and seed % 2 == 0 else 2
    pruning = (
        ["--pruner-warmup", 1, "--pruner", "successive-halving"] if case.models == "pruned" else ["--pruner", "none"]
    )
    options = ["--trials", cases.onset(name, seed) + case.trials_after_onset, "--workers", workers, "--isolation", mode]
    command = [
        "-m",
        "benchmarks.lab.fakes",
        "search",
        Path(__file__).with_name("space.py"),
        "--seed",
        seed,
        *options,
        *pruning,
    ]
    return record(command, lambda search, flag: _disturb(search, case, flag), CASE=name, SEED=seed)


def record(arguments, disturb, **variables):
    """Run a search, while `disturb(search, flag)` waits for its end. The space makes the file `flag` at the onset."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w+") as output:
        command = [sys.executable, *map(str, [*arguments, "--study", "space"])]
        with subprocess.Popen(
            command, cwd=folder, env=environment(**variables), stdout=output, stderr=output
        ) as search:
            try:
                disturb(search, Path(folder, "fault-on"))
            finally:
                search.terminate()
        output.seek(0)
        said = output.read()
        if search.returncode:
            raise RuntimeError(said[-3000:])
        return _rows(f"sqlite:///{folder}/studies/studies.db") | {"warnings": _warnings(said)}


def file_stem(name):
    return name.replace(" ", "-").replace(",", "")


def save(recording, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    rounded = json.loads(json.dumps(recording), parse_float=lambda text: round(float(text), 7))
    path.write_bytes(gzip.compress(json.dumps(rounded).encode(), mtime=0))


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def evidence_in(recording):
    epochs = [row | {"step_seconds": base64.b64decode(row["step_seconds"])} for row in recording["epochs"]]
    found = recording | {"epochs": epochs}
    rows = ([_as_row(_ROWS[name], row) for row in found[name]] for name in ("runs", "trials", "epochs", "readings"))
    return Evidence(*evidence_frames(*rows), recording.get("reruns", ()))


def diagnosis_of(recording):
    remedies = [(row["trial"], row["action"], row["finding"]) for row in recording["remedies"]]
    return diagnose_study(evidence_in(recording), remedies, recording.get("warned", ()))


def _as_row(kind, recorded):
    return kind(**{field.name: recorded.get(field.name) for field in dataclasses.fields(kind)})


def _disturb(search, case, flag):
    deadline = time.monotonic() + _LIMIT_SECONDS

    def running():
        return search.poll() is None and time.monotonic() < deadline

    while running() and not flag.exists():
        time.sleep(0.05)
    with ExitStack() as stack:
        for core in allowed_cores() if case.outside == "compete" else ():
            rival = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, [core])
        while running():
            if case.outside == "stop":
                stop_and_continue(search.pid, case.size)
            else:
                time.sleep(0.2)


def stop_and_continue(supervisor, slowdown):
    def children(pid):
        with suppress(OSError):
            return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        with suppress(psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
        return []

    trials = [pid for child in children(supervisor) for pid in (child, *children(child))]
    going = _PERIOD_SECONDS / slowdown
    for number, pause in ((signal.SIGSTOP, _PERIOD_SECONDS - going), (signal.SIGCONT, going)):
        for pid in trials:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        time.sleep(pause)


_ROWS = {"runs": RunRow, "trials": TrialRow, "epochs": EpochRow, "readings": ReadingRow, "remedies": RemedyRow}
_LEFT_OUT = {"trials": ["metrics"], "epochs": ["metrics"]}


def _rows(storage):
    with Database(Location.parse(storage)) as database:
        study = database.get("space")
        found = {
            name: [vars(row) for row in study.rows(kind, leave_out=_LEFT_OUT.get(name, ()))]
            for name, kind in _ROWS.items()
        } | (study.result("live 0") or {})
    for row in found["epochs"]:
        row["step_seconds"] = base64.b64encode(row["step_seconds"]).decode()
    for row in found["runs"]:  # no names or paths of this machine
        row |= {
            "settings": {"workers": row["settings"]["workers"]},
            "machine": row["machine"] | {"host": "lab", "system": ""},
        }
    return found


def _warnings(output):
    """Each cause that the search warned of, and how many trials had ended by then."""
    ended, found = 0, []
    for line in output.splitlines():
        ended += bool(re.match(r"Trial \d+ \S+:", line))
        if warning := re.match(r"Warning: ([a-z-]+):", line):
            found.append([warning[1], ended])
    return found
