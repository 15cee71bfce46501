"""A later file is read by its own conventions into the values that training would have read, or is refused."""

import csv
import datetime
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_runner import UsageError
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.data.readers.tables.cells import Cells
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.text import spelled_as
from nas_runner.options.table import DataOptions

NAMES = ["density", "mass", "price", "rate", "day", "town", "y"]
DATE_FORMS = ["%Y-%m-%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"]


@dataclass
class Spelling:
    suffix: str
    separator: str
    encoding: str
    mark: str
    thousands: str
    unit: str
    date: str
    case: object

    @classmethod
    def drawn(cls, chance):
        mark = chance.choice(".,")
        return cls(
            chance.choice([".csv"] * 4 + [".xlsx", ".parquet"]),
            chance.choice(",;\t|"),
            chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
            mark,
            chance.choice(["", "", " ", "'", ".,".replace(mark, "")]),
            chance.choice(["", " g"]),
            chance.choice(DATE_FORMS),
            chance.choice([str, str.upper, str.lower]),
        )

    def number(self, value, decimals):
        return f"{value:,.{decimals}f}".translate({ord(","): self.thousands, ord("."): self.mark})

    def write(self, rows, stem):
        path = Path(stem + self.suffix)
        if self.suffix == ".parquet":
            pd.DataFrame(rows, columns=NAMES).to_parquet(path)
        elif self.suffix == ".xlsx":
            book = openpyxl.Workbook()
            for row in [NAMES, *([*row[:3], row[3] / 100, *row[4:]] for row in rows)]:
                book.active.append(row)
            for cell in book.active["D"][1:]:
                cell.number_format = "0%"
            book.save(path)
        else:
            with path.open("w", encoding=self.encoding, newline="") as file:
                csv.writer(file, delimiter=self.separator).writerows([NAMES, *map(self.cells, rows)])
        return path

    def cells(self, row):
        density, mass, price, rate, day, town, y = row
        numbers = [self.number(density, 3), self.number(mass, 0) + self.unit, "€" + self.number(price, 2)]
        return [*numbers, f"{rate}%", day.strftime(self.date), self.case(town), self.number(y, 3)]


def drawn_row(chance):
    numbers = [round(chance.uniform(1, 2), 3), chance.randint(800, 9000), round(chance.uniform(5, 3000), 2)]
    day = datetime.date(2023, 1, 1) + datetime.timedelta(chance.randrange(700))
    return [*numbers, chance.randint(2, 99), day, chance.choice(["Köln", "Oslo", "NY"]), round(chance.uniform(1, 9), 3)]


def test_any_spelling_gives_the_same_values_or_a_word():
    read = 0
    for seed in range(150):
        chance = random.Random(seed)
        rows, notes = [drawn_row(chance) for _ in range(40)], []
        later = [drawn_row(chance) for _ in range(chance.choice([1, 1, 2, 30]))]
        try:
            data = read_file(Spelling.drawn(chance).write(rows, "train"), DataOptions(), [])
            samples = read_like(Spelling.drawn(chance).write(later, "later"), data.layout, notes, labelled=False)
        except UsageError:
            continue
        read += 1
        for x, wanted in ((data.splits["train"].x, rows), (samples.x, later)):
            density, mass, price, rate, day, town, _ = zip(*wanted, strict=True)
            found = [x[name] for name in NAMES[:4]]
            np.testing.assert_allclose(found, [density, mass, price, rate], 1e-12, err_msg=f"seed {seed}")
            assert spelled_as(x["town"], ["Köln", "Oslo", "NY"]).tolist() == list(town)
            # Nothing can tell 01/02 from 02/01, so training's order is taken, with a warning.
            if x is not samples.x or not any("its day or its month first" in note for note in notes):
                assert x["day"].tolist() == [(each - datetime.date(1970, 1, 1)).days for each in day], seed
    assert read > 140


TRAINING = "width;density;rate;mass;y\n" + "".join(
    f"{n % 9},5;1,{100 + 20 * n};{n + 30}%;{1000 + 150 * n} g;{n},5\n" for n in range(40)
)


def later(content, training=TRAINING, notes=None, name="later.csv"):
    Path("train.csv").write_text(training)
    if content:
        Path(name).write_text(content)
    layout = read_file(Path("train.csv"), DataOptions(), []).layout
    return read_like(Path(name), layout, [] if notes is None else notes, labelled=False)


@pytest.mark.parametrize(
    "row", ["2,5;1,927;62%;1906 g", "2.5;1.927;62;1,906", "2.50;1.927;0.62;1906", "2,5;1,927;62 %;1.906g"]
)
def test_one_row_in_several_spellings(row):
    assert [values[0] for values in later(f"width;density;rate;mass\n{row}\n").x.values()] == [2.5, 1.927, 62, 1906]


def test_with_nothing_to_show_the_decimal_mark_trainings_values_decide():
    x = later("width,density,rate,mass\n2,1.927,62,1.906\n").x
    assert (x["density"][0], x["mass"][0]) == (1.927, 1906)


@pytest.mark.parametrize(
    ("training", "row", "words"),
    [
        (TRAINING, "2,5;1,927;62%;1,9 kg", "is in kg, but training's were in g"),
        (TRAINING, "2,5;1.927;62%;1906", "'1.927' in the column 'density' may have a decimal point or a thousands"),
        (TRAINING.replace(";30%", ";0%"), "2,5;1,927;0,62;1906", "may be a share or a percentage"),
        (TRAINING.replace("1000 g", "0,5 g"), "2;1;62;1.906", "'1.906'.*decimal point or a thousands"),
    ],
)
def test_what_nothing_settles_is_refused(training, row, words):
    with pytest.raises(UsageError, match=words):
        later(f"width;density;rate;mass\n{row}\n", training)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("2,5;1,5;62%;1906000", "'1906000' in the column 'mass' lies far outside what training saw (1,000 to 6,850)"),
        ("2,5;1,5;62%;1,9", "'1,9' in the column 'mass' lies far outside"),
        ("2,5;;62%;1906", "'density' is empty"),
        ("2,5;1,5;62%;1906\n\n2,5;1,5;62%;1906", "get no prediction: 3."),
        ("2,5;1,5;62%;1906\n" * 3 + "Total;;;", "get no prediction: 5."),
    ],
)
def test_what_is_doubtful_is_warned_of(rows, words):
    later(f"width;density;rate;mass\n{rows}\n", notes=(notes := []))
    assert [note for note in notes if note.startswith("Warning: ") and words in note], notes


def test_an_empty_row_keeps_its_place():
    assert later("width;density;rate;mass\n;;;\n2,5;1,5;62;1906\n;;;\n2,5;1,5;62;1906\n").order.tolist() == [1, 3]
    one_column = "a,y\n" + "".join(f"{n}.5,{n % 2}\n" for n in range(9))
    assert later("a\n1.5\n\n2.5\n", one_column).order.tolist() == [0, 2]
    pd.DataFrame({"a": [1.5, None, 2.5]}).to_excel("later.xlsx", index=False)
    assert later(None, one_column, name="later.xlsx").order.tolist() == [0, 2]


def test_codes_are_known_without_their_zeros_or_their_case():
    assert spelled_as(np.array(["7", "ny", "mm", "MM", "8"]), ["007", "NY", "mm", "mM"]).tolist() == [
        *("007", "NY", "mm", "MM", "8")
    ]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.from_regex(r"[-+]?[0-9]{0,4}[.,]?[0-9]{0,4}(e-?[0-9])?|NA|inf", fullmatch=True), min_size=1))
def test_the_quick_reading_of_plain_numbers_equals_the_full_one(texts):
    cells = Cells(Table(Path(), {"a": pa.chunked_array([texts])}, np.arange(len(texts))), "a", ())
    quick, full = cells._plain_numbers, cells._spelled_numbers()
    if quick is not None:
        assert (quick.marks, quick.units) == (full.marks, full.units)
        for mark in full.marks or ".,":
            np.testing.assert_array_equal(quick.with_decimal_mark(mark), full.with_decimal_mark(mark))
