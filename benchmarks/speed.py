"""Run the same trials in nas-runner and in its peers, interleaved: python -m benchmarks.speed --series FOLDER

KERAS_BACKEND chooses the backend of them all.
"""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.chart import bar_chart
from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table, spread
from nas_runner.diagnosis.telemetry.capacity import usable_cores

OURS = "nas-runner"
_FOLDER = ROOT / "benchmarks" / "tools"
_OPTUNA = [sys.executable, _FOLDER / "plain_optuna.py"]
_A_CORE_EACH = [*_OPTUNA, "--processes", usable_cores()]
_LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
PEERS = {
    "earlier": ("nas-runner, from --earlier", None),
    "optuna-cores": ("Optuna, a process a core", _A_CORE_EACH),
    "optuna-tuned": ("Optuna, a process a core, tuned", [*_A_CORE_EACH, "--tuned"]),
    "optuna": ("Optuna, one process", _OPTUNA),
    "optuna-fresh": ("Optuna, an interpreter a trial", [*_A_CORE_EACH, "--fresh"]),
    "keras-tuner": ("KerasTuner", [sys.executable, _FOLDER / "with_keras_tuner.py"]),
    "ray": ("Ray Tune", [*_LOOPBACK_ONLY, sys.executable, _FOLDER / "with_ray_tune.py"]),
}


def run_once(name, tool, seed, series, earlier=None):
    workload = importlib.import_module(f"benchmarks.workloads.{name}")
    budget = ["--trials", len(workload.CONFIGS), "--epochs", workload.EPOCHS, "--pruner", "none", "--seed", seed]
    budget += ["--folds", workload.FOLDS] if hasattr(workload, "FOLDS") else []
    is_ours = tool in (OURS, "earlier")
    command = [*NAS_RUNNER, "search", "space.py", *budget, "--json"] if is_ours else PEERS[tool][1]
    variables = {"PYTHONPATH": earlier.absolute()} if tool == "earlier" else {}
    with tempfile.TemporaryDirectory() as folder:
        workloads.write_space(name, Path(folder))
        run = measure(list(map(str, command)), folder, WORKLOAD=name, SEED=seed, SERIES=series.absolute(), **variables)
    loss = json.loads(run.output)["best"]["value"] if is_ours else float(run.output.split()[-1])
    return {"workload": name, "tool": tool, "seed": seed, "seconds": run.seconds, "peak_mb": run.peak_mb, "loss": loss}


def report(results, chart):
    groups, ratios = {}, {}
    for name in workloads.NAMES:
        runs = {tool: [r for r in results if (r["workload"], r["tool"]) == (name, tool)] for tool in (OURS, *PEERS)}
        runs = {PEERS[tool][0] if tool in PEERS else tool: found for tool, found in runs.items() if found}
        if OURS not in runs or len(runs) < 2:
            continue
        groups[name] = medians = {tool: statistics.median(r["seconds"] for r in found) for tool, found in runs.items()}
        fastest_peer = min(seconds for tool, seconds in medians.items() if tool != OURS)
        ratios[name] = fastest_peer / medians[OURS]
        rows = [
            [
                tool,
                len(found),
                spread([r["seconds"] for r in found]),
                f"{fastest_peer / medians[tool]:.2f}",
                f"{max(r['peak_mb'] for r in found):.0f}",
                spread([r["loss"] for r in found], 3),
            ]
            for tool, found in runs.items()
        ]
        print_table(
            [name, "runs", "seconds", "speed against the fastest peer", "peak MB", "best validation loss"], rows
        )
    if small := [ratio for name, ratio in ratios.items() if name in workloads.NAMES[:4]]:
        print(f"Geometric mean of the first four: {statistics.geometric_mean(small):.2f}")
    if chart:
        chart.write_text(bar_chart(groups, OURS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=Path, default=Path(), help="holds GunPoint/ and JapaneseVowels/, as .ts files")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", default=workloads.NAMES, choices=workloads.NAMES)
    parser.add_argument("--peers", nargs="*", default=list(PEERS)[1:], choices=PEERS)
    parser.add_argument("--earlier", type=Path, help="a checkout of another version, for the peer 'earlier'")
    parser.add_argument("--results", type=Path, help="keep each run in this JSON file, and skip those that are in it")
    parser.add_argument("--chart", type=Path, help="write an SVG file")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else []
    done = {(result["workload"], result["tool"], result["seed"]) for result in results}
    for seed in range(arguments.repeats):
        for name in arguments.workloads:
            for tool in (tool for tool in (OURS, *arguments.peers) if (name, tool, seed) not in done):
                results.append(run_once(name, tool, seed, arguments.series, arguments.earlier))
                print(f"{name}, {tool}, seed {seed}: {results[-1]['seconds']:.1f} s", file=sys.stderr)
                if arguments.results:
                    arguments.results.write_text(json.dumps(results, indent=1))
    print_machine()
    report(results, arguments.chart)


if __name__ == "__main__":
    main()
