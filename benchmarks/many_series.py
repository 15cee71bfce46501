"""A minute of `auto` on many short series, and with known columns: python -m benchmarks.many_series FOLDER

FOLDER holds many-series/ and benchmark-tables/bike_sharing.csv. With --develop, the official test rows are never read.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.measure import NAS_RUNNER, measure, print_machine, print_table

# The steps, the season, and the published MASE of the better of AutoETS and AutoTheta.
SETS = {"m3_monthly": (18, 12, 0.855), "m3_yearly": (6, 1, 2.610), "tourism_quarterly": (8, 4, 1.599)}
WEATHER = ["season", "mnth", "hr", "holiday", "weekday", "workingday", "weathersit", "temp", "hum", "windspeed"]


class Search:
    def __init__(self, scratch, extra):
        self.scratch, self.extra = scratch, extra

    def run(self, *words):
        return measure([*NAS_RUNNER, *map(str, words)], self.scratch)

    def search(self, frame, *flags):
        frame.to_csv(f"{self.scratch}/train.csv", index=False)
        self.searched = self.run("search", "--data=train.csv", "--study=s", "--json", *flags, *self.extra)
        return json.loads(self.searched.output)["trials"]["finished"]

    def predict(self, frame, *flags):
        frame.to_csv(f"{self.scratch}/rows.csv", index=False)
        self.predicted = self.run("predict", "s", "--data=rows.csv", "-o", "found.csv", *flags)
        return pd.read_csv(f"{self.scratch}/found.csv")


def without_last(frame, steps):
    is_last = frame.groupby("series").cumcount(ascending=False) < steps
    return frame[~is_last], frame[is_last]


def short_series(tool, folder, name, develop):
    (steps, season, theirs), frame = SETS[name], pd.read_csv(folder / "many-series" / f"{name}.csv")
    train, test = without_last(without_last(frame, steps)[0] if develop else frame, steps)
    flags = ["--target=value", "--group=series", f"--forecast={steps}", "--quantiles=0.1,0.9"]
    trials = tool.search(train, *flags)
    both = test.merge(tool.predict(train), on=["series", "date"], suffixes=("", "_found"))
    assert len(both) == len(test), "a series has no forecast"
    scales = train.groupby("series").value.diff(season).abs().groupby(train.series).mean()
    mase = ((both.value - both.value_found).abs() / both.series.map(scales)).mean()
    covered = both.value.between(both["value_q0.1"], both["value_q0.9"]).mean()
    ratio = "" if develop else f"{mase / theirs:.3f}"
    return [name, trials, f"{tool.searched.seconds:.0f}", f"{mase:.3f}", ratio, f"{covered:.1%}"]


def shops(seed, series=60, days=400):
    """Counts with a level, a week and a year of their own, promotions and holidays."""
    random, dates = np.random.default_rng(seed), pd.date_range("2022-01-01", periods=days)
    holiday, frames = random.random(days) < 0.03, []
    for number in range(series):
        promotion = np.repeat(random.random(days // 4 + 1) < 0.15, 4)[:days]
        week = np.array([0.8, 0.8, 0.9, 1, 1.2, 1.6, 0.7]) ** random.uniform(0.3, 1.5)
        drift = random.normal(0, 0.01, days).cumsum() + 0.2 * np.sin(np.arange(days) / 58 + random.uniform(0, 6))
        mean = np.exp(random.normal(3.5, 1.3) + drift) * week[dates.day_of_week]
        mean *= np.where(promotion, random.uniform(1.4, 2.6), 1) * np.where(holiday, 0.4, 1)
        columns = {"date": dates, "promotion": promotion * 1, "holiday": holiday * 1, "units": random.poisson(mean)}
        frames.append(pd.DataFrame({"store": f"s{number % 6}", "item": f"i{number // 6}", **columns}))
    return pd.concat(frames, ignore_index=True)


def boosted(frame, is_train, target, known, steps, lags):
    """Give each row the forecast of gradient boosting on lags and rolling means, at least `steps` rows old."""
    keys = [frame[name] for name in ("store", "item") if name in frame] or [np.zeros(len(frame))]
    x, past = frame[known].copy(), frame[target].groupby(keys)
    for lag in lags:
        x[f"lag {lag}"] = past.shift(lag)
        x[f"then {lag}"] = frame[known[0]].groupby(keys).shift(lag)
    for length in (steps, 4 * steps):
        x[f"mean {length}"] = past.transform(lambda own, length=length: own.shift(steps).rolling(length).mean())
    if "date" in frame:
        x["weekday"], x["series"] = frame.date.dt.day_of_week, past.ngroup()
    model = HistGradientBoostingRegressor(loss="poisson", max_iter=500, random_state=0)
    return model.fit(x[is_train], frame[target][is_train]).predict(x)


def with_known(tool, folder, name, develop):
    """Forecast the last fifth of the rows, from each of them."""
    if name == "shops":
        frame, target, known, steps, lags = shops(int(develop)), "units", ["promotion", "holiday"], 7, (7, 14, 21, 28)
        place, flags = frame.groupby(["store", "item"]).cumcount(), ["--group=store", "--group=item"]
    else:
        frame = pd.read_csv(folder / "benchmark-tables" / "bike_sharing.csv")
        frame = frame[: len(frame) * 4 // 5] if develop else frame
        target, known, steps, lags, place, flags = "cnt", WEATHER, 24, (24, 48, 72, 168), frame.index.to_series(), []
    border = place.max() * 4 // 5
    flags += [f"--target={target}", f"--forecast={steps}", *(f"--known={column}" for column in known)]
    trials = tool.search(frame[place <= border], *flags)
    found = tool.predict(frame, "--backtest")
    found = found[place.to_numpy()[found.origin] >= border]
    rows = (found.origin + found.step).to_numpy()
    guesses = found[target].to_numpy(), boosted(frame, place <= border, target, known, steps, lags)[rows]
    errors = [frame[target].to_numpy()[rows] - own for own in guesses]
    figures = [*(np.abs(own).mean() for own in errors), *(np.sqrt((own**2).mean()) for own in errors)]
    return [name, trials, *(f"{own:.2f}" for own in figures)]


def large(tool, *_):
    random, series, length = np.random.default_rng(0), 100_000, 100
    means = np.exp(random.normal(3, 1, (series, 1))) * (1 + 0.3 * np.sin(np.arange(length) * 2 * np.pi / 7))
    columns = {"series": np.arange(series).repeat(length), "value": random.poisson(means).ravel()}
    frame = pd.DataFrame(columns | {"date": np.tile(pd.date_range("2024-01-01", periods=length), series)})
    tool.search(frame, "--target=value", "--group=series", "--forecast=7")
    assert len(tool.predict(frame)) == 7 * series
    return [f"{own.seconds:.0f} s, {own.peak_mb / 1000:.1f} GB" for own in (tool.searched, tool.predicted)]


TABLES = [
    (short_series, [*SETS], ["set", "trials", "seconds", "MASE", "to the better peer", "in the 80% interval"]),
    (with_known, ["shops", "bike_sharing"], ["data", "trials", "MAE", "boosting's", "RMSE", "boosting's"]),
    (large, ["large"], ["search of 100,000 series", "predict"]),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=[name for _, names, _ in TABLES for name in names])
    parser.add_argument("--develop", action="store_true")
    arguments, extra = parser.parse_known_args()
    print_machine()
    for function, names, headings in TABLES:
        rows = []
        for name in (name for name in names if name in arguments.cases):
            with tempfile.TemporaryDirectory() as scratch:
                rows.append(function(Search(scratch, extra), arguments.folder, name, arguments.develop))
        if rows:
            print_table(headings, rows)


if __name__ == "__main__":
    main()
