"""Learn what the families for tables try first: python -m benchmarks.portfolio FOLDER --storage STUDIES.db

FOLDER is what tools/learning_tables.py writes. It must not hold the tables that `auto` is scored on.
With --ingredients, take one ingredient at a time out of the first configurations, and say what that costs.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nas_runner
from benchmarks.measure import ROOT, print_machine, print_table
from nas_runner.answer.blending import blended, greedy_weights
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.rows import TrialRow

FAMILIES = ("realmlp", "tabm")
CANDIDATES, CHOSEN = 14, 6
# The family, a piece of its code, and what takes that piece's place.
INGREDIENTS = {
    "periodic embeddings": ("realmlp", "[clipped, periodic(clipped, frequency)]", "[clipped]"),
    "robust scaling and clipping": (
        "realmlp",
        "scaled_and_clipped(ops.take(flat, numbers, axis=1), sample)",
        "ops.take(flat, numbers, axis=1)",
    ),
    "piecewise-linear embeddings": ("tabm", ", piecewise_linear(plain, sample, bins)]", "]"),
    "shared members": ("tabm", 'trial.suggest_int("members", 3, 8)', "1"),
    "Muon": ("tabm", "exclude_layers=others", 'exclude_layers=[""]'),
}


def run(spaces, table, path, storage, **options):
    """Train on one split, for the epochs that a fold gets in a minute. Give each trial's row and its predictions."""
    epochs = min(200, round(200_000 / len(pd.read_csv(path))))
    name = path.stem
    options |= {"validation_split": 0.3, "epochs": epochs, "ensemble": True, "pruner": "none", "seed": 0, "quiet": True}
    nas_runner.search(spaces, study=name, storage=storage, data=path, target=table.target, task=table.task, **options)
    with Database(Location.parse(storage)) as database:
        study = database.get(name)
        return {row.trial: (row, HeldOut.read(study.folder.member(row.trial).held_out)) for row in study.rows(TrialRow)}


def log_error(trials, numbers):
    candidates = {number: trials[number][1] for number in numbers}
    return np.log(blended(candidates, greedy_weights(candidates, HeldOut.loss, lambda _: True))[0].loss())


def learn(tables, storage):
    results, drawn = [], []
    for table, path in tables:
        results.append(run(list(FAMILIES), table, path, storage, trials=CANDIDATES, sampler="random", enqueue=drawn))
        drawn = [results[0][number][0].params for number in range(CANDIDATES)]

    def error(numbers):
        return np.mean([log_error(trials, numbers) for trials in results])

    def seconds(number):
        return np.mean([sum(trials[number][0].phase_seconds.values()) for trials in results])

    chosen, rows = [], []
    before = start = np.median([error([number]) for number in range(CANDIDATES)])
    for family in itertools.islice(itertools.cycle(FAMILIES), CHOSEN):  # which take turns in a search too
        left = [number for number in range(CANDIDATES) if drawn[number]["family"] == family and number not in chosen]
        chosen.append(max(left, key=lambda number: (before - error([*chosen, number])) / seconds(number)))
        before = error(chosen)
        params = {name.partition(".")[2]: round(value, 4) for name, value in drawn[chosen[-1]].items() if "." in name}
        rows.append([family, params, f"{seconds(chosen[-1]):.1f}", f"{np.exp(before - start):.3f}"])
    print_table(["family", "parameters", "seconds", "the ensemble's error, to the median candidate's"], rows)


def ingredients(tables, storage, scratch):
    spaces = list(FAMILIES)
    for number, (family, old, new) in enumerate(INGREDIENTS.values()):
        code = (ROOT / "search_spaces" / f"{family}.py").read_text()
        assert code.count(old) == 1, f"{family}.py no longer has {old}"
        spaces.append(scratch / f"without_{number}.py")
        spaces[-1].write_text(code.replace(old, new))
    # The first round of a list's portfolio is each space's first configuration, in order.
    results = [run(spaces, table, path, storage, trials=len(spaces)) for table, path in tables]
    rows = []
    for number, (name, (family, *_)) in enumerate(INGREDIENTS.items(), start=len(FAMILIES)):
        ratios = np.exp([log_error(own, [number]) - log_error(own, [FAMILIES.index(family)]) for own in results])
        rows.append([name, family, *(f"{x:.3f}" for x in (np.exp(np.log(ratios).mean()), min(ratios), max(ratios)))])
    print_table(["without", "in", "error, to that with it", "least", "most"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--storage", required=True, help="keeps the studies, so that a second run goes on")
    parser.add_argument("--ingredients", action="store_true")
    arguments = parser.parse_args()
    index = pd.read_csv(arguments.folder / "index.csv")
    tables = [(table, arguments.folder / table.file) for table in index.itertuples()]
    print_machine()
    if arguments.ingredients:
        with tempfile.TemporaryDirectory() as scratch:
            ingredients(tables, arguments.storage, Path(scratch))
    else:
        learn(tables, arguments.storage)


if __name__ == "__main__":
    main()
