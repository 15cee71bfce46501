"""Time and memory of `auto` on a long table and on a wide one: python -m benchmarks.large_tables"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.rows import RunRow

SHAPES = [(1_000_000, 20), (5_000, 2_000)]


def write_table(path, rows, columns):
    """Four of the columns decide the class."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)).round(3)
    label = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) > random.normal(0, 0.3, rows)
    pd.DataFrame(x).add_prefix("x").assign(label=label).to_csv(path, index=False)


def figures(folder, rows, columns):
    write_table(folder / "table.csv", rows, columns)
    storage = f"sqlite:///{folder}/studies.db"
    search = measure([*NAS_RUNNER, "search", "--data", "table.csv", "--storage", storage, "--json"], folder)
    export = measure([*NAS_RUNNER, "export", "auto", "-o", "best.keras", "--storage", storage], folder)
    with Database(Location.parse(storage)) as database:
        reading = database.get("auto").rows(RunRow)[0].seconds["data"]
    study = json.loads(search.output)
    return [
        f"{rows:,} by {columns:,}",
        *(f"{seconds:.0f}" for seconds in (reading, search.seconds - reading, export.seconds)),
        f"{max(search.peak_mb, export.peak_mb) / 1000:.1f}",
        study["trials"]["finished"],
        f"{study['ensemble']['value']:.3f}",
    ]


def main():
    print_machine()
    rows = []
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(figures(Path(scratch), *shape))
    print_table(["table", "seconds to read", "to search", "to export", "peak GB", "trials", "log loss"], rows)


if __name__ == "__main__":
    main()
