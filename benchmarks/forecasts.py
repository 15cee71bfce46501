"""Test errors of two minutes of `auto`, beside least squares and the last value: python -m benchmarks.forecasts FOLDER

FOLDER holds ETTh1.csv and exchange_rate.csv. Each column is standardised on the training rows, and the error is the
mean over all columns, steps and test windows. Inputs may reach back over a border.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table

CASES = ["ETTh1:96", "ETTh1:336", "exchange_rate:96"]
PEERS_WINDOW, LONGEST_WINDOW = 336, 512


def borders(name, rows):
    """Where training, validation and the test end."""
    return (8640, 11520, 14400) if name == "ETTh1" else (int(rows * 0.7), rows - int(rows * 0.2), rows)


def peers(scaled, ends, steps):
    """Give the errors of least squares on windows that are centred on their last value, and of that value."""

    def windows(values):
        both = sliding_window_view(values, PEERS_WINDOW + steps, axis=0).reshape(-1, PEERS_WINDOW + steps)
        return np.split(both - both[:, [PEERS_WINDOW - 1]], [PEERS_WINDOW], axis=1)

    (x, y), (later_x, later_y) = windows(scaled[: ends[0]]), windows(scaled[ends[1] - PEERS_WINDOW : ends[2]])
    kernel = np.linalg.lstsq(x.T @ x, x.T @ y)[0]
    return np.mean((later_x @ kernel - later_y) ** 2), np.mean(later_y**2)


def row_for(folder, name, steps, seconds):
    frame = pd.read_csv(folder / f"{name}.csv")
    targets, ends = list(frame)[1:], borders(name, len(frame))
    training = frame[targets][: ends[0]]
    with tempfile.TemporaryDirectory() as scratch:

        def run(*words):
            return json.loads(measure([*NAS_RUNNER, *map(str, words), "--json"], scratch).output)

        frame[: ends[0]].to_csv(f"{scratch}/train.csv", index=False)
        frame[ends[0] - PEERS_WINDOW : ends[1]].to_csv(f"{scratch}/validation.csv", index=False)
        frame[ends[1] - LONGEST_WINDOW : ends[2]].to_csv(f"{scratch}/test.csv", index=False)
        flags = [f"--forecast={steps}", "--quantiles=0.1,0.9", *(f"--target={target}" for target in targets)]
        study = run("search", "--data=train.csv", "--validation-data=validation.csv", "--timeout", seconds, *flags)
        run("export", "auto", "-o", "best.keras")
        run("predict", "best.keras", "--data=test.csv", "--backtest", "-o", "backtest.csv")
        found = pd.read_csv(f"{scratch}/backtest.csv")
    origins = found.origin + ends[1] - LONGEST_WINDOW
    found = found[(origins >= ends[1] - 1) & (origins + steps < ends[2])]
    truth = frame[targets].to_numpy()[origins[found.index] + found.step]
    ours = np.mean(((found[targets].to_numpy() - truth) / training.std(ddof=0).to_numpy()) ** 2)
    low, high = (found[[f"{target}_q{share}" for target in targets]].to_numpy() for share in (0.1, 0.9))
    theirs = peers(((frame[targets] - training.mean()) / training.std(ddof=0)).to_numpy(), ends, steps)
    said = "beats" if study["baseline"]["is_beaten"] else "does not beat"
    errors, covered = (f"{error:.4f}" for error in (ours, *theirs)), ((low <= truth) & (truth <= high)).mean()
    return [
        name,
        steps,
        study["trials"]["finished"],
        *errors,
        f"{covered:.1%}",
        f"{said} {study['baseline']['name'].removeprefix('always ')}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, help="such as ETTh1:96")
    parser.add_argument("--timeout", type=float, default=120)
    arguments = parser.parse_args()
    cases = [case.split(":") for case in arguments.cases]
    rows = [row_for(arguments.folder, name, int(steps), arguments.timeout) for name, steps in cases]
    print_machine()
    headings = ["file", "steps", "trials", "`auto`", "least squares", "last value", "in the 80% interval"]
    print_table([*headings, "the search says that it"], rows)


if __name__ == "__main__":
    main()
