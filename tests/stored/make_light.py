"""Write `format-N-light.tar.gz`: packed members, intervals, word pieces, and exports for `load`. Run it once a format.

    python tests/stored/make_light.py EMPTY_FOLDER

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

# The frozen layer is large enough to be packed, and so regular that the archive stays small.
SPACE = """\
import keras

TRAITS = {"scale": "all", "tokens": True, "sentence_encoder": True}


def build(trial, spec):
    x = inputs = keras.Input(spec.input_shape)
    for units in (300, 2000, 1) if not spec.pieces else ():
        x = keras.layers.Dense(units, "tanh", kernel_initializer=keras.initializers.Constant(0.01), trainable=False)(x)
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.ops.concatenate([x, inputs], axis=1) / 100))
    model.compile(keras.optimizers.SGD(trial.suggest_float("rate", 1e-5, 1e-4)), spec.loss)
    return model
"""


def write_a_small_encoder():
    """Only its vocabulary is read."""
    folder, words = (
        Path("weights/sentence-transformers/all-MiniLM-L6-v2"),
        ["old", "new", "small", "large", "house", "flat"],
    )
    folder.mkdir(parents=True)
    pieces = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", *words, *sorted({*"".join(words)}), "##s"]
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {own: n for n, own in enumerate(pieces)}}}))
    (folder / "model.safetensors").touch()
    return words


def main():
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}-light.tar.gz")
    os.chdir(sys.argv[1])
    random, words = np.random.default_rng(0), write_a_small_encoder()
    frame = pd.DataFrame({"area": random.uniform(1, 9, 120), "town": random.choice(["a", "b"], 120)})
    frame["note"] = [" ".join(random.choice(words, 6)) + "s" for _ in frame.index]
    frame.assign(price=frame.area * random.normal(10, 3, 120)).to_csv("rows.csv", index=False)
    Path("space.py").write_text(SPACE)
    options = {"data": "rows.csv", "trials": 1, "epochs": 2, "seed": 0, "workers": 1, "pretrained": "weights"}
    nas_runner.search("space.py", study="packed", drop="note", quantiles="0.1,0.9", ensemble=True, folds=2, **options)
    nas_runner.search("space.py", study="pieces", **options)
    models = {"packed": ["packed", "packed.onnx", "packed.tflite"], "pieces": ["pieces", "pieces.keras"]}
    expected = {}
    for study, names in models.items():
        for name in names[1:]:
            nas_runner.export(study, name)
        expected[study] = {"models": names, "predictions": nas_runner.predict(study, "rows.csv").to_dict("list")}
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "x:gz") as tar:
        tar.add(".", filter=lambda member: None if "__pycache__" in member.name else member)


if __name__ == "__main__":
    main()
