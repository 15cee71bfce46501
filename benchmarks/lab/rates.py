"""How often the diagnosis is right: python -m benchmarks.lab.rates FOLDER FIRST_SEED COUNT

Each study is recorded into FOLDER once, and later runs replay it through the detectors as they then are. A study runs
on each core at once, with its supervisor on the same core. From the seed 2000 on, each has all the cores in turn.
"""

import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from multiprocessing import Pool, SimpleQueue
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from benchmarks.lab import run
from benchmarks.lab.random_cases import FIRST_ON_ALL_CORES, LASTING, STALLS, drawn
from benchmarks.measure import print_machine, print_table
from nas_runner.diagnosis.telemetry.capacity import allowed_cores

HERE, CORES = Path(__file__).parent, allowed_cores()
LIMIT_SECONDS = 300


def take_a_core(free):
    os.sched_setaffinity(0, [free.get()])


def record(folder, seed):
    case, path = drawn(seed), folder / f"{seed}.json.gz"
    if not path.exists():
        options = ["--trials", case.trials, "--isolation", case.isolation, "--seed", seed, "--sampler", "random"]
        command = ["-m", "nas_runner", "search", HERE / "random_space.py", *options, "--pruner", "none"]
        command += ["--workers", case.workers]
        run.save(run.record(command, partial(disturb, case, seed), SEED=seed), path)
    return seed, run.load(path)


def disturb(case, seed, search, flag):
    deadline, rivals = time.monotonic() + LIMIT_SECONDS, []
    with ExitStack() as stack:

        def compete(share):
            command = [sys.executable, HERE / "faults.py", str(share), str(seed)]
            rivals.append(stack.enter_context(subprocess.Popen(command, start_new_session=True)))
            stack.callback(rivals[-1].kill)

        if case.busy_share:
            compete(case.busy_share)
        while search.poll() is None and time.monotonic() < deadline:
            if case.kind == "a competitor" and flag.exists() and len(rivals) == bool(case.busy_share):
                compete((1 - case.busy_share) * (1 - 1 / case.size))
            if case.kind == "stop and continue" and flag.exists():
                run.stop_and_continue(search.pid, case.size)
            else:
                time.sleep(0.1)


def rate(outcomes):
    if not outcomes:
        return "none run"
    interval = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{sum(outcomes)} of {len(outcomes)}: {np.mean(outcomes):.0%} ({interval.low:.0%} to {interval.high:.0%})"


def judge(seed, recording, results, sizes):
    case, diagnosis = drawn(seed), run.diagnosis_of(recording)
    causes = [finding["cause"] for finding in diagnosis["findings"]]
    if seed >= FIRST_ON_ALL_CORES and case.cause:
        results[f"a lasting {case.name}: named"].append(case.cause in causes)
        sizes[case.name] += [finding["slowdown"] for finding in diagnosis["findings"][:1]]
    elif case.name in LASTING:
        where = "the process" if case.cause == "process-degradation" else "the host"
        results[f"a lasting {case.size} times in {where}: found"].append(bool(causes))
        if causes:
            sizes[case.name].append(diagnosis["findings"][0]["slowdown"])
            results["the right cause, and no other, of those found"].append(set(causes) == {case.cause})
            results["the onset within three trials"].append(
                abs(diagnosis["findings"][0]["first_trial"] - case.onset) <= 3
            )
    elif case.name in STALLS:
        results["stalls of four causes: named"].append(causes[:1] == [case.cause])
    else:
        results["healthy: called degraded"].append(bool(causes))
        results["healthy: warned of while it ran"].append(bool(recording["warnings"]))
    if set(causes) != {case.cause} - {None}:
        print(f"{seed}: {case}: {causes}", file=sys.stderr)


def main():
    folder, first, count = Path(sys.argv[1]).absolute(), *map(int, sys.argv[2:4])
    results, sizes, free = defaultdict(list), defaultdict(list), SimpleQueue()
    for core in CORES:
        free.put(core)
    with Pool(1) if first >= FIRST_ON_ALL_CORES else Pool(len(CORES), take_a_core, [free]) as pool:
        for seed, recording in pool.imap_unordered(partial(record, folder), range(first, first + count)):
            judge(seed, recording, results, sizes)
    print_machine()
    print_table(["", "rate, with its 95% interval"], [[name, rate(own)] for name, own in sorted(results.items())])
    print_table(
        ["planted", "median slowdown reported"],
        [[name, f"{np.median(own):.2f}"] for name, own in sorted(sizes.items())],
    )


if __name__ == "__main__":
    main()
