"""A log that is read for a forecast: its times, its series, and its splits."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nas_runner
from nas_runner.data.manifest import Manifest, map_arrays, partition_folder
from nas_runner.data.prepare import prepare
from nas_runner.data.problems import problem_of
from nas_runner.data.readers.registry import read_cells, read_file, read_like
from nas_runner.data.sources import from_options
from nas_runner.data.spacing import season_in
from nas_runner.options.table import DataOptions


def log(times, **columns):
    return pd.DataFrame({"at": times, "load": np.arange(len(times)) * 1.5 + 100, **columns})


def hours(count=100):
    return pd.date_range("2024-03-01", periods=count, freq="h")


def read(frame, **options):
    frame.to_csv("log.csv", index=False)
    notes = []
    dataset = read_file(Path("log.csv"), DataOptions(**{"target": "load", "forecast": 2} | options), notes)
    return dataset, "\n".join(notes)


def frame_after(dataset, *, backtest=False):
    """What `predict` lays out for a model that repeats the last value."""
    layout = dataset.layout
    samples = read_like(Path("log.csv"), layout, [], labelled=False)
    samples = problem_of(layout).to_predict(samples, backtest=backtest)
    outputs = samples.history.values[samples.usable][:, None].repeat(layout.forecast.steps, axis=1)
    return problem_of(layout).lay_out(None, samples, [outputs], {}, partial(read_cells, Path("log.csv"), layout))


@pytest.mark.parametrize(
    ("frequency", "zone", "words", "season"),
    [
        ("15min", None, "15 minutes", None),  # a day is longer than any window of so few rows
        ("h", None, "1 hour", 24),
        ("h", "+05:30", "1 hour", 24),
        ("D", None, "1 day", 7),
        ("B", None, "1 weekday", 5),
        ("B", "+09:00", "1 weekday", 5),
        ("4W", None, "4 weeks", 13),
        ("MS", None, "1 month", 12),
        ("MS", "+01:00", "1 month", 12),
        ("ME", None, "1 month", 12),
        ("QS", None, "3 months", 4),
        ("YE", None, "12 months", None),
    ],
)
def test_the_times_go_on_as_the_calendar_does(frequency, zone, words, season):
    times = pd.date_range("1930-01-01", periods=103, freq=frequency, tz=zone)
    dataset, notes = read(log(times[:100]), forecast=3)
    assert f"The rows are {words} apart." in notes
    assert "Warning" not in notes
    assert dataset.layout.season == season
    assert frame_after(dataset)["at"].tolist() == pd.Series(times[100:]).astype(str).tolist()


def test_a_date_and_a_time_in_two_columns_go_on_in_two():
    frame = log(hours(95).strftime("%d/%m/%Y").str.replace("/03/", "/01/").str.replace("0", "2", n=1))
    dataset, _ = read(frame.assign(time=hours(95).strftime("%H:%M")))
    after = frame_after(dataset)
    assert after[["at", "time"]].to_numpy().tolist() == [["2024-01-24", "23:00:00"], ["2024-01-25", "00:00:00"]]


def test_gaps_and_repeats_are_reported_and_put_right_whatever_the_order_of_the_rows():
    frame = log(hours())
    frame = pd.concat([frame.drop([40, 41, 42]), frame.loc[[60]].assign(load=7.0)]).reset_index(drop=True)
    dataset, notes = read(frame, window=4, forecast=4)
    assert "repeats a time in 1 row, first at 2024-03-03 12:00:00" in notes
    assert "1 gap, the first after 2024-03-02 15:00:00, with 3 rows missing" in notes
    expected = log(hours()).load.to_numpy().copy()
    expected[40:43], expected[60] = expected[39], 7
    assert np.array_equal(dataset.splits["train"].x["load"], expected)
    # None ends in the gap, or is followed by two of its rows.
    assert sorted(set(range(3, 96)) - set(dataset.usable["train"])) == [37, 38, 39, 40, 41, 42]
    backtest = frame_after(dataset, backtest=True)
    assert np.array_equal(backtest.load, frame.load[backtest.origin])

    upside_down, _ = read(log(hours()).drop([40, 41, 42])[::-1], window=4)
    assert np.array_equal(upside_down.splits["train"].x["load"][:60], expected[:60])


@pytest.mark.parametrize("written", ["%Y-%m", "%Y%m%d"])
def test_short_dates_are_dates_and_three_years_keep_a_season(written):
    dataset, _ = read(log(pd.date_range("2021-01-01", periods=36, freq="MS").strftime(written))[::-1])
    assert (dataset.layout.window, dataset.layout.season) == (12, 12)
    assert frame_after(dataset)["at"].tolist() == ["2024-01-01", "2024-02-01"]


def test_a_holiday_among_weekdays_gets_its_own_date():
    days = pd.bdate_range("2024-01-01", periods=60)
    dataset, _ = read(log(days.delete(20)))
    assert dataset.times.tolist() == (days - pd.Timestamp(0)).days.tolist()


def test_a_few_stubs_do_not_shorten_the_window_and_a_missing_group_column_is_named():
    dataset, _ = read(
        pd.concat([log(hours(count), shop=f"s{shop}") for shop, count in enumerate((400, 2, 2, 2))]), group="shop"
    )
    assert dataset.layout.window == 192
    log(hours(200)).to_csv("one.csv", index=False)
    read_like(Path("one.csv"), dataset.layout, notes := [], labelled=False)
    assert "has no column 'shop', so it is taken as one series" in notes[0]


def test_a_clock_that_is_a_second_off_has_no_gaps():
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-1, 2, 100), "s")
    assert "Warning" not in read(log(pd.date_range("2024-03-01", periods=100, freq="min") + jitter))[1]


def test_each_series_of_a_file_goes_on_from_its_own_end_and_a_short_one_is_named():
    shops = [log(hours(count), shop=name) for name, count in (("007", 60), ("=b", 50), ("c", 3))]
    dataset, notes = read(pd.concat(shops).sort_values("at"), group="shop", window=5)
    assert "1 of the 3 series of log.csv have under 5 rows with values, too few to learn from or to score: c." in notes
    after = frame_after(dataset)
    assert after.shop.tolist() == ["007", "007", "=b", "=b", "c", "c"]
    assert after["at"].tolist() == [str(time) for time in (*hours(62)[60:], *hours(52)[50:], *hours(5)[3:])]


def test_without_times_the_steps_are_numbered_and_the_season_is_found_in_the_values():
    values = np.tile([1.0, 5, 2, 9, 3, 3.5], 30) + np.random.default_rng(0).normal(0, 0.1, 180)
    dataset, _ = read(pd.DataFrame({"step": values}), target="step")
    assert dataset.layout.season == 6
    assert frame_after(dataset).to_dict("list") == {"step_number": [1, 2], "step": pytest.approx([values[-1]] * 2)}
    assert season_in(np.random.default_rng(0).normal(size=2000).cumsum(), 500) is None
    assert season_in(np.sin(np.arange(400) * np.pi / 10), 100) == 20


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        (pd.concat([log(hours())] * 2), {}, "If the file holds several series, search with group=COLUMN"),
        (log(["2020-01-01"] * 50, later=hours(50)), {}, "'at' never changes within a series"),
        (log(hours(6)), {"window": 5}, "has at most 6 rows in a series, but a window of 5 and the 2 after it need 7"),
        (log(hours(8)), {"window": 5}, "or a shorter `window` or `forecast`"),
        (log(hours(), kind=["a", "b"] * 50), {"target": "kind"}, "predicts numbers, but 'kind'"),
        (log(hours(), b=[1.5, 2.5] + [None] * 98), {"target": ["load", "b"]}, "too many missing targets"),
        (log(hours(3000)[np.arange(3000) % 100 < 3]), {}, "too uneven"),
        (log(hours()), {"forecast": None, "target": ["load", "at"]}, "Several targets go with `forecast`"),
        (log(hours()), {"window": 3, "horizon": 2}, "`horizon` cannot go with `forecast`"),
        (log(hours()), {"quantiles": "10,90"}, "must be shares between 0 and 1"),
        (log(hours()), {"split": "stratified"}, "on both sides"),
    ],
)
def test_what_cannot_be_forecast_is_refused_with_its_cure(frame, options, words):
    frame.to_csv("log.csv", index=False)
    with pytest.raises(nas_runner.UsageError, match=words):
        nas_runner.search(**{"data": "log.csv", "target": "load", "forecast": 2, "trials": 1} | options)


def samples_of(folder, split):
    """All that a trial is fed, in the targets' own units."""
    manifest = Manifest.read(folder)
    arrays, rows = map_arrays(folder, manifest.splits[split]), manifest.rows_of(folder, split)
    x, y = manifest.problem.batch(arrays, rows, lambda array, at: array[at])[:2]
    return manifest.targets.decode(x[..., 0]).round(), manifest.targets.decode(y).round()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    spans=st.lists(st.tuples(st.integers(0, 30), st.integers(25, 90)), min_size=1, max_size=3),
    window=st.integers(1, 9),
    steps=st.integers(1, 6),
    folds=st.sampled_from([None, 2, 3]),
    share=st.floats(0.1, 0.5),
    seed=st.integers(0, 99),
)
def test_no_target_from_after_a_border_reaches_training(spans, window, steps, folds, share, seed):
    """Each value is the number of its own hour, so it tells when it became known."""
    random = np.random.default_rng(seed)
    frame = pd.concat(
        pd.DataFrame({"at": hours(200)[start : start + count], "load": np.arange(start, start + count), "shop": shop})
        for shop, (start, count) in enumerate(spans)
    )
    frame = frame.assign(load=frame.load.mask(random.random(len(frame)) < 0.05)).sample(frac=0.95, random_state=seed)
    options = DataOptions(
        target="load", group="shop", forecast=steps, window=window, folds=folds, validation_split=share
    )

    def prepared(rows, folder):
        rows.to_csv(folder.with_suffix(".csv"), index=False)
        prepare(read_file(folder.with_suffix(".csv"), options, []), folder, options, [])

    with tempfile.TemporaryDirectory() as scratch:
        try:
            prepared(frame, Path(scratch, "a"))
        except nas_runner.UsageError:
            assume(False)
        for fold in range(folds or 1):
            folder = partition_folder(Path(scratch, "a"), fold)
            ends = Manifest.read(folder).rows_of(folder, "validation")
            times = read_file(Path(scratch, "a.csv"), options, []).times
            border = round((times[ends + 1].min() - hours()[0].timestamp() / 86_400) * 24)
            inputs, targets = samples_of(folder, "train")
            assert max(inputs.max(), targets.max()) < border
            # Nor does one reach the scaling: later values may be anything.
            is_late = frame["at"] >= hours(200)[border]
            prepared(frame.assign(load=frame.load + 1000 * is_late), Path(scratch, f"b{fold}"))
            other = partition_folder(Path(scratch, f"b{fold}"), fold)
            assert Manifest.read(other).targets == Manifest.read(folder).targets


def test_validation_reaches_back_for_its_inputs_and_a_file_of_it_is_taken_as_it_is():
    frame = pd.DataFrame({"at": hours(200), "load": np.arange(200.0)})
    frame[:100].to_csv("train.csv", index=False)
    frame[90:].to_csv("later.csv", index=False)
    frame[50:].to_csv("overlapping.csv", index=False)

    def prepared(**more):
        options = DataOptions(data="train.csv", target="load", forecast=3, window=10, **more)
        manifest = prepare(from_options(options, []), Path(tempfile.mkdtemp(dir=".")) / "data", options, [])
        folder = max(Path().glob("*/data"), key=lambda path: path.stat().st_mtime_ns)
        return samples_of(folder, "train")[1], *samples_of(folder, "validation"), " ".join(manifest.notes)

    trained, inputs, targets, _ = prepared()
    assert inputs[0, -1] == trained.max() == targets.min() - 1
    trained, inputs, targets, notes = prepared(validation_data="later.csv")
    assert (trained.max(), inputs.min(), targets.min(), targets.max()) == (99, 90, 100, 199)
    assert "Warning" not in notes
    assert prepared(validation_data="overlapping.csv")[2].min() == 100
