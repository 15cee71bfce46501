"""Run `diagnose --log` on public, labelled series: python -m benchmarks.series FOLDER

FOLDER holds `labels.json` and the CSV files that it names. The labels mark changes and anomalies of any
kind, so the lasting rises among them are picked by one rule: the level after the label, up to the next one
or the end, is at least 15% above the level before it.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import nas_runner
from benchmarks.measure import print_table

NEAR_SHARE = 0.02  # of a series' length


def labels_of(entry):
    judged = entry.get("steady_from_by_judge")
    return sorted(entry.get("label_rows") or ([int(np.median(judged))] if judged else []))


def lasting_rises(values, labels):
    edges = [0, *labels, len(values)]
    levels = [np.median(values[start:stop]) for start, stop in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    return [label for label, before, after in zip(labels, levels, levels[1:], strict=False) if after >= 1.15 * before]


def main():
    folder, totals = Path(sys.argv[1]), defaultdict(Counter)
    for name, entry in json.loads((folder / "labels.json").read_text()).items():
        values, labels = pd.read_csv(folder / name).value.to_numpy(), labels_of(entry)
        near, rises = NEAR_SHARE * len(values), lasting_rises(values, labels)
        findings = nas_runner.diagnose(log=folder / name)["findings"]
        lasting, passing = (
            [f["first_index"] for f in findings if f["ongoing"] == ongoing] for ongoing in (True, False)
        )
        counts = {
            "series": 1,
            "lasting rises": len(rises),
            "found": sum(any(abs(onset - rise) <= near for onset in lasting + passing) for rise in rises),
            "lasting alarms at no label": sum(all(abs(onset - label) > near for label in labels) for onset in lasting),
            "series with passing spells at no label": sum(
                all(abs(onset - label) > near for label in labels) for onset in passing
            ),
        }
        totals[name.split("/")[0]].update(counts)
        print(name, "rises", rises, "lasting", lasting, "passing", passing, file=sys.stderr)
    print_table(["set", *counts], [[name, *(total[key] for key in counts)] for name, total in totals.items()])


if __name__ == "__main__":
    main()
