"""A starved model, a slow start and 5 GB of arrays, beside plain Optuna: python -m benchmarks.users"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import nas_runner
from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table

HERE = Path(__file__).parent
BEFORE_THE_FIRST_STEP = [f"{phase}_seconds" for phase in ("start", "import", "data", "build", "trace")]


class Search:
    def __init__(self, space, trials, epochs, *options, **variables):
        budget = ["--trials", trials, "--epochs", epochs, "--metric", "loss", "--pruner", "none", *options]
        with tempfile.TemporaryDirectory() as folder:
            command = [*NAS_RUNNER, "search", HERE / f"{space}.py", *budget, "--json"]
            self.run = measure(list(map(str, command)), folder, **variables)
            storage = f"sqlite:///{folder}/studies/studies.db"
            self.epochs, self.trials = (nas_runner.timings(space, storage=storage, by=by) for by in ("epoch", "trial"))
        self.findings = {finding["cause"]: finding for finding in json.loads(self.run.output)["health"]["findings"]}
        self.epoch_seconds = self.epochs[self.epochs.epoch > 0].seconds.median()
        self.to_first_step = self.trials[BEFORE_THE_FIRST_STEP].sum(axis=1)


def plain_optuna(space, trials, epochs, **variables):
    with tempfile.TemporaryDirectory() as folder:
        run = measure(
            [sys.executable, "-m", "benchmarks.users.plain", space, str(trials), str(epochs)], folder, **variables
        )
    return json.loads(run.output), run


def starved():
    with tempfile.TemporaryDirectory() as files:
        measure([sys.executable, "-m", "benchmarks.users.starved"], files, FILES=files)
        before = Search("starved", 1, 2, VARIANT="starved", FILES=files)
        after, fed, heavy = (
            Search("starved", 1, 4, VARIANT=variant, FILES=files) for variant in ("advised", "fed", "heavy")
        )
        peer = plain_optuna("starved", 1, 2, VARIANT="starved", FILES=files)[0][0]["epoch"]
    finding = before.findings["input-bound"]
    print(finding["evidence"], finding["advice"], "\n")
    return [
        ["an epoch in plain Optuna", f"{peer:.1f} s"],
        ["an epoch in nas-runner", f"{before.epoch_seconds:.1f} s"],
        [
            "wait, measured and planted",
            f"{finding['numbers']['input_wait_share']:.1%} and {1 - fed.epoch_seconds / before.epoch_seconds:.1%}",
        ],
        [
            "an epoch after following the advice",
            f"{after.epoch_seconds:.2f} s, {before.epoch_seconds / after.epoch_seconds:.1f} times as fast",
        ],
        ["its steps, epoch by epoch", after.epochs.steps.tolist()],
        ["findings for a small and a large model that are well fed", [*fed.findings, *heavy.findings] or "none"],
    ]


def slow_start():
    with tempfile.TemporaryDirectory() as folder:
        profile = json.loads(
            (run := measure([*NAS_RUNNER, "profile", str(HERE / "slow_start.py"), "--json"], folder)).output
        )
    seconds = {row["phase"]: row["seconds"] for row in profile["phases"]}
    plain, cached = Search("slow_start", 1, 2), Search("slow_start", 2, 2, "--cache", "--workers", 1)
    print(plain.findings["slow-start"]["evidence"], plain.findings["slow-start"]["advice"], "\n")
    peer = plain_optuna("slow_start", 2, 2)[0][1]["first_step"]
    return [
        [
            "profile: the load (6 s planted), the buffer, the trace (3 s planted)",
            ", ".join(f"{seconds[phase]:.1f} s" for phase in ("open data", "first batch", "trace")),
        ],
        ["profile: its phases, of the command's wall time", f"{sum(seconds.values()) / run.seconds:.1%}"],
        ["the second trial's first step, in plain Optuna", f"after {peer:.1f} s"],
        [
            "the same with --cache",
            f"after {cached.to_first_step[1]:.1f} s, {cached.trials.data_seconds[1]:.2f} s of it for data",
        ],
    ]


def large():
    small, big = (Search("large", 4, 2, "--workers", 2, MEGABYTES=size) for size in (50, 5000))
    times, peer = plain_optuna("large", 2, 2, MEGABYTES=5000)
    return [
        ["peak memory of all processes, two workers on 5 GB", f"{big.run.peak_mb / 1000:.1f} GB"],
        ["the same in plain Optuna, one process", f"{peer.peak_mb / 1000:.1f} GB"],
        [
            "to the first step, with 50 MB and with 5 GB",
            f"{small.to_first_step.median():.2f} s and {big.to_first_step.median():.2f} s",
        ],
        ["the same in plain Optuna, with 5 GB", f"{times[1]['first_step']:.1f} s"],
    ]


def main():
    cases = {case.__name__: case for case in (starved, slow_start, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(cases), choices=cases)
    print_machine()
    for name in parser.parse_args().cases:
        print_table([name.replace("_", " "), "measured"], cases[name]())


if __name__ == "__main__":
    main()
