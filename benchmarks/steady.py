"""A steady epoch beside a bare compiled loop with no telemetry: python -m benchmarks.steady --series FOLDER"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import nas_runner
from benchmarks import workloads
from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table

EPOCHS = {"conv1d": 30, "fcn": 200, "mlp": 5}
TOOLS = ROOT / "benchmarks" / "tools"
ONE_CORE = ["taskset", "--cpu-list", "0"]


def ours(name, variables):
    """From the end of one epoch to the end of the next, so that all that happens between them counts."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--trials", "1", "--epochs", str(EPOCHS[name]), "--pruner", "none"]
        workloads.write_space(name, Path(folder))
        measure([*ONE_CORE, *NAS_RUNNER, "search", "space.py", *options], folder, **variables)
        return nas_runner.timings("space", storage=f"sqlite:///{folder}/studies/studies.db").ended_at.diff().mean()


def bare(name, variables):
    command = [*ONE_CORE, sys.executable, str(TOOLS / "bare_loop.py"), str(EPOCHS[name])]
    return float(measure(command, ROOT, **variables).output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    arguments, rows = parser.parse_args(), []
    for name in EPOCHS:
        variables = {"WORKLOAD": name, "SEED": 0, "SERIES": arguments.series.absolute()}
        pairs = [(ours(name, variables), bare(name, variables)) for _ in range(arguments.repeats)]
        with_us, alone = (statistics.median(times) for times in zip(*pairs, strict=True))
        rows.append([name, f"{1000 * with_us:.1f}", f"{1000 * alone:.1f}", f"{with_us / alone:.2f}"])
    print_machine()
    print_table(["workload", "nas-runner (ms)", "bare loop (ms)", "ratio"], rows)


if __name__ == "__main__":
    main()
