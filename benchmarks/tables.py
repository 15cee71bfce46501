"""Test errors of `auto` beside CatBoost's defaults: python -m benchmarks.tables FOLDER --results FILE.json"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.accuracy import split_lines
from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table

CATBOOST = ROOT / "benchmarks" / "tools" / "catboost_defaults.py"


def ours(train, test, table, seconds):
    def run(*words):
        return measure([*NAS_RUNNER, *map(str, words), "--json"], train.parent)

    task = "regression" if table.task == "regression" else "classification"
    search = run("search", "--data", train, "--target", table.target, "--task", task, "--timeout", seconds, "--seed", 0)
    export = run("export", "auto", "-o", "best.keras")
    scores = json.loads(run("evaluate", "best.keras", "--data", test).output)["scores"]
    return {
        "error": scores["rmse" if task == "regression" else "log_loss"],
        "seconds": search.seconds + export.seconds,
        "trials": json.loads(search.output)["trials"]["finished"],
    }


def catboost(train, test, table, python):
    run = measure([python, CATBOOST, train, test, table.target, table.task], train.parent)
    version, error = run.output.split()
    return {"error": float(error), "seconds": run.seconds, "version": version}


def report(results, column):
    done = {name: (own[column], own["catboost"]) for name, own in results.items() if {column, "catboost"} <= own.keys()}
    ratios = {name: own["error"] / theirs["error"] for name, (own, theirs) in done.items()}
    rows = [
        [
            name,
            own["trials"],
            f"{own['seconds']:.0f}",
            f"{own['error']:.4g}",
            f"{theirs['error']:.4g}",
            f"{ratios[name]:.2f}",
        ]
        for name, (own, theirs) in done.items()
    ]
    print_machine()
    print_table(["table", "trials", "seconds with export", "our error", "CatBoost's", "ratio"], rows)
    print(f"Geometric mean: {statistics.geometric_mean(ratios.values()):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables, and index.csv with each one's target and task")
    parser.add_argument("--results", type=Path, required=True, help="keep each run here, and skip those that are in it")
    parser.add_argument("--timeout", type=int, default=60)
    parser.add_argument("--catboost-python", default=sys.executable, help="an interpreter that has CatBoost")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    column = f"{arguments.timeout} s"
    for table in pd.read_csv(arguments.folder / "index.csv").itertuples():
        own = results.setdefault(Path(table.file).stem, {})
        with tempfile.TemporaryDirectory() as scratch:
            train, test = split_lines(arguments.folder / table.file, Path(scratch), is_log=False)
            if column not in own:
                own[column] = ours(train, test, table, arguments.timeout)
            if "catboost" not in own:
                own["catboost"] = catboost(train, test, table, arguments.catboost_python)
        arguments.results.write_text(json.dumps(results, indent=1))
    report(results, column)


if __name__ == "__main__":
    main()
