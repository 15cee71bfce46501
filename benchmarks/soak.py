"""Run a thousand equal trials, and compare the last hundred with the first: python -m benchmarks.soak"""

import argparse
import subprocess
import tempfile

import optuna
import pandas as pd
import psutil

import nas_runner
from benchmarks.measure import NAS_RUNNER, ROOT, environment, print_machine, print_table
from nas_runner.diagnosis.telemetry.process import levels


def run_search(folder, trials):
    """Returns the supervisor's memory, threads and open files as each trial ended."""
    options = ["--study", "s", "--trials", trials, "--epochs", 10, "--seed", 0, "--pruner", "none"]
    command = [*NAS_RUNNER, "search", str(ROOT / "benchmarks/tools/small_space.py"), *map(str, options)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(command, cwd=folder, env=environment(UNITS=32, ROWS=1000), **streams) as runner:
        seen = [levels(runner.pid) for line in runner.stderr if line.startswith("Trial ")]
    if runner.returncode:
        raise RuntimeError(f"The search ended with status {runner.returncode}.")
    return pd.DataFrame(seen)


def per_trial(storage):
    trials = nas_runner.timings("s", storage=storage, by="trial").set_index("trial")
    starts = pd.Series([trial.datetime_start for trial in optuna.load_study(study_name="s", storage=storage).trials])
    workers = nas_runner.show("s", storage=storage)["runs"][0]["settings"]["workers"]
    # From one start to the next on the same worker, so that all that the supervisor does between them is counted.
    cycle = starts.diff(workers).dt.total_seconds().shift(-workers)
    probe = nas_runner.timings("s", storage=storage, by="reading").groupby("trial").probe_seconds.median()
    own = cycle - trials.sampler_seconds
    return pd.DataFrame(
        {
            "a trial, start to next start (ms)": 1000 * cycle,
            "TPE's part of that (ms)": 1000 * trials.sampler_seconds,
            "the rest (ms)": 1000 * own,
            "the rest, in probes": own / probe,
            "an epoch, in probes": trials.epoch_seconds / probe,
            "isolation, storage and telemetry (ms)": 1000
            * (cycle - trials.seconds + trials.start_seconds + trials.telemetry_seconds),
            "a trial's peak memory (MB)": trials.peak_memory_mb,
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder:
        supervisor = run_search(folder, trials).rename(
            columns=lambda name: f"the supervisor's {name.replace('_', ' ')}"
        )
        storage = f"sqlite:///{folder}/studies/studies.db"
        table = pd.concat([per_trial(storage), supervisor], axis=1)
        health = nas_runner.diagnose("s", storage=storage)
    first, last = table.head(trials // 10).median(), table.tail(trials // 10).median()
    print_machine()
    rows = [[name, f"{first[name]:.1f}", f"{last[name]:.1f}", f"{last[name] / first[name]:.3f}"] for name in table]
    print_table(["median of", f"the first {trials // 10}", f"the last {trials // 10}", "ratio"], rows)
    print(f"Verdict: {health['verdict']}", *(finding["evidence"] for finding in health["findings"]), sep="\n")


if __name__ == "__main__":
    main()
