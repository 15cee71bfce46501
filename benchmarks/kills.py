"""Kill a search at random moments, and compare what is left with an unbroken one: python -m benchmarks.kills"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import optuna
import pandas as pd
import psutil

import nas_runner
from benchmarks.measure import NAS_RUNNER, ROOT, environment, measure, print_machine, print_table

SIZE = {"UNITS": 256, "ROWS": 8000}
EPOCHS = 60
LATEST_KILL_SECONDS = 11


def command(trials):
    options = [
        "--study",
        "s",
        "--trials",
        trials,
        "--epochs",
        EPOCHS,
        "--seed",
        0,
        "--sampler",
        "random",
        "--pruner",
        "none",
    ]
    return [*NAS_RUNNER, "search", str(ROOT / "benchmarks/tools/small_space.py"), *map(str, options)]


def storage(folder):
    return f"sqlite:///{folder}/studies/studies.db"


def outcomes(folder):
    with suppress(KeyError, nas_runner.UsageError):
        nas_runner.show("s", storage=storage(folder))  # so that Optuna does not create what a kill has not left
        trials = optuna.load_study(study_name="s", storage=storage(folder)).trials
        return {trial.number: (trial.state.name, trial.params, trial.values) for trial in trials}
    return {}


def orphans(folder):
    deadline = time.monotonic() + 2
    while (
        found := [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == folder]
    ) and time.monotonic() < deadline:
        time.sleep(0.05)
    return len(found)


def kill_often(folder, kills):
    """Returns the processes left over, and the finished trials that changed."""
    moments, left, changed, known = random.Random(0), 0, 0, {}
    for kill in range(kills):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command(10_000), cwd=folder, env=environment(**SIZE), **quiet) as runner:
            with suppress(subprocess.TimeoutExpired):
                sys.exit(
                    f"The search ended by itself, with status {runner.wait(moments.uniform(0, LATEST_KILL_SECONDS))}."
                )
            runner.kill()
        left += orphans(folder)
        now = outcomes(folder)
        changed += sum(now.get(number) != outcome for number, outcome in known.items())
        known = {number: outcome for number, outcome in now.items() if outcome[0] not in ("RUNNING", "WAITING")}
        print(f"kill {kill + 1}: {len(known)} trials finished", file=sys.stderr)
    return left, changed


def most_seconds_lost(folder):
    """The longest training that one process did and another had to do again."""
    epochs = pd.read_csv(Path(folder, "epochs.txt"), sep=" ", names=["trial", "epoch", "pid", "at"])
    epochs["seconds"] = epochs.groupby(["trial", "pid"])["at"].diff().bfill()
    repeated = epochs[epochs.duplicated(["trial", "epoch"], keep="last")]
    return repeated.groupby(["trial", "pid"]).seconds.sum().max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as killed, tempfile.TemporaryDirectory() as unbroken:
        left, changed = kill_often(killed, kills)
        trials = len(outcomes(killed)) + 1
        for folder in (killed, unbroken):
            measure(command(trials), folder, **SIZE)
        ours, theirs = outcomes(killed), outcomes(unbroken)
        epochs, reference = (
            nas_runner.timings("s", storage=storage(folder))[["trial", "epoch", "val_loss"]]
            for folder in (killed, unbroken)
        )
        phases = nas_runner.timings("s", storage=storage(unbroken), by="trial")
        rows = [
            ["kills", kills],
            [
                "complete trials, of those asked for",
                f"{sum(state == 'COMPLETE' for state, _, _ in ours.values())} of {trials}",
            ],
            [
                "trials whose parameters or value differ from the unbroken search's",
                sum(ours.get(n) != theirs[n] for n in theirs),
            ],
            ["every epoch stored once, with the unbroken search's loss", epochs.equals(reference)],
            ["finished trials lost or changed by a kill", changed],
            ["orphan processes", left],
            ["most training lost to one kill", f"{most_seconds_lost(killed):.1f} s"],
            [
                "checkpoints and saving the model, of a trial's time",
                f"{phases.saving_seconds.sum() / phases.seconds.sum():.1%} of {phases.seconds.mean():.0f} s",
            ],
        ]
    print_machine()
    print_table(["what", "measured"], rows)


if __name__ == "__main__":
    main()
