"""Test errors of `auto` beside CatBoost's and AutoGluon's: python -m benchmarks.tables FOLDER --work FOLDER"""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.accuracy import split_lines
from benchmarks.measure import NAS_RUNNER, ROOT, measure, print_machine, print_table

# Ours are the seconds of a search and of each resume. A rival is its script, with more arguments.
OURS = {"60 s": [60], "300 s": [300], "5 x 60 s": [60] * 5}
RIVALS = {
    "CatBoost": ["catboost_defaults.py"],
    "AutoGluon": ["autogluon_defaults.py", "medium_quality", "60"],
    "AutoGluon's best": ["autogluon_defaults.py", "best_quality", "300"],
}
RATIOS = [("60 s", "CatBoost"), ("60 s", "AutoGluon"), ("300 s", "60 s"), ("5 x 60 s", "300 s")]
RATIOS += [("300 s", "AutoGluon's best")]


def run(folder, *words):
    return json.loads(measure([*NAS_RUNNER, *map(str, words), "--json"], folder).output)


def search(folder, table, seconds, seed):
    task = "regression" if table.task == "regression" else "classification"
    options = ["--data", "fit.csv", "--target", table.target, "--task", task, "--seed", seed]
    run(folder, "search", *options, "--timeout", seconds[0])
    for more in seconds[1:]:
        run(folder, "resume", "auto", "--timeout", more)


def score(folder, table):
    scores = run(folder, "evaluate", "auto", "--data", "held.csv")["scores"]
    (folder / "error").write_text(str(scores["rmse" if table.task == "regression" else "log_loss"]))


def rival(folder, table, python, script, *more):
    command = [python, ROOT / "benchmarks" / "tools" / script, "fit.csv", "held.csv", table.target, table.task, *more]
    (folder / "error").write_text(measure(command, folder).output.split()[-1])


def report(work):
    found = [(*path.parts[-4:-2], float(path.read_text())) for path in work.glob("*/*/*/error")]
    errors = pd.DataFrame(found).groupby([0, 1])[2].mean().unstack()
    errors = errors[[name for name in (*OURS, *RIVALS) if name in errors]]
    ratios = pd.DataFrame({f"{a} to {b}": errors[a] / errors[b] for a, b in RATIOS if a in errors and b in errors})
    rows = [
        [name, *(f"{x:.4g}" for x in errors.loc[name]), *(f"{x:.2f}" for x in ratios.reindex(errors.index).loc[name])]
        for name in errors.index
    ]
    means = [f"{statistics.geometric_mean(ratios[name].dropna()):.3f}" for name in ratios]
    rows = [[cell.replace("nan", "") for cell in row] for row in rows]
    print_machine()
    print_table(["table", *errors, *ratios], [*rows, ["geometric mean", *[""] * errors.shape[1], *means]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables, and index.csv with each one's target and task")
    parser.add_argument("names", nargs="*", help="the tables to run, if not all")
    parser.add_argument("--work", type=Path, required=True, help="keep each run here, and skip those that are in it")
    parser.add_argument("--runs", nargs="+", choices=[*OURS, *RIVALS], default=["60 s"])
    parser.add_argument("--seeds", type=int, default=1, help="of ours, whose errors are averaged")
    parser.add_argument("--rivals-python", help="an interpreter that has the rivals")
    arguments = parser.parse_args()
    unscored = []
    for table in pd.read_csv(arguments.folder / "index.csv").itertuples():
        if arguments.names and Path(table.file).stem not in arguments.names:
            continue
        for name, seed in ((name, seed) for name in arguments.runs for seed in range(arguments.seeds)):
            folder = arguments.work.absolute() / Path(table.file).stem / name / str(seed)
            if (folder / "error").exists() or (seed and name in RIVALS):
                continue
            folder.mkdir(parents=True)
            split_lines(arguments.folder / table.file, folder, is_log=False)
            if name in RIVALS:
                rival(folder, table, arguments.rivals_python, *RIVALS[name])
            else:
                search(folder, table, OURS[name], seed)
                unscored.append((folder, table))
    with ThreadPoolExecutor(2) as pool:  # only now, so that no search shares the machine
        list(pool.map(lambda pair: score(*pair), unscored))
    report(arguments.work)


if __name__ == "__main__":
    main()
