"""Series of unlike size and length, columns that are known ahead, opening hours, and forecasters' scores."""

from functools import partial
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nas_runner
from nas_runner.data.prepare import prepare
from nas_runner.data.problems import problem_of
from nas_runner.data.readers.registry import read_cells, read_file, read_like
from nas_runner.data.scoring.forecasts import smape, wql
from nas_runner.options.table import DataOptions

FILE = Path("sales.csv")


def sales(days=60, seed=0, shops=("a", "b"), times=None):
    random, times = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=days) if times is None else times
    columns = ("units", "price", "visitors")
    return pd.concat(
        pd.DataFrame(
            {"shop": shop, "at": times} | {name: random.uniform(1, 9, len(times)).round(3) for name in columns}
        )
        for shop in shops
    ).reset_index(drop=True)


def prepared(frame, **options):
    frame.to_csv(FILE, index=False)
    options, notes = DataOptions(**{"target": "units", "forecast": 3, "group": "shop"} | options), []
    return prepare(read_file(FILE, options, notes), Path("data"), options, notes), "\n".join(notes)


def to_predict(manifest, frame, *, backtest=False):
    frame.to_csv(FILE, index=False)
    samples = read_like(FILE, manifest.recipe.layout, [], labelled=False)
    return manifest.problem.to_predict(samples, backtest=backtest)


def laid_out(manifest, frame):
    """What `predict` gives for a model that always says -1."""
    samples, problem = to_predict(manifest, frame), manifest.problem
    outputs = np.full((len(samples.usable), *problem.output_shape), -1.0)
    return problem.lay_out(None, samples, [outputs], {}, partial(read_cells, FILE, problem.layout))


def model_inputs(manifest, samples, ends):
    problem = manifest.problem
    return problem.units_of(problem.inputs(manifest.recipe.encode(samples.x), ends, getitem))[0]


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(origin=st.integers(0, 50), seed=st.integers(1, 99), window=st.sampled_from([3, 10, 30]), gaps=st.booleans())
def test_nothing_from_after_an_origin_reaches_the_model_but_the_known_columns(origin, seed, window, gaps):
    frame, random = sales(), np.random.default_rng(seed)
    manifest, _ = prepared(frame, known=("price",), window=window)
    day = frame.groupby("shop").cumcount()
    if gaps:
        frame = frame.mask((random.random(frame.shape) < 0.1) & frame.columns.isin(["units", "visitors"]))
        frame.loc[day == origin, "units"] = 5

    def inputs(later):
        """As in training, where the whole file is read."""
        later.to_csv(FILE, index=False)
        samples = read_like(FILE, manifest.recipe.layout, [], labelled=True, to_train=True)
        ends = np.flatnonzero(np.isin(samples.order, np.flatnonzero(day == origin)))
        return model_inputs(manifest, samples, ends)

    other = frame.copy()
    other.loc[day > origin, ["units", "visitors"]] = sales(seed=seed)
    other.loc[day > origin + 3, "price"] = sales(seed=seed)
    np.testing.assert_array_equal(inputs(other), inputs(frame))
    # And `predict` gives the model just that, from a file that ends with its plan.
    plan = frame[day <= origin + 3].copy()
    plan.loc[day > origin, ["units", "visitors"]] = np.nan
    samples = to_predict(manifest, plan)
    np.testing.assert_array_equal(model_inputs(manifest, samples, samples.usable), inputs(frame))
    price = manifest.recipe.features[-1]
    expected = frame.price[day.between(origin + 1, origin + 3)].to_numpy().reshape(2, 3)
    assert inputs(frame)[:, -3:, manifest.input_shape[1] - 1] * price.scale + price.mean == pytest.approx(
        expected, 1e-5
    )


@pytest.mark.parametrize("options", [{"group": None}, {}, {"known": ("price",)}], ids=["one", "many", "known"])
def test_rows_with_no_target_yet_are_forecast_and_never_learned_from(options):
    frame = sales(shops="a" if "group" in options else "ab")
    is_plan = frame["at"] > "2024-02-26"
    planned = frame.assign(units=frame.units.mask(is_plan))
    manifest, notes = prepared(planned, **options)
    assert f"{is_plan.sum()} rows with no target yet" in notes
    assert manifest.rows == prepared(frame[~is_plan], **options)[0].rows
    assert laid_out(manifest, planned)["at"].tolist() == frame["at"][is_plan].astype(str).tolist()


@pytest.mark.parametrize("fault", ["no rows", "too few rows", "a skipped row", "an empty cell"])
def test_a_plan_that_lacks_a_known_value_is_refused(fault):
    manifest, _ = prepared(frame := sales(), known=("price",))
    frame.loc[frame["at"] > "2024-02-26", "units"] = np.nan
    frame.loc[118, "price"] = np.nan if fault == "an empty cell" else 1
    frame = frame.drop({"no rows": [117, 118, 119], "too few rows": [119], "a skipped row": [118]}.get(fault, []))
    with pytest.raises(nas_runner.UsageError, match=r"needs 'price' for the 3 rows .* missing for b\."):
        to_predict(manifest, frame)


def test_a_known_column_that_is_mostly_blank_may_be_blank_ahead():
    frame = sales().assign(event=lambda own: np.where(own.index % 9 == 0, "fair", ""))
    manifest, _ = prepared(frame, known=("event",))
    assert len(laid_out(manifest, frame.assign(units=frame.units.mask(frame["at"] > "2024-02-26")))) == 6


def test_a_window_looks_the_same_at_any_size():
    small = sales(shops="a")
    manifest, _ = prepared(pd.concat([small, small.assign(shop="b", units=small.units * 1e9)]), drop=("shop",))
    x, y = manifest.sample(Path("data"), 1000)
    assert x[: len(x) // 2] == pytest.approx(x[len(x) // 2 :], abs=1e-5)
    assert y[: len(y) // 2] == pytest.approx(y[len(y) // 2 :], abs=1e-5)


def test_a_young_series_is_padded_and_a_new_one_gets_a_marked_guess(caplog):
    manifest, _ = prepared(sales(90), window=28)
    frame = pd.concat([sales(90), sales(12, shops=["young"]), new := sales(2, shops=["new"])])
    found = laid_out(manifest, frame).groupby("shop").first()
    assert found.naive.to_dict() == {"a": False, "b": False, "new": True, "young": False}
    assert found.units.tolist() == pytest.approx([-1, -1, new.units[1], -1])
    assert "the last value is repeated for new" in caplog.text


def test_several_columns_name_a_series_and_are_inputs():
    frame = pd.concat([sales().assign(item=item) for item in ("tea", "milk")])
    manifest, _ = prepared(frame, group=("shop", "item"))
    assert {"shop", "item"} <= manifest.recipe.input_names.keys()
    assert laid_out(manifest, frame).groupby(["shop", "item"]).size().tolist() == [3] * 4


@pytest.mark.parametrize(
    ("frequency", "is_open", "season"),
    [
        ("h", lambda at: (at.day_of_week < 5) & (at.hour >= 9) & (at.hour < 17), 8),
        ("30min", lambda at: at.hour >= 20, 8),
        ("D", lambda at: at.day_of_week != 6, 6),
        ("D", lambda at: at.day_of_week.isin([1, 2, 3, 4, 5]), 5),
    ],
)
@pytest.mark.parametrize("group", [None, "shop"])
def test_times_that_never_have_a_row_are_no_gaps(frequency, is_open, season, group):
    times = pd.date_range("2024-01-01", "2024-04-01", freq=frequency)
    times = times[is_open(times)]
    manifest, notes = prepared(frame := sales(times=times[:-12], shops="a"), group=group, forecast=12)
    assert "gap" not in notes
    assert manifest.recipe.layout.season == season
    assert laid_out(manifest, frame)["at"].tolist() == pd.Series(times[-12:]).astype(str).tolist()


def test_rows_that_are_missing_by_chance_are_gaps():
    frame = sales(times=pd.date_range("2024-01-01", periods=21 * 24, freq="h"), shops="a")
    manifest, notes = prepared(frame.sample(frac=0.7, random_state=0))
    assert "gaps" in notes
    assert manifest.recipe.layout.forecast.spacing.opening is None


def test_one_shop_alone_may_be_shut_on_sundays():
    frame = sales(63)
    frame = frame[(frame.shop == "a") | (frame["at"].dt.day_of_week != 6)]
    frame = frame.assign(units=frame.units.mask(frame["at"] > "2024-02-29"))
    manifest, notes = prepared(frame, known=("price",))
    assert "gap" not in notes
    assert laid_out(manifest, frame)["at"].tolist() == frame["at"][frame.units.isna()].astype(str).tolist()


def test_a_series_of_weekdays_is_learned_from_and_a_planned_sunday_is_forecast():
    frame = sales(63)
    frame = frame[(frame.shop == "a") | (frame["at"].dt.day_of_week < 5) | (frame["at"] == "2024-03-03")]
    frame = frame.assign(units=frame.units.mask(frame["at"] > "2024-02-26"))
    manifest, notes = prepared(frame, forecast=7)
    assert not any(words in notes for words in ("too few", "left out", "after 2024-01"))
    found = laid_out(manifest, frame)
    assert found["at"][found.shop == "b"].str[5:].tolist() == ["02-27", "02-28", "02-29", "03-01", "03-03", "03-04"]


def test_a_series_that_has_ended_needs_no_plan(caplog):
    frame = pd.concat([sales(), sales(30, shops=["7"])])
    frame = frame.assign(units=frame.units.mask(frame["at"] > "2024-02-26"))
    assert set(laid_out(prepared(frame, known=("price",))[0], frame).shop) == {"a", "b"}
    assert "they get no forecast: shop 7." in caplog.text


def test_the_scores_are_those_of_the_textbook():
    frame = sales(shops="abc")
    frame.loc[frame.shop == "b", "units"] *= 1000
    manifest, _ = prepared(frame, window=57, forecast=3, validation_split=0.1)
    samples = read_like(FILE, manifest.recipe.layout, [], labelled=True)
    truth = samples.y[problem_of(manifest.recipe.layout).target_rows(samples.usable)]
    off = np.array([0.1, 100, 50])[:, None, None]
    scores = manifest.problem.score(manifest.targets, truth, truth + off, samples.history, samples.usable)
    yardsticks = frame.groupby("shop").units.apply(lambda own: own[:-3].diff(7).abs().mean())
    assert scores["scores"]["mase"] == pytest.approx((off.ravel() / yardsticks).mean(), 1e-5)
    assert scores["losses"] == [{"of": "series", "count": 3, "lost": 1, "worst": ["c"]}]
    assert smape(np.array([0.0, 1, 3]), np.array([0.0, 3, 3])) == pytest.approx(1 / 3)
    assert wql(np.array([10.0, 10]), np.array([[8.0], [14]]), np.array([0.9])) == pytest.approx(2 * (1.8 + 0.4) / 20)


def test_a_row_of_units_is_left_out_and_an_empty_target_is_named():
    manifest, _ = prepared(frame := sales(shops="a")[["at", "units"]], group=None)
    expected = to_predict(manifest, frame).history.values
    FILE.write_text(FILE.read_text().replace("\n", "\n,-\n", 1))
    np.testing.assert_array_equal(read_like(FILE, manifest.recipe.layout, [], labelled=False).history.values, expected)
    with pytest.raises(nas_runner.UsageError, match="'units' is empty"):
        to_predict(manifest, frame.assign(units=np.nan))
