"""`auto` on text for a minute, beside TF-IDF with a linear SVM: python -m benchmarks.text TRAIN.csv TEST.csv [ROWS]

Both files have the columns text and label. With `--mixed`, half of the answer is moved into two columns of numbers.
"""

import contextlib
import os
import sys
import tempfile

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nas_runner
from benchmarks.measure import print_table

SEEDS = int(os.environ.get("SEEDS", 3))


def accuracy_of_auto(train, test, seed=0):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        study = nas_runner.search(data=train, timeout=60, seed=seed, quiet=True)
        return study["trials"]["complete"], f"{nas_runner.evaluate(study, test)['scores']['accuracy']:.3f}"


def accuracy_of_svm(train, test):
    svm = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LinearSVC()).fit(train.text, train.label)
    return f"{svm.score(test.text, test.label):.3f}"


def mixed(table, seed):
    """The new label is the sign of a sum: of a term for the old label, and of a product of two numbers."""
    a, b = np.random.default_rng(seed).standard_normal((2, len(table)))
    term = np.where(table.label.rank(method="dense") % 2, 0.5, -0.5)
    return pd.DataFrame({"text": table.text, "a": a, "b": b, "label": (term + a * b > 0).astype(int)})


if __name__ == "__main__":
    train, test = map(pd.read_csv, sys.argv[1:3])
    train = train[: int(sys.argv[3])] if sys.argv[3:] and sys.argv[3].isdigit() else train
    if "--mixed" in sys.argv:
        train, test = mixed(train, 0), mixed(test, 1)
        halves = {"both": [], "the text": ["a", "b"], "the numbers": ["text"]}
        rows = [[name, *accuracy_of_auto(train.drop(columns=out), test)] for name, out in halves.items()]
    else:
        rows = [[f"auto, seed {seed}", *accuracy_of_auto(train, test, seed)] for seed in range(SEEDS)]
        rows.append(["TF-IDF and SVM", "", accuracy_of_svm(train, test)])
    print_table(["model", "trials", "accuracy"], rows)
