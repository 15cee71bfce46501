"""Test scores after search, retrain, export and evaluate: python -m benchmarks.accuracy series|tables|images PATH"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, mean_absolute_error

from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.options.table import DataOptions

# The target, and whether the file is a log, whose last rows are then the test.
TABLES = {
    "penguins.csv": ("species", False),
    "winequality-red.csv": ("quality", False),
    "auto_imports.csv": ("column_26", False),
    "occupancy.csv": ("Occupancy", True),
    "AirQualityUCI.csv": ("C6H6(GT)", True),
}


def scores_of(space, train, test, seconds, *flags):
    """`seconds` are those of the search and of retraining."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*words):
            return json.loads(measure([*NAS_RUNNER, *map(str, words), "--json"], folder).output)

        study = run("search", space, "--data", train.absolute(), "--timeout", seconds[0], *flags)
        if seconds[1]:
            run("retrain", space, "--timeout", seconds[1])
        run("export", space, "-o", "best.keras")
        return study["trials"]["finished"], run("evaluate", "best.keras", "--data", test.absolute())


def series(folder, names):
    published, rows = pd.read_csv(folder / "published.csv", index_col=0), []
    peers = ["minirocket", "inceptiontime", "h_inceptiontime", "hc2"]
    for name in names or published.index:
        train, test = (min((folder / name).glob(f"*_{split}.*")) for split in ("TRAIN", "TEST"))
        trials, result = scores_of("auto", train, test, (60, 0))
        rows.append([name, trials, result["scores"]["accuracy"], *published.loc[name, peers]])
        print(*rows[-1], file=sys.stderr)
    whole = [row for row in rows if published.loc[row[0]].notna().all()]
    if whole:
        rows.append([f"mean of the {len(whole)} with all figures", "", *np.mean([row[2:] for row in whole], axis=0)])
    headings = ["set", "trials", "`auto`", "MiniRocket", "InceptionTime", "H-InceptionTime", "HIVE-COTE 2"]
    return headings, [[*row[:2], *(f"{value:.3f}".replace("nan", "") for value in row[2:])] for row in rows]


def tables(folder, names):
    rows = []
    for name in names or TABLES:
        target, is_log = TABLES[name]
        with tempfile.TemporaryDirectory() as scratch:
            train, test = split_lines(folder / name, Path(scratch), is_log)
            trials, result = scores_of("mlp", train, test, (40, 20), "--target", target, *["--split", "time"] * is_log)
            metric = next(iter(result["scores"]))
            theirs = boosting(train, test, DataOptions(target=target), metric)
        rows.append(
            [
                name,
                trials,
                metric,
                *(f"{v:.4g}" for v in (result["scores"][metric], theirs, result["baseline"][metric])),
            ]
        )
    return ["file", "trials", "score", "nas-runner", "gradient boosting", "trivial baseline"], rows


def images(folder, spaces):
    rows = [[space, *scores_of(space, folder, folder, (600, 0))] for space in spaces or ["cell"]]
    return ["space", "trials", "accuracy"], [[*row[:2], f"{row[2]['scores']['accuracy']:.4f}"] for row in rows]


def split_lines(path, scratch, is_log):
    lines = [line for line in path.read_text().splitlines() if line.strip(",")]
    header = lines[: int(read_file(path, DataOptions(), []).layout.names[-1][:7] != "column_")]
    body = np.array(lines[len(header) :])
    body = body if is_log else np.random.default_rng(0).permutation(body)
    for name, part in zip(("fit.csv", "held.csv"), np.split(body, [len(body) * 4 // 5]), strict=True):
        (scratch / name).write_text("\n".join([*header, *part]))
    return scratch / "fit.csv", scratch / "held.csv"


def boosting(train, test, options, metric):
    """With scikit-learn's defaults, on the same columns."""
    data = read_file(train, options, [])
    fit, held = data.splits["train"], read_like(test, data.layout, [], labelled=True)
    x = pd.concat([pd.DataFrame(fit.x), pd.DataFrame(held.x)])
    x = x.astype({column.name: "category" for column in data.layout.columns if column.kind == "category"})
    kind, score = (
        (HistGradientBoostingRegressor, mean_absolute_error)
        if metric == "mae"
        else (HistGradientBoostingClassifier, accuracy_score)
    )
    return score(held.y, kind(random_state=0).fit(x[: len(fit.y)], fit.y).predict(x[len(fit.y) :]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["series", "tables", "images"])
    parser.add_argument("path", type=Path)
    parser.add_argument("names", nargs="*", help="only these sets or files; for images, the spaces")
    arguments = parser.parse_args()
    table = {"series": series, "tables": tables, "images": images}[arguments.kind](arguments.path, arguments.names)
    print_machine()
    print_table(*table)


if __name__ == "__main__":
    main()
