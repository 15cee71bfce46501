"""Write `format-N-answers.tar.gz`: studies of DataFrames that have test scores and are retrained. Run it once a format.

    python tests/stored/make_answers.py EMPTY_FOLDER

The studies store that folder's path and the host's name, so choose ones that may be published.
"""

import json
import os
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

import nas_runner
from nas_runner.store.migrations import FORMAT_VERSION

SPACE = """\
import keras

TRAITS = {"scale": "all"}


def build(trial, spec):
    last = keras.layers.Dense(spec.outputs, spec.activation)
    model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), last])
    model.compile(keras.optimizers.SGD(trial.suggest_float("rate", 0.01, 0.05)), spec.loss)
    return model
"""
STUDIES = {
    "ensemble": {"ensemble": True, "folds": 2},
    "windows": {"window": 3, "horizon": 1, "group": "shop", "split": "time"},
    "forecast": {"window": 4, "forecast": 2, "group": "shop", "quantiles": "0.1,0.9", "ensemble": True},
    "known": {"window": 4, "forecast": 2, "group": "shop", "known": "zip", "quantiles": "0.1,0.9", "ensemble": True},
}


def main():
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}-answers.tar.gz")
    os.chdir(sys.argv[1])
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=90)
    frame = pd.DataFrame({"shop": ["a"] * 90 + ["b"] * 50, "day": days.append(days[:50])})
    frame["zip"] = pd.Categorical(random.integers(10100, 10130, 140).astype(str))
    frame["sold"] = random.normal(50, 9, 140)
    frame.to_parquet("rows.parquet")
    frame.assign(sold=frame.sold.mask(frame.groupby("shop").cumcount(ascending=False) < 2)).to_parquet("plan.parquet")
    Path("space.py").write_text(SPACE)
    expected = {}
    for name, options in STUDIES.items():
        options = options | {
            "data": frame,
            "test_data": frame.assign(sold=frame.sold + 0.5),
            "target": "sold",
            "workers": 1,
        }
        nas_runner.search("space.py", study=name, trials=2, epochs=2, seed=0, **options)
        shown = nas_runner.show(name) if name == "known" else nas_runner.retrain(name)
        rows = "plan.parquet" if name == "known" else "rows.parquet"
        predictions = nas_runner.predict(name, rows).select_dtypes("number").dropna()
        expected[name] = {"test": shown["test"], "predictions": predictions.to_dict("list")}
        expected[name]["retrained"] = shown["retrained"]
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "x:gz") as tar:
        tar.add(".", filter=lambda member: None if "__pycache__" in member.name else member)


if __name__ == "__main__":
    main()
