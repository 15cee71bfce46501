"""Do `predict`, stock Keras, onnxruntime and LiteRT agree, for each bundled family? python -m benchmarks.exports

The .keras file is run by the code of docs/deploy.md, in a process that cannot import nas-runner. The others are run
through `load`, in one that cannot import TensorFlow. A table's rows have gaps, unseen categories and other spellings.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nas_runner
from benchmarks.measure import environment, print_table

FAMILIES = {
    "table": ["mlp", "boosted", "realmlp", "tabm", "auto"],
    "series": ["conv1d", "rnn", "rocket", "inception"],
    "images": ["conv2d", "cell", "transfer"],
    "text": ["ngrams", "textcnn", "sentences"],
    "forecast": ["linear", "forecaster", "nbeats"],
}
SUFFIXES = ("keras", "onnx", "tflite")
STOCK_KERAS = """
import json, sys
sys.modules["nas_runner"] = None
import keras, numpy as np, pandas as pd, with_keras

if sys.argv[1] == "new.npy":
    found = keras.saving.load_model("best.keras").predict(np.load("new.npy"), verbose=0)
elif len(shape := json.load(open("best.onnx.json"))["inputs"]["input"]) == 3:
    frame = pd.read_csv("new.csv").tail(shape[1])
    found = keras.saving.load_model("best.keras")({name: frame[name].to_numpy("f4")[None] for name in frame})
else:
    found = with_keras.predict("best.keras", pd.read_csv("new.csv"))
np.save("keras.npy", found)
"""
WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
import nas_runner, numpy as np

for suffix in ("onnx", "tflite"):
    np.save(f"{suffix}.npy", nas_runner.load(f"best.{suffix}").predict(sys.argv[1]).filter(regex="probability|load"))
"""


def write_data(kind):
    """Write data to train on and new rows, and give the arguments of `search` and the new rows' file."""
    random = np.random.default_rng(0)
    if kind == "forecast":
        pd.DataFrame({"load": np.sin(np.arange(300) / 2) + random.random(300)}).to_csv("new.csv", index=False)
        return {"data": "new.csv", "forecast": 4, "window": 24}, "new.csv"
    if kind == "text":
        words = ["Good", "bad", "très", "ЮЖ", "it's", "fine.", "包裹", "7"]
        table = pd.DataFrame({"text": [" ".join(random.choice(words, 6)) for _ in range(200)], "x": random.random(200)})
        table.head(4).assign(text=["GOOD, юж!", "never  seen", None, "très bad " * 9]).to_csv("new.csv", index=False)
        return {"data": table.assign(kind=random.choice(["a", "b", "c"], 200)), "target": "kind"}, "new.csv"
    if kind != "table":
        x = 9 + 5 * random.standard_normal((70, 24, 2) if kind == "series" else (70, 8, 8, 3), "f4")
        np.save("new.npy", x[60:])
        return {"data": (x[:60], np.arange(60) % 3)}, "new.npy"
    answers, towns = ["Yes", "No", "Not sure", "Évidemment", None], [f"Town {number}" for number in range(20)]
    table = pd.DataFrame({"mass (g)": random.normal(4000, 500, 200), "answer": answers * 40, "town": towns * 10})
    table.loc[::7, "mass (g)"] = np.nan
    new = table.head(10).assign(
        answer=["yes", " NO ", "not  sure", "ÉVIDEMMENT", None, "never", "Yes.", "?", "Not", "Not sure yet"],
        town=["town 1", "TOWN 2", "Town 99", None, *towns[:6]],
    )
    new.to_csv("new.csv", index=False)
    return {"data": table.assign(kind=random.choice(["a", "b", "c"], 200)), "target": "kind"}, "new.csv"


def differences(space, kind, **options):
    """Give each runtime's largest difference from `predict`, and what `export` returned for it."""
    arguments, new = write_data(kind)
    study = nas_runner.search(space, **{"trials": 1, "epochs": 2, "seed": 0, "quiet": True} | arguments | options)
    exports = {suffix: nas_runner.export(study, f"best.{suffix}") for suffix in SUFFIXES}
    page = (Path(__file__).parents[1] / "docs/deploy.md").read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(code)
    for program in (STOCK_KERAS, WITHOUT_TENSORFLOW):
        subprocess.run([sys.executable, "-c", program, new], check=True, env=environment())
    ours = nas_runner.predict("best.keras", new).filter(regex="probability|load").to_numpy().ravel()
    return {suffix: float(np.abs(np.load(f"{suffix}.npy").ravel() - ours).max()) for suffix in SUFFIXES}, exports


if __name__ == "__main__":
    rows = []
    for kind, spaces in FAMILIES.items():
        for space in (space for space in spaces if space in sys.argv or len(sys.argv) == 1):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                found, _ = differences(space, kind, **{"trials": 2, "folds": 2} if space == "auto" else {})
            rows.append([space, *(f"{value:.0e}" for value in found.values())])
            print(rows[-1], file=sys.stderr)
    print_table(["space", *SUFFIXES], rows)
