"""Test errors of `auto` beside CatBoost's and AutoGluon's: python -m benchmarks.tables FOLDER --results FILE.json"""

import argparse
import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.accuracy import split_lines
from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table

RIVALS = ("catboost", "autogluon")


def ours(train, test, table, seconds):
    task = "regression" if table.task == "regression" else "classification"

    def run(*words):
        return measure([*NAS_RUNNER, *map(str, words), "--json"], train.parent)

    def error(model):
        scores = json.loads(run("evaluate", model, "--data", test).output)["scores"]
        return scores["rmse" if task == "regression" else "log_loss"]

    search = run("search", "--data", train, "--target", table.target, "--task", task, "--timeout", seconds, "--seed", 0)
    export, study = run("export", "auto", "-o", "best.keras"), json.loads(search.output)
    with ThreadPoolExecutor() as pool:  # what follows is not timed
        ensemble = pool.submit(error, "best.keras")
        run("export", "auto", "--trial", study["ensemble"]["best_trial"], "-o", "single.keras")
        single = error("single.keras")
    return {
        "error": ensemble.result(),
        "single": single,
        "seconds": search.seconds + export.seconds,
        "trials": study["trials"]["finished"],
    }


def rival(name, train, test, table, python):
    script = ROOT / "benchmarks" / "tools" / f"{name}_defaults.py"
    run = measure([python, script, train, test, table.target, table.task], train.parent)
    version, error = run.output.splitlines()[-1].split()
    return {"error": float(error), "seconds": run.seconds, "version": version}


def report(results, column):
    done = {name: runs for name, runs in results.items() if column in runs}
    rivals = [name for name in RIVALS if all(name in runs for runs in done.values())]
    rows, ratios = [], []
    for name, runs in done.items():
        own, theirs = runs[column], [runs[other]["error"] for other in rivals]
        ratios.append([own["error"] / error for error in (*theirs, own["single"])])
        errors = [f"{error:.4g}" for error in (own["error"], *theirs)]
        rows.append([name, own["trials"], f"{own['seconds']:.0f}", *errors, *(f"{x:.2f}" for x in ratios[-1])])
    means = [f"{statistics.geometric_mean(each):.3f}" for each in zip(*ratios, strict=True)]
    rows.append(["geometric mean", *[""] * (3 + len(rivals)), *means])
    against = [f"to {name}" for name in (*rivals, "one network")]
    print_machine()
    print_table(["table", "trials", "seconds with export", "our error", *rivals, *against], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables, and index.csv with each one's target and task")
    parser.add_argument("names", nargs="*", help="the tables to run, if not all")
    parser.add_argument("--results", type=Path, required=True, help="keep each run here, and skip those that are in it")
    parser.add_argument("--timeout", type=int, default=60)
    for name in RIVALS:
        parser.add_argument(f"--{name}-python", help="an interpreter that has this rival")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    column = f"{arguments.timeout} s"
    for table in pd.read_csv(arguments.folder / "index.csv").itertuples():
        if arguments.names and Path(table.file).stem not in arguments.names:
            continue
        own = results.setdefault(Path(table.file).stem, {})
        with tempfile.TemporaryDirectory() as scratch:
            train, test = split_lines(arguments.folder / table.file, Path(scratch), is_log=False)
            if column not in own:
                own[column] = ours(train, test, table, arguments.timeout)
            for name in RIVALS:
                if name not in own and (python := getattr(arguments, f"{name}_python")):
                    own[name] = rival(name, train, test, table, python)
        arguments.results.write_text(json.dumps(results, indent=1))
    report(results, column)


if __name__ == "__main__":
    main()
