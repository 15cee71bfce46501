"""Searches on folders of images: python -m benchmarks.pictures few|many FOLDER

`few` writes 100 images of each class of Fashion-MNIST and its test set as PNG files, and gives each way two minutes.
`many` writes 50,000 JPEG files of 500 by 375 pixels, and measures the memory of a search. FOLDER keeps the files.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import nas_runner
from benchmarks.measure import measure, print_table
from benchmarks.workloads.real_data import FASHION_MNIST
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.options.table import DataOptions

WAYS = {"auto": {}, "auto without pretrained weights": {"pretrained": "none"}, "conv2d": {"space": "conv2d"}}


def fashion(images_a_class):
    """Give the first images of each class, and the test set."""
    data = read_file(FASHION_MNIST, DataOptions(), [])
    train, test = data.splits["train"], read_like(FASHION_MNIST, data.layout, [], labelled=True)
    rows = np.sort(np.concatenate([np.flatnonzero(train.y == label)[:images_a_class] for label in range(10)]))
    return (train.x[rows], train.y[rows]), (test.x, test.y)


def write(folder, files, labels, suffix):
    for number, (content, label) in enumerate(zip(files, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / str(label) / f"{number}.{suffix}").write_bytes(content)


def encoded(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def few(folder):
    for name, (x, y) in zip(("train", "test"), fashion(100), strict=True):
        write(folder / name, (encoded(each.squeeze(), "PNG") for each in x), y, "png")
    rows = []
    for name, options in WAYS.items():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            study = nas_runner.search(data=folder / "train", timeout=120, seed=0, quiet=True, **options)
            size = nas_runner.export(study, "best.keras")["check"]["size_mb"]
            accuracy = nas_runner.evaluate("best.keras", folder / "test")["scores"]["accuracy"]
        rows.append([name, study["trials"]["complete"], f"{accuracy:.4f}", f"{size:.0f}"])
        print(rows[-1], file=sys.stderr)
    print_table(["search", "trials", "test accuracy", "MB"], rows)


def many(folder):
    if not (folder / "photographs").exists():
        (x, y), random = fashion(100)[0], np.random.default_rng(0)
        large = (np.array(Image.fromarray(each.squeeze()).resize((500, 375)))[..., None] for each in x)
        files = [encoded((0.9 * each + random.integers(0, 25, (375, 500, 3))).astype("u1"), "JPEG") for each in large]
        write(folder / "photographs", files * 50, np.tile(y, 50), "jpg")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        print(measure([sys.executable, "-m", "nas_runner", "search", "--data", folder / "photographs"], Path(scratch)))


if __name__ == "__main__":
    {"few": few, "many": many}[sys.argv[1]](Path(sys.argv[2]).absolute())
