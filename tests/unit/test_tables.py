"""Tables as people save them."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared_data

from nas_runner import UsageError
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.options.table import DataOptions
from nas_runner.utils import text_files

PLAIN = "size,town,label\n1234.5,Köln,a\n-2,New York,b\n,Köln,a\n0.25,,b\n"


def read(content, name="d.csv", notes=None, **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_file(Path(name), DataOptions(**options), [] if notes is None else notes)


def assert_plain(data):
    samples = data.splits["train"]
    size, town = samples.x.values()
    np.testing.assert_array_equal(size, [1234.5, -2, np.nan, 0.25])
    assert town.tolist() == ["Köln", "New York", "Köln", ""]
    assert samples.y.tolist() == list("abab")


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace(",", ";").replace(".", ",").encode("cp1252"),
        "\ufeffsep=|\n" + PLAIN.replace(",", " | ").replace("\n", "\r"),
        'size town label\n1234.5 Köln a\n-2 "New York" b\nNA Köln a\n0.25 NA b\n',
        "Sales, all towns,,\n\n" + PLAIN + ",,\nTotal,,\n",
        "# exported today\n" + PLAIN.replace("label\n", "label\n(cm),,\n").replace("size", " SIZE "),
        PLAIN.replace("1234.5", '"$1,234.50"').replace("-2", "(2)").replace("\n,K", "\n?,K"),
        PLAIN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25").replace("-", "\N{MINUS SIGN}"),
        PLAIN.replace("\n", ",,\n"),
        PLAIN.split("\n", 1)[1],
        PLAIN.replace("b\n,K", "b\nsize,town,label\n,K"),
    ],
)
def test_one_table_however_it_was_saved(content):
    assert_plain(read(content))


@pytest.mark.parametrize("name", ["d.xlsx", "d.parquet"])
def test_workbooks_and_parquet(name):
    Path("plain.csv").write_text(PLAIN)
    frame = pd.read_csv("plain.csv")
    frame.to_excel(name, index=False, startrow=2, startcol=1) if name == "d.xlsx" else frame.to_parquet(name)
    assert_plain(read(None, name))


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01T12:00:00"],
        ["31/01/2024", "01/02/2024 12:00"],
        ["1/31/24", "2/1/24 12:00 PM"],
        ["31.01.2024", "01.02.2024 12:00:00"],
        ["31 Jan 2024", "February 1, 2024 12:00"],
    ],
)
def test_dates(cells):
    day = (datetime.date(2024, 1, 31) - datetime.date(1970, 1, 1)).days
    data = read(f"when;label\n{cells[0]};1\n{cells[1]};0\n")
    assert data.splits["train"].x["when"].tolist() == [day, day + 1.5]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (PLAIN, {"target": "lable"}, "not a column of d.csv. Columns: size, town, label. Did you mean 'label'"),
        (PLAIN, {"target": "1"}, "from 0 or from 1.*'town' or 'size'"),
        (PLAIN, {"drop": ("label",), "target": "label"}, "is the target"),
        (PLAIN + "5,Bonn", {}, "line 6 has 2 cells"),
        (PLAIN + "5,Bonn,a,b", {}, "line 6 has 4 cells"),
        ("a,a,y\n1,2,3\n", {}, "two columns named 'a'"),
        ("a,y\n", {}, "no rows"),
        ("a;y\n1,234;0\n2,500;1\n", {}, "line 2: '1,234'.*decimal comma or a thousands separator"),
        ("a;b;c;y\n2.548;1,5;1.5;0\n", {}, "'2.548'.*decimal point or a thousands separator"),
        ("a,y\n01/02/2024,0\n03/04/2024,1\n", {}, "line 2.*day or its month first"),
        ("a,y\n" + "".join(f"{n}.5,1\n" for n in range(30)) + "broken,0\n", {}, "line 32: 'broken'.*--na-value"),
        ("a,y\n1,0\ninf,1\n", {}, "line 3.*infinite"),
        ("".join(f"{n % 2},{n}.5,{n}.25\n" for n in range(9)), {}, "first column looks like a class"),
        (b"PK\x03\x04 cut", {}, "not a readable .xlsx"),
        (b"PAR1 cut", {}, "not a readable Parquet"),
        (b"\x80\x04\x95\x00\x00\x01pickle", {}, "not a text file"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, options, words):
    with pytest.raises(UsageError, match=words):
        read(content, **options)


def test_a_file_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(text_files, "MOST_TEXT_BYTES", 10)
    with pytest.raises(UsageError, match="Convert it to Parquet"):
        read(PLAIN)


def test_useless_columns_are_dropped_with_their_reasons():
    notes, rows = [], "".join(f"{n},same,name {n},{n % 5}.5,x,{n % 2}\n" for n in range(30))
    data = read("id,constant,name,useful,unwanted,y\n" + rows, notes=notes, drop=("Unwanted",))
    assert [column.name for column in data.layout.columns] == ["useful"]
    for words in (
        "30 rows",
        "Target: y",
        "number: useful",
        "id (it numbers",
        "constant (it is",
        "name (nearly",
        "(--drop)",
    ):
        assert words in "\n".join(notes)


def test_later_rows_may_be_reordered_lack_the_target_or_have_no_header():
    layout = read(PLAIN).layout
    for content in ("TOWN , extra,size\nBonn,1,\n", ",Bonn\n", ",Bonn,a\n"):
        Path("new.csv").write_text(content)
        x = read_like(Path("new.csv"), layout, [], labelled=False).x
        assert (np.isnan(x["size"]).tolist(), x["town"].tolist()) == ([True], ["Bonn"])
    Path("new.csv").write_text("town\nBonn\n")
    with pytest.raises(UsageError, match="lacks the column 'size'"):
        read_like(Path("new.csv"), layout, [], labelled=False)


def test_windows_follow_the_clock_stay_in_their_group_and_are_not_copied():
    rows = [f"2024-01-{day:02},{unit},{day + 0.5},{100 * day}.5\n" for day in range(28, 0, -1) for unit in "ab"]
    options = {"window": 4, "horizon": 2, "group": "unit", "split": "time"}
    data = read("when,unit,level,y\n" + "".join(rows), **options)
    samples = data.splits["train"]
    assert samples.x["level"][data.usable["train"]].tolist() == [day + 0.5 for day in range(4, 27)] * 2
    assert samples.y[data.usable["train"]].tolist() == [100 * (day + 2) + 0.5 for day in range(4, 27)] * 2
    manifest = prepare(data, Path("cache"), DataOptions(**options), [])
    assert manifest.input_shape[0] == 4
    assert [np.load(file).shape for file in Path("cache").glob("*.x.npy")] == [(56, manifest.input_shape[1])]


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "target", "rows", "columns", "task", "words"),
    [
        ("penguins.csv", "species", 344, 7, "multiclass", "category: island, sex"),
        ("winequality-red.csv", "quality", 1599, 11, "multiclass", "fixed acidity"),
        ("auto_imports.csv", None, 201, 25, "regression", "no header"),
        ("occupancy.csv", "occupancy", 8143, 6, "binary", "the latest are held out"),
        ("AirQualityUCI.csv", "C6H6(GT)", 8991, 14, "regression", "-200 lies far below"),
    ],
)
def test_real_tables(name, target, rows, columns, task, words):
    notes = []
    data = read(None, SHARED / "tables" / name, notes, target=target)
    manifest = prepare(data, Path("cache"), DataOptions(), [])
    assert (sum(manifest.rows.values()), len(data.layout.columns), manifest.targets.task) == (rows, columns, task)
    assert words in "\n".join(notes)
    assert np.isfinite(np.load("cache/train.x.npy")).all()


def test_spellings_of_one_category_and_a_unit_in_each_cell():
    rows = "".join(f"{n}.5 mm,{['male', 'male', 'MALE', 'Male.', 'mM', 'mm'][n % 6]},{n % 2}\n" for n in range(30))
    x = read("length,kind,y\n" + rows).splits["train"].x
    assert x["length"].tolist() == [n + 0.5 for n in range(30)]
    assert set(x["kind"]) == {"male", "mM", "mm"}


def test_points_are_thousands_beside_decimal_commas():
    assert read("a;b;c;y\n2.548;88,60;?;0\n2.823;94,5;x;1\n").splits["train"].x["a"].tolist() == [2548, 2823]
