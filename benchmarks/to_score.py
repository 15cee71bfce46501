"""Time to the score that tuned Optuna has after two minutes: python -m benchmarks.to_score --data FOLDER"""

import argparse
import json
import math
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import optuna

from benchmarks.measure import NAS_RUNNER, ROOT, environment, print_machine, print_table, spread
from benchmarks.workloads.real_data import FASHION_MNIST
from nas_runner.data import prepare
from nas_runner.data.manifest import Manifest
from nas_runner.data.readers.registry import read_file
from nas_runner.diagnosis.telemetry.capacity import usable_cores
from nas_runner.options.settings.budget import Budget
from nas_runner.options.table import DataOptions

PEER = ROOT / "benchmarks" / "tools" / "to_score.py"
SPACE = PEER.with_name("wide_space.py")
SECONDS = 120
OUR_LIMIT = 60  # after which the ratio is known to be under 2
SETS = {
    "table": Path("benchmark-tables/letter.csv"),
    "series": Path("timeseries/Strawberry/Strawberry_TRAIN.tsv"),
    "images": FASHION_MNIST,
}


def start(command, folder, stack):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(list(map(str, command)), cwd=folder, env=environment(), **quiet))
    stack.callback(process.terminate)
    return process


def peers_score(data, seed):
    """Give the peer the same space, split and epochs, with its data ready, and return its lowest validation loss."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        options = DataOptions(seed=seed, scale="all")
        prepare.prepare(read_file(data, options, []), Path(folder, "data"), options, [])
        epochs = Budget(SECONDS, workers=usable_cores()).epochs(Manifest.read(Path(folder, "data")))
        optuna.create_study(study_name="peer", storage=f"sqlite:///{folder}/optuna.db")
        cores = range(usable_cores())
        processes = [start([sys.executable, PEER, epochs, 100 * seed + core], folder, stack) for core in cores]
        time.sleep(SECONDS)
        if any(process.poll() is not None for process in processes):
            raise RuntimeError("The peer ended by itself.")
        return min(map(float, Path(folder, "losses").read_text().split()))


def our_seconds(data, seed, target):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        began = time.time()
        start([*NAS_RUNNER, "search", SPACE, "--data", data, "--timeout", SECONDS, "--seed", seed], folder, stack)
        while time.time() - began < OUR_LIMIT:
            time.sleep(1)
            url = f"file:{folder}/studies/studies.db?mode=ro"
            with suppress(sqlite3.OperationalError), closing(sqlite3.connect(url, uri=True)) as database:
                query = "SELECT min(ended_at) FROM nas_epochs WHERE metrics ->> 'val_loss' <= ?"
                if reached := database.execute(query, [target]).fetchone()[0]:
                    return reached - began
        return math.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds benchmark-tables/ and timeseries/")
    parser.add_argument("--results", type=Path, help="keep each run in this JSON file, and skip those that are in it")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer-only", action="store_true")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    results = json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else {}
    for seed in range(arguments.seeds):
        for kind, file in SETS.items():
            run, data = results.setdefault(f"{kind} {seed}", {}), (arguments.data / file).absolute()
            if "loss" not in run:
                run["loss"] = peers_score(data, seed)
            if "seconds" not in run and not arguments.peer_only:
                run["seconds"] = our_seconds(data, seed, run["loss"])
            if arguments.results:
                arguments.results.write_text(json.dumps(results, indent=1))
    if not arguments.peer_only:
        report(results)


def report(results):
    rows = []
    for kind in (*SETS, ""):
        runs = [run for name, run in results.items() if name.startswith(kind)]
        seconds = [run["seconds"] for run in runs]
        losses = spread([run["loss"] for run in runs], 3) if kind else ""
        reached = f"{sum(map(math.isfinite, seconds))} of {len(runs)}"
        rows.append([kind or "all", losses, spread(seconds), reached, f"{SECONDS / statistics.median(seconds):.1f}"])
    print_machine()
    print_table(["data", "the peer's loss", "our seconds to it", f"within {OUR_LIMIT} s", "times sooner"], rows)


if __name__ == "__main__":
    main()
