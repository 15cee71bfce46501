"""How reading a table grows with its size: python -m benchmarks.reading"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import measure, print_machine, print_table

READ = """
import pathlib, time
import pandas
from nas_runner.data import prepare
from nas_runner.data.readers import registry
from nas_runner.options.table import DataOptions

def peak():
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000

began, before, options = time.perf_counter(), peak(), DataOptions()
dataset = registry.read_file(pathlib.Path("d.csv"), options, [])
print(time.perf_counter() - began, peak() - before)
prepare.prepare(dataset, pathlib.Path("cache"), options, [])
print(time.perf_counter() - began, peak() - before)
"""
PEER = READ.split("dataset =")[0] + 'pandas.read_csv("d.csv")\nprint(time.perf_counter() - began, peak() - before)'


def read(rows, columns):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(4)).add_prefix("x")
    frame["town"], frame["label"] = random.choice(list("abcdef"), rows), random.integers(0, 3, rows)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(file := Path(folder, "d.csv"), index=False)
        said = [measure([sys.executable, "-c", code], folder).output.split() for code in (READ, PEER)]
        figures = iter(map(float, [*said[0][-4:], *said[1][-2:]]))
        pairs = [f"{seconds:.1f} s, {mb:.0f} MB" for seconds, mb in zip(figures, figures, strict=True)]
        return [f"{rows:,} by {columns + 2:,}", f"{file.stat().st_size / 1e6:.1f}", *pairs]


def main():
    rows = [read(50_000, 10), read(500_000, 10), read(30, 19_998)]
    print_machine()
    print_table(["table", "file (MB)", "read", "read and prepared", "pandas.read_csv"], rows)


if __name__ == "__main__":
    main()
