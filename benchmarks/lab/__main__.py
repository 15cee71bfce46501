"""Run the fault lab and print its tables: python -m benchmarks.lab"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.lab import cases, run
from benchmarks.lab.baseline import change_point
from benchmarks.measure import print_machine, print_table, spread

WITHIN_TRIALS = 3


def judge(name, seed, recording):
    evidence, onset = run.evidence_in(recording), cases.onset(name, seed)
    findings = run.diagnosis_of(recording)["findings"]
    timely = [finding for finding in findings if abs(finding["first_trial"] - onset) <= WITHIN_TRIALS]
    warned = [ended - onset for cause, ended in recording["warnings"] if cause == cases.CASES[name].cause]
    baseline, trials = change_point(evidence), evidence.measured
    return {
        "named": (timely or findings or [{"cause": "nothing"}])[0]["cause"],
        "others": len({finding["cause"] for finding in findings}) > 1,
        "found": bool(timely),
        "alarm": bool(findings or recording["warnings"]),
        "warned": warned[:1],
        "baseline alarm": baseline is not None,
        "baseline found": baseline is not None and abs(baseline - onset) <= WITHIN_TRIALS,
        "overhead": trials.telemetry_seconds.sum() / trials.seconds.sum(),
        "trial seconds": trials.seconds.mean(),
        "trials": trials.assign(memory_mb=evidence.readings.groupby("trial").memory_mb.first()),
    }


def count(results, key):
    return f"{sum(bool(result[key]) for result in results)}/{len(results)}"


def print_faults(results, names):
    rows = []
    for name in filter(results.get, names):
        named = Counter(result["named"] for result in results[name])
        delays = [delay for result in results[name] for delay in result["warned"]]
        rows.append(
            [
                name,
                cases.CASES[name].cause,
                count(results[name], "found"),
                ", ".join(f"{cause} {times}" for cause, times in named.most_common()),
                count(results[name], "others"),
                f"{spread(delays, 0)} in {len(delays)}" if delays else "never",
                count(results[name], "baseline found"),
            ]
        )
    print_table(
        [
            "planted",
            "right cause",
            "found",
            "named",
            "a second cause too",
            "trials until the warning",
            "baseline found",
        ],
        rows,
    )


def print_results(results):
    print_faults(results, cases.FAULTS)
    controls = [name for name in cases.CONTROLS | cases.UNDER_FORK if name in results]
    rows = [[name, count(results[name], "alarm"), count(results[name], "baseline alarm")] for name in controls]
    print_table(["healthy", "false alarms", "baseline's"], rows)
    print_faults(results, cases.SMALL)
    for result in (result for name in cases.UNDER_FORK for result in results.get(name, [])):
        trials, third = result["trials"], len(result["trials"]) // 3
        pace = trials.epoch_seconds / trials.probe_seconds
        early, late = (trials.iloc[part].memory_mb.median() for part in (slice(third), slice(-third, None)))
        ratio = pace.iloc[-third:].median() / pace.iloc[:third].median()
        print(
            f"Under fork, late epochs over early ones, relative to the probe: {ratio:.3f}; {early:.0f} to {late:.0f} MB"
        )
    if healthy := [result for name in controls for result in results[name]]:
        share, seconds = ([result[key] for result in healthy] for key in ("overhead", "trial seconds"))
        print(f"Telemetry takes {spread([100 * s for s in share])}% of healthy trials of {spread(seconds)} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--cases", nargs="+", default=list(cases.CASES), choices=cases.CASES, metavar="NAME")
    parser.add_argument("--recordings", type=Path, help="keep each study's series here, and reuse those that are there")
    arguments = parser.parse_args()
    results = {name: [] for name in arguments.cases}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            for name in arguments.cases:
                path = (arguments.recordings or Path(scratch)) / f"{run.file_stem(name)}-{seed}.json.gz"
                if not path.exists():
                    run.save(run.record_study(name, seed), path)
                results[name].append(judge(name, seed, run.load(path)))
                print(f"{name}, seed {seed}: {results[name][-1]['named']}", file=sys.stderr)
    print_machine()
    print_results(results)


if __name__ == "__main__":
    main()
