"""Run the same trials in nas-runner and in its peers, interleaved: python -m benchmarks.speed"""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
from collections import defaultdict

from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table, spread
from nas_runner.telemetry.capacity import usable_cores

TOOLS = ROOT / "benchmarks" / "tools"


def commands(workload, seed):
    budget = ["--trials", len(workload.CONFIGS), "--epochs", workload.EPOCHS, "--pruner", "none", "--seed", seed]
    optuna = [sys.executable, TOOLS / "plain_optuna.py"]
    return {
        "nas-runner": [*NAS_RUNNER, "search", TOOLS / "space.py", *budget, "--json"],
        "Optuna, one process": optuna,
        "Optuna, a process a core": [*optuna, "--processes", usable_cores()],
    }


def best_loss(output):
    result = json.loads(output)
    return result["best"]["value"] if isinstance(result, dict) else result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    workload = importlib.import_module("benchmarks.workloads.conv1d")
    runs = defaultdict(list)
    for seed in range(repeats):
        for tool, command in commands(workload, seed).items():
            with tempfile.TemporaryDirectory() as folder:
                runs[tool].append(run := measure(list(map(str, command)), folder, WORKLOAD="conv1d", SEED=seed))
            print(f"{tool}, seed {seed}: {run.seconds:.1f} s", file=sys.stderr)
    medians = {tool: statistics.median(run.seconds for run in measured) for tool, measured in runs.items()}
    fastest_peer = min(seconds for tool, seconds in medians.items() if tool != "nas-runner")
    print_machine()
    print_table(
        ["tool", "seconds", "speed against the fastest peer", "peak MB", "best validation loss"],
        [
            [
                tool,
                spread([run.seconds for run in measured]),
                f"{fastest_peer / medians[tool]:.2f}",
                f"{max(run.peak_mb for run in measured):.0f}",
                spread([best_loss(run.output) for run in measured], 3),
            ]
            for tool, measured in runs.items()
        ],
    )


if __name__ == "__main__":
    main()
