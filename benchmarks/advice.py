"""How often a search's advice is right, on functions and on recorded curves: python -m benchmarks.advice FOLDER"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import CategoricalDistribution, FloatDistribution
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.inspection import permutation_importance

from benchmarks.measure import print_table
from nas_runner.compat.optuna_trials import Draw
from nas_runner.tuning.advice.effects import Tried
from nas_runner.tuning.advice.parameters import advice_on_parameters
from nas_runner.tuning.advice.winner import is_still_improving
from nas_runner.tuning.samplers.ranges import share_of

COUNTS = (20, 40, 100)  # of trials, after which advice is asked for
OUTER = 0.15  # of a range. Advice on an edge is right if the best value lies in this part, or beyond it
SMALL = 0.05  # of the variance of the ranks. Advice that a parameter makes little difference is right below this
RANGE, CHOICES = FloatDistribution(1, 2), CategoricalDistribution([*"abc"])
IDLE = {"idle_x": RANGE, "idle_y": RANGE, "idle_choice": CHOICES}


class Function:
    """Two to four numbers and a choice, with bowls, kinks, cliffs, an interaction and noise. Some bests lie outside."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        names = [f"x{place}" for place in range(random.integers(2, 5))]
        self.best = dict(zip(names, random.uniform(-0.4, 1.4, len(names)), strict=True))
        self.weights = dict(zip(names, np.exp(random.normal(0, 0.8, len(names))), strict=True))
        self.shapes = dict(zip(names, random.choice([np.square, np.abs, self.cliff], len(names)), strict=True))
        self.offsets = dict(zip("abc", random.normal(0, 0.15, 3), strict=True))
        self.noise = random.choice([0.005, 0.03, 0.1])
        self.space = dict.fromkeys(names, RANGE) | {"choice": CHOICES} | IDLE

    @staticmethod
    def cliff(gap):
        return gap**2 if gap < 0 else min(1.5, 6 * gap**2)

    def loss(self, params):
        parts = [self.weights[name] * self.shapes[name](params[name] - 1 - best) for name, best in self.best.items()]
        return sum(parts) + parts[0] * parts[1] + self.offsets[params["choice"]] + self.random.normal(0, self.noise)


def shares_in(table, losses):
    """Give each column's share of the variance of the ranks, by a forest that has seen the whole table."""
    x, y = table.apply(lambda own: own.astype("category").cat.codes), pd.Series(losses).rank().to_numpy()
    forest = ExtraTreesRegressor(40, min_samples_leaf=3, random_state=0).fit(x, y)
    return dict(zip(table, permutation_importance(forest, x, y, n_repeats=2).importances_mean / 2, strict=True))


def judged(trials, best, shares):
    """Count the advice after each number of trials. `best` has each range's best place, from 0 to 1 or beyond."""
    counts = Counter()
    for count in (count for count in COUNTS if count <= len(trials)):
        accused = set()
        for advice in advice_on_parameters(trials[:count]):
            for name in advice["names"]:
                is_right = shares[name] < SMALL if advice["kind"] == "no-effect" else name not in IDLE
                if advice["kind"] == "edge":
                    is_upper = "upper" in advice["text"]
                    is_right = name in best and (1 - best[name] if is_upper else best[name]) < OUTER
                counts[advice["kind"], "given"] += 1
                counts[advice["kind"], "right"] += is_right
                accused |= {name} & IDLE.keys() if advice["kind"] != "no-effect" else set()
        counts["edge", "due"] += sum(not 0 < place < 1 and shares[name] >= SMALL for name, place in best.items())
        counts["idle", "given"] += len(IDLE)
        counts["idle", "right"] += len(IDLE) - len(accused)
    return counts


def searched(seed):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    function, study = Function(seed), optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for _ in range(max(COUNTS)):
        trial = study.ask(function.space)
        study.tell(trial, function.loss(trial.params))
    trials = [
        Tried(own.number, {name: Draw(value, function.space[name]) for name, value in own.params.items()}, (own.value,))
        for own in study.trials
    ]
    columns = {name: function.random.uniform(1, 2, 1500) for name in function.best}
    table = pd.DataFrame(columns | {"choice": function.random.choice([*"abc"], 1500)})
    shares = shares_in(table, [*map(function.loss, table.to_dict("records"))]) | dict.fromkeys(IDLE, 0)
    return trials, function.best, shares


def of_function(seed):
    return judged(*searched(seed))


def read(path):
    table = pd.read_csv(path)
    curves = table.filter(regex=r"^epoch_\d+$").to_numpy(float)
    rises = np.nanmedian(curves[:, -1]) > np.nanmedian(curves[:, 0])  # an accuracy
    params = table.drop(columns=[*table.filter(regex=r"^epoch_\d+$"), "seconds_per_epoch", "net"], errors="ignore")
    return params.loc[:, params.nunique() > 1], np.nan_to_num(-curves if rises else curves, nan=np.inf)


def distribution_of(values):
    if values.dtype.kind not in "if" or values.nunique() <= 5:
        return CategoricalDistribution(sorted(values.unique().tolist()))
    return FloatDistribution(values.min(), values.max(), log=values.min() > 0 and values.max() > 30 * values.min())


def of_table(path, orders):
    """Search at random. In every other order, one range is cut to its lower or its upper half."""
    (table, curves), counts = read(path), Counter()
    losses = curves.min(axis=1)
    shares, whole = shares_in(table, losses) | dict.fromkeys(IDLE, 0), {n: distribution_of(table[n]) for n in table}
    numbers = table.select_dtypes("number")
    best = numbers.iloc[np.argsort(losses)[: max(5, len(table) // 30)]].median()
    ranges = [name for name, own in whole.items() if isinstance(own, FloatDistribution)]
    for random in map(np.random.default_rng, range(orders)):
        rows, space = table, dict(whole)
        if ranges and random.random() < 0.5:
            name = random.choice(ranges)
            rows = table[(table[name] <= table[name].median()) == (random.random() < 0.5)]
            space[name] = FloatDistribution(rows[name].min(), rows[name].max(), log=whole[name].log)
        trials = []
        for number, row in enumerate(random.permutation(rows.index)[: max(COUNTS)]):
            draws = {name: Draw(table[name].tolist()[row], own) for name, own in space.items()}
            idle = {
                "idle_x": 1 + random.random(),
                "idle_y": 1 + random.random(),
                "idle_choice": random.choice([*"abc"]),
            }
            trials.append(Tried(number, draws | {n: Draw(v, IDLE[n]) for n, v in idle.items()}, (losses[row],)))
        counts += judged(trials, {name: place_of(best[name], space[name]) for name in numbers}, shares)
    return counts + of_curves(curves[np.argsort(losses)[: len(table) // 5]])


def place_of(value, distribution):
    if isinstance(distribution, CategoricalDistribution):
        return np.interp(value, distribution.choices, np.linspace(0, 1, len(distribution.choices)))
    return share_of(distribution, float(value))


def of_curves(curves):
    """Stop the better trials halfway. Advice to train on is right if their second half holds a better epoch."""
    half = curves.shape[1] // 2
    told = [own for own in curves if np.isfinite(own).all() and is_still_improving(own[:half].tolist())]
    right = sum(own[half:].min() < own[:half].min() for own in told)
    return Counter({("still-improving", "given"): len(told), ("still-improving", "right"): right})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of CSV files with parameters, and epoch_1 and so on")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=100, help="functions; each table gets a fifth as many orders")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.csv"))
    with ProcessPoolExecutor() as pool:
        functions = sum(
            pool.map(of_function, range(arguments.first_seed, arguments.first_seed + arguments.seeds)), Counter()
        )
        tables = sum(pool.map(of_table, paths, [arguments.seeds // 5] * len(paths)), Counter())

    def cell(counts, kind):
        given, right = counts[kind, "given"], counts[kind, "right"]
        return f"{right} of {given} ({right / given:.0%})" if given else ""

    kinds = {kind: kind for kind in ("matters", "no-effect", "edge", "still-improving")}
    kinds["idle"] = "a parameter with no effect gets no advice but that"
    rows = [[words, cell(functions, kind), cell(tables, kind)] for kind, words in kinds.items()]
    print_table(["advice that is right", "functions, with TPE", "recorded curves"], rows)
    print(f"The functions had {functions['edge', 'due']} ranges that mattered, and whose best lay outside.")


if __name__ == "__main__":
    main()
