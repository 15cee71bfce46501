"""80% intervals on held-out rows of each regression table: python -m benchmarks.intervals FOLDER

The peer is an interval of one width around the same predictions, which is allowed to see the held-out errors: it is
the equal-tailed one that covers just as many of them.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nas_runner
from benchmarks.accuracy import split_lines
from benchmarks.measure import print_machine, print_table


def row_for(file, target):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        split_lines(file, Path(folder), is_log=False)
        options = {"target": target, "task": "regression", "quantiles": [0.1, 0.9], "seed": 0, "quiet": True}
        found = nas_runner.predict(nas_runner.search(data="fit.csv", **options), "held.csv")
        truth = pd.read_csv("held.csv")[target]
    low, high = found["prediction_q0.1"], found["prediction_q0.9"]
    covered = truth.between(low, high).mean()
    one_width = np.ptp(np.quantile(truth - found.prediction, [(1 - covered) / 2, (1 + covered) / 2]))
    return [file.stem, len(truth), f"{covered:.1%}", f"{(high - low).mean() / one_width:.2f}"]


if __name__ == "__main__":
    tables = Path(sys.argv[1]).absolute()
    index = pd.read_csv(tables / "index.csv").query("task == 'regression'")
    rows = [row_for(tables / table.file, table.target) for table in index.itertuples()]
    print_machine()
    print_table(["table", "held-out rows", "covered", "mean width, over one width"], rows)
