"""Write `format-N-families.tar.gz`: studies of text, images and a forecast, with ensembles. Run it once a format.

    python tests/stored/make_families.py EMPTY_FOLDER

The studies store that folder's path and the host's name, so choose ones that may be published.
"""

import json
import os
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import nas_runner
from nas_runner.store.migrations import FORMAT_VERSION

SPACE = """\
import keras

import nas_runner

TRAITS = {"sampler": "evolution"}


def build(trial, spec):
    inputs = keras.Input(spec.input_shape)
    operations = {"skip": keras.layers.Identity(), "dense": keras.layers.Dense(2, "tanh")}
    x = nas_runner.cell(trial, "edge", keras.layers.Dense(2)(inputs), operations, nodes=3)
    model = keras.Model(inputs, keras.layers.Dense(spec.outputs, spec.activation)(keras.layers.Flatten()(x)))
    model.compile("sgd", spec.loss)
    return model
"""
STUDIES = {
    "table": {"space": "space.py", "data": "table.csv", "metric": "val_f1", "weight": "weight", "folds": 2},
    "images": {"space": "space.py", "data": "images", "image_size": 8, "folds": 2},
    "forecast": {"space": "linear", "data": "log.csv", "forecast": 3, "window": 8, "quantiles": "0.1,0.9"},
}


def write_data():
    random, labels = np.random.default_rng(0), np.arange(40) % 2
    words = ["the", "food", "was", "very", "and", "room", "staff", "quite", "our", "stay"]
    texts = [" ".join([*random.choice(words, 7), ["poor", "fine"][label]]) for label in labels]
    numbers = {"nights": random.normal(3, 1, 40).round(2), "weight": random.integers(1, 4, 40)}
    pd.DataFrame({"review": texts, **numbers, "label": labels}).to_csv("table.csv", index=False)
    days = pd.date_range("2024-01-01", periods=120)
    pd.DataFrame({"day": days, "load": (days.day_of_week + random.random(120)).round(2)}).to_csv("log.csv", index=False)
    for number, label in enumerate(labels[:20]):
        Path("images", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 128 << label, (8, 8, 3), "u1")).save(f"images/{label}/{number}.png")
    Path("space.py").write_text(SPACE)


def main():
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}-families.tar.gz")
    os.chdir(sys.argv[1])
    write_data()
    expected = {}
    for name, options in STUDIES.items():
        nas_runner.search(study=name, trials=2, epochs=2, workers=1, seed=0, ensemble=True, **options)
        nas_runner.export(name, f"{name}.keras")
        predictions = nas_runner.predict(f"{name}.keras", options["data"]).select_dtypes("number")
        expected[name] = {"data": options["data"], "predictions": predictions.to_dict("list")}
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "x:gz") as tar:
        tar.add(".", filter=lambda member: None if "__pycache__" in member.name else member)


if __name__ == "__main__":
    main()
