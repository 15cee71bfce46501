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
prepare.prepare(registry.read_file(pathlib.Path("d.csv"), options, []), pathlib.Path("cache"), options, [])
print(time.perf_counter() - began, peak() - before)
"""


def read(rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 10)).round(4)).add_prefix("x")
    frame["town"], frame["label"] = random.choice(list("abcdef"), rows), random.integers(0, 3, rows)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(file := Path(folder, "d.csv"), index=False)
        return file.stat().st_size / 1e6, *map(float, measure([sys.executable, "-c", READ], folder).output.split())


def main():
    small, large = read(50_000), read(500_000)
    print_machine()
    ratios = [b / a for a, b in zip(small, large, strict=True)]
    rows = {"50,000": small, "500,000": large, "ratio": ratios}
    print_table(
        ["rows", "file (MB)", "seconds", "memory (MB)"], [[k, *(f"{v:.1f}" for v in row)] for k, row in rows.items()]
    )


if __name__ == "__main__":
    main()
