"""A DataFrame's and a Parquet file's types are kept, and their values come back as they were given."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nas_runner.answer.model_runner import ModelRunner
from nas_runner.answer.predict import evaluate, predict
from nas_runner.data import in_memory
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.views.tables import as_csv

ROWS = 120
LONG_IDS = np.arange(ROWS) + 1234567890123456789


def table(**columns):
    return pd.DataFrame({"x": np.linspace(-1, 1, ROWS), **columns})


def read(frame, notes=None, **options):
    folder = Path(f"given-{len(list(Path().iterdir()))}")
    path, _ = in_memory.write(frame, folder, "data", in_memory.Expected())
    return read_file(path, DataOptions(**options), [] if notes is None else notes)


def kinds(frame, **options):
    return {column.name: column.kind for column in read(frame, target="x", **options).layout.columns}


def model_of(dataset, outputs_for, **options):
    """All that is tested here lies before and behind the network, so a function stands in for it."""
    return ModelRunner("The model", prepare(dataset, Path("data"), DataOptions(**options), []), outputs_for)


def test_each_type_gives_its_kind_whatever_its_values_look_like():
    zips, days = [f"{10115 + 977 * (row % 30)}" for row in range(ROWS)], pd.date_range("2024-01-01", periods=ROWS)
    frame = table(
        zip=pd.Categorical(zips),
        zip_text=zips,
        store=pd.Categorical(np.arange(ROWS) % 30),
        band=pd.cut(np.arange(ROWS), 3),
        customer=LONG_IDS[np.arange(ROWS) % 25],
        count=pd.array([None, *range(ROWS - 1)], "Int64") % 40,
        day=days.tz_localize("Europe/Berlin"),
        wait=pd.to_timedelta(np.arange(ROWS) % 7, "h"),
        at=[datetime.time(row % 24) for row in range(ROWS)],
        day_text=days.astype(str),  # as `pd.read_csv` leaves these two
        day_category=pd.Categorical(days.astype(str)),
        mixed=pd.Series(["", "12", *(row % 50 for row in range(ROWS - 2))], dtype=object),
        weight=["?", *(f"{row % 50}" for row in range(ROWS - 1))],
    )
    expected = dict.fromkeys(["zip", "zip_text", "store", "band", "customer"], "category")
    expected |= {"count": "number", "day": "date", "wait": "duration", "at": "time"}
    assert kinds(frame) == expected | {
        "day_text": "date",
        "day_category": "date",
        "mixed": "number",
        "weight": "number",
    }
    frame.drop(columns=["band", "mixed"]).to_parquet("own.parquet")
    layout = read_file(Path("own.parquet"), DataOptions(target="x"), []).layout
    assert {column.name: column.kind for column in layout.columns}["store"] == "category"
    x = read(frame, target="x").splits["train"].x
    assert (x["day"][0], x["wait"][1], x["at"][12]) == (pytest.approx(19723 - 1 / 24), 3600, 0.5)
    assert len(set(x["customer"])) == 25


def test_a_study_of_an_earlier_format_reads_its_data_as_it_did():
    frame = table(zip=pd.Categorical([f"{10115 + row % 30}" for row in range(ROWS)]))
    assert (kinds(frame, data_format=2), kinds(frame)) == ({"zip": "number"}, {"zip": "category"})


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([3.0, 7.0]),
        np.array(["0", "1"], object),
        np.array(["False", "True"], object),
        LONG_IDS[:2],
        pd.Categorical([10, 20]),
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(labels):
    frame = table(y=labels[np.repeat([0, 1], ROWS // 2)])
    model = model_of(read(frame, target="y"), lambda x, _: [(x["x"][:, None] > 0) * 1.0])
    found = predict(model, frame, []).prediction.tolist()
    assert [(type(label), label) for label in found] == [(type(label), label) for label in frame.y.tolist()]
    scores = evaluate(model, frame)
    assert (scores["scores"]["accuracy"], [own["label"] for own in scores["by_class"]]) == (1, labels.tolist())


def test_kept_columns_come_back_as_they_were_given():
    model = model_of(read(table(y=np.linspace(0, 9, ROWS)), target="y"), lambda x, _: [x["x"][:, None]])
    gaps = pd.array([None, *LONG_IDS[1:]], "Int64")
    new = table(id=LONG_IDS, gaps=gaps, lon=-73.5, day=pd.date_range("2024-01-01", periods=ROWS), note="-1+cmd")
    new.to_parquet("new.parquet")
    new.to_csv("new.csv", index=False)
    kept = [*new.columns[1:]]
    pd.testing.assert_frame_equal(predict(model, "new.parquet", kept)[kept], new[kept])
    for file in ("new.parquet", "new.csv"):
        second = as_csv(predict(model, file, kept)[kept]).splitlines()[2]
        assert second == "1234567890123456790,1234567890123456790,-73.5,2024-01-02,'-1+cmd"


def test_a_forecast_keeps_its_series_apart_and_its_times_in_their_zone():
    days = pd.date_range("2024-01-31", periods=ROWS // 2, tz="Europe/Berlin")  # summer time begins a day later
    log = table(shop=np.repeat(LONG_IDS[:2], ROWS // 2), day=days.append(days))
    options = {"target": "x", "group": "shop", "forecast": 2, "window": 4}
    model = model_of(read(log, **options), lambda _, ends: [np.zeros((len(ends), 2, 1))], **options)
    forecast = predict(model, log, [])
    assert forecast.shop.tolist() == np.repeat(LONG_IDS[:2], 2).tolist()
    assert forecast.day.dtype == log.day.dtype
    assert forecast.day.tolist() == [*pd.date_range("2024-03-31", periods=2, tz="Europe/Berlin")] * 2


def test_a_sparse_matrix_is_filled_in_or_refused_by_its_name():
    x, y = np.eye(ROWS), np.arange(ROWS) % 2
    assert np.array_equal(read((sparse.csr_matrix(x), y)).splits["train"].x, x)
    with pytest.raises(UsageError, match=r"is a sparse matrix, which would take 960\.0 GB"):
        read((sparse.csr_matrix((ROWS, 10**9)), y))
