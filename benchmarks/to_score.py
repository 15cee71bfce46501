"""Time to a fixed validation loss, with each tool's own sampler and pruner: python -m benchmarks.to_score"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import optuna

from benchmarks.measure import NAS_RUNNER, ROOT, environment, print_machine, print_table, spread
from benchmarks.workloads.conv1d import EPOCHS
from nas_runner.telemetry.capacity import usable_cores

SCRIPT = ROOT / "benchmarks" / "tools" / "to_score.py"
LIMIT_SECONDS = 90


def seconds_to_score(commands, seed):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        optuna.create_study(study_name="peer", storage=f"sqlite:///{folder}/optuna.db")
        began, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes = []
        for command in commands:
            variables = environment(WORKLOAD="conv1d", SEED=seed)
            processes.append(
                stack.enter_context(subprocess.Popen(list(map(str, command)), cwd=folder, env=variables, **quiet))
            )
            stack.callback(processes[-1].terminate)
        while not Path(folder, "reached").exists() and time.perf_counter() - began < LIMIT_SECONDS:
            if any(process.poll() is not None for process in processes):
                raise RuntimeError(f"{commands[0]} ended by itself.")
            time.sleep(0.05)
        return time.perf_counter() - began


def main():
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    ours, theirs = [], []
    for seed in range(5):
        search = [*NAS_RUNNER, "search", SCRIPT, "--trials", 9999, "--epochs", EPOCHS, "--seed", seed]
        ours.append(seconds_to_score([search], seed))
        theirs.append(seconds_to_score([[sys.executable, SCRIPT, core] for core in range(usable_cores())], seed))
    print_machine()
    rows = [
        [
            name,
            spread(times),
            sum(seconds < LIMIT_SECONDS for seconds in times),
            f"{statistics.median(theirs) / statistics.median(times):.2f}",
        ]
        for name, times in (("nas-runner", ours), ("Optuna, a process a core, tuned fit options", theirs))
    ]
    print_table(["tool", "seconds", f"of five, within {LIMIT_SECONDS} s", "speed against the peer"], rows)


if __name__ == "__main__":
    main()
