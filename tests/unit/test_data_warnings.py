"""Training reads what the user meant, or says what looks wrong."""

import datetime
import logging
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, cli, needs_shared_data
from PIL import Image

from nas_runner import UsageError
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import read_like
from nas_runner.data.sources import from_options
from nas_runner.options.table import OPTIONS, DataOptions
from nas_runner.utils import progress


def frame(rows=60, **columns):
    chance = np.random.default_rng(0)
    usual = {"city": chance.choice(["Rome", "Oslo"], rows), "qty": chance.uniform(0, 9, rows).round(2)}
    return pd.DataFrame(usual | columns | {"y": columns.get("y", chance.uniform(0, 99, rows).round(2))})


def text(**columns):
    return frame(**columns).to_csv(index=False)


def load(content=None, data="d.csv", scale="all", **options):
    if content is not None:
        Path(data).write_text(content)
    notes, options = [], DataOptions(data=str(data), **options)
    dataset = from_options(options, notes)
    return dataset, prepare(dataset, Path("cache"), options, notes, scale=scale)


def warnings_of(*arguments, **options):
    notes = load(*arguments, **options)[1].notes
    return "\n".join(note for note in notes if note.startswith("Warning: ") and "from lucky ones" not in note)


def with_row(label, rows=slice(None), how="sum", place=60):
    lines, totals = text().splitlines(), frame()[["qty", "y"]][rows].agg(how)
    lines.insert(place + 1, f"{label},{totals.qty:.2f},{totals.y:.2f}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text() + "Rome,77777,5\n", "line 62 has 77,777 in 'qty'"),
        (text(size=[f"{n} {'kg' if n % 2 else 'g'}" for n in range(60)]), "'size' looks like numbers"),
        (text(month=[f"{2000 + n // 12}-{n % 12 + 1:02}" for n in range(60)]), "'month' looks like numbers or dates"),
        (text(stamp=1_700_000_000.5 + np.arange(60)), "'stamp' varies only in its last digits"),
        (text(state=["NY", "ny", "CA"] * 20), "both 'NY' and 'ny'"),
        (text(y=["a", "b"] * 29 + ["a", "c"]), "A class has only one row"),
    ],
)
def test_what_looks_wrong_is_warned_of(content, words):
    assert words in warnings_of(content)


@pytest.mark.parametrize(
    "content",
    [
        with_row(""),
        with_row("Gesamt", place=0),
        with_row("Subtotal", slice(10, 20), place=20),
        with_row("Durchschnitt", how="mean"),
        text(copy=frame().y),
    ],
)
def test_a_row_of_totals_and_a_copy_of_the_target_are_left_out(content):
    train = load(content)[0].splits["train"]
    assert (train.y.tolist(), [*train.x]) == (frame().y.tolist(), ["city", "qty"])


def test_values_that_double_are_no_totals():
    assert load(text(qty=2.0 ** np.arange(60)))[0].rows == 60


def test_clean_tables_raise_no_warning():
    for seed in range(40):
        chance = np.random.default_rng(seed)
        rows, width = chance.integers(20, 200), chance.integers(1, 5)
        values = chance.integers(0, 6, (rows, width)) if seed % 2 else chance.normal(3, 2, (rows, width)).round(2)
        assert warnings_of(pd.DataFrame(values).add_prefix("x").assign(y=chance.random(rows)).to_csv(index=False)) == ""


@needs_shared_data
def test_few_real_tables_raise_a_warning():
    found = {path.name: " ".join(load(data=path)[1].notes) for path in (SHARED / "benchmark-tables").glob("*.csv")}
    assert not [name for name, words in found.items() if "hold the sums" in words or "looks like numbers" in words]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text().replace("Oslo", '"', 2), "opens a quote .* up to line"),
        (text(y=["a", "b"] * 30).replace(",b", ',"b', 1), "line 3 opens a quote .* up to line 61"),
        (text(y=2.5), "Every training row has the target 2.5"),
        ("a:y\n1:2\n3:4\n", "is read as one column"),
        (text(city="x", qty=range(60)), r"all others are dropped: city \(it is constant\), qty \(it numbers"),
        (text(price=[f"{'$€'[n % 2]}{n}" for n in range(60)]), r"is in \$, but the column's other cells are in €"),
        (text(day=["13/01/2024", "01/13/2024"] * 30), "'01/13/2024' in the column 'day' is not a date"),
        (text(y=["a", "b" * 600] * 30), "over 500 characters in the target"),
        (text(share=["0.5"] + [f"{n}%" for n in range(59)]), "'0.5' in the column 'share' has no % sign"),
        (text(day=[f"24/{n % 3 + 1:02}/{n % 28 + 1:02}" for n in range(60)]), "--type day=date-year-first"),
    ],
)
def test_a_refusal_names_its_own_cause(content, words):
    with pytest.raises(UsageError, match=words):
        load(content)


def test_text_of_several_lines_is_one_cell():
    dataset, _ = load(text(note=["one, two\nthree", "four"] * 30))
    assert dataset.splits["train"].rows == 60


@pytest.mark.parametrize("title", ["2024-03-01,,", "2024-03-01", "Report,,\n01.03.2024,,", "2024,,"])
def test_a_title_may_be_a_date(title):
    dataset, _ = load(f"{title}\n{text()}")
    assert (dataset.layout.names, dataset.splits["train"].rows) == (("city", "qty", "y"), 60)


def test_dates_with_dots_and_a_short_year_order_the_rows():
    days = pd.date_range("2024-01-01", periods=60)[::-1]
    dataset, _ = load(text(day=days.strftime("%d.%m.%y"), at=days.strftime("%H.%M.%S")), split="time")
    assert [(column.name, column.kind) for column in dataset.layout.clock] == [("day", "date"), ("at", "time")]
    assert dataset.splits["train"].y.tolist() == frame().y.tolist()[::-1]


def test_an_order_in_time_that_nothing_shows_is_warned_of():
    assert "'left' only falls" in warnings_of(text(left=np.arange(60, 0, -1) // 2), split="time")
    with pytest.raises(UsageError, match="'year' only falls"):
        load(text(year=np.arange(60, 0, -1) // 2), split="time")


@pytest.mark.parametrize("words", [["Yes", "No", "NO", "no", "yes"], ["Y", "N", "n", "n", "y"]])
def test_short_answers_are_one_class_whatever_their_case(words):
    assert len(load(text(y=words * 12))[1].classes) == 2


def test_the_index_of_a_parquet_file_comes_first():
    frame().set_index("city").to_parquet("d.parquet")
    assert load(data="d.parquet")[0].layout.target.name == "y"
    frame().set_index(pd.date_range("2020-01-01", periods=60)[::-1]).to_parquet("d.parquet")
    assert load(data="d.parquet", split="time")[0].splits["train"].y.tolist() == frame().y.tolist()[::-1]


@pytest.mark.parametrize("name", ["d.csv", "d.parquet", "d.xlsx"])
def test_durations_are_seconds(name):
    took = [datetime.timedelta(hours=n // 2, minutes=n) for n in range(60)]
    if name == "d.xlsx":
        with pd.ExcelWriter(name) as writer:
            frame(took=took).to_excel(writer, index=False)
            for cell in writer.book.active["C"][1:]:
                cell.number_format = "[h]:mm:ss"
    else:
        getattr(frame(took=took), "to_" + name[2:])(name, index=False)
    assert load(data=name)[0].splits["train"].x["took"].tolist() == [each.total_seconds() for each in took]


def test_a_column_that_is_constant_in_training_is_not_blown_up():
    load(text(rate=[0.1] * 55 + [0.2] * 5), split="time")
    assert np.abs(np.load("cache/validation.x.npy")).max() < 5
    np.savez("d.npz", x=np.c_[np.full(60, 0.1), np.arange(60) * 9.0], y=np.arange(60) % 2)
    assert load(data="d.npz")[1].recipe.scaling.scale[0] == 1
    assert "far outside the training rows in 'rate'" in warnings_of(
        text(rate=[0.1, 0.10001] * 27 + [0.2] * 6), split="time"
    )


def test_type_settles_a_warning():
    content = text(
        zip=range(60),
        size=[f"1,{100 + n}" for n in range(60)],
        day="01/02/2024",
        age=["old", *range(59)],
        y=[1, 2, 3] * 20,
    ).replace("01/02", "03/04", 1)
    kinds = {
        "zip": "category",
        "size": "number-decimal-comma",
        "day": "date-month-first",
        "age": "number",
        "y": "number",
    }
    dataset, manifest = load(content, type=tuple(OPTIONS["type"].checked("type", kinds)))
    x = dataset.splits["train"].x
    assert (x["zip"][7], x["size"][7], x["day"][0] - x["day"][1], manifest.targets.task) == (
        "7",
        1.107,
        62,
        "regression",
    )
    assert "'old' in the column 'age' is not a number. Such cells are taken as missing: 1" in "".join(manifest.notes)
    with pytest.raises(UsageError, match="Did you mean 'category'"):
        OPTIONS["type"].checked("type", "zip=categroy")


def test_test_rows_that_are_training_rows():
    with pytest.raises(UsageError, match="60 of the 60 test rows are training rows"):
        load(text(), test_data="d.csv")
    Path("half.csv").write_text(text(qty=frame().qty + np.arange(60) % 2 / 1000))
    assert load(text(), test_data="half.csv")[1].rows["test"] == 30
    Path("other.csv").write_text(text(qty=frame().qty + 0.001))
    assert warnings_of(text(), validation_data="other.csv") == ""
    assert (
        warnings_of(text(qty=[1, 2, 3] * 20, y=["a", "b"] * 30), test_data="d.csv") == ""
    )  # so few values repeat by themselves


def test_arrays_on_another_scale_than_trainings():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 4, 4), np.uint8)
    np.savez("d.npz", x=pixels, y=np.arange(60) % 2)
    layout = load(data="d.npz")[0].layout
    for x, count in ((pixels[:3], 0), (pixels / 255, 1), (pixels * 255.0, 1)):
        np.save("x.npy", x)
        read_like(Path("x.npy"), layout, notes := [], labelled=False)
        assert len(notes) == count


def write_images(*folders):
    for number, folder in enumerate(folders):
        Path("ds", folder).mkdir(parents=True)
        for shade in range(4):
            Image.new("L", (4, 4), 10 * number + shade).save(f"ds/{folder}/{shade}.png")


def test_folders_of_splits_are_splits_and_not_classes():
    write_images("Train/cat", "Train/dog", "val/cat", "val/dog", "test")
    dataset, manifest = load(data="ds")
    assert (manifest.classes, manifest.rows) == (("cat", "dog"), {"train": 8, "validation": 8})
    assert "test will not be used. A split needs a folder for each class" in "".join(manifest.notes)
    with pytest.raises(UsageError, match="holds splits"):
        read_like(Path("ds"), dataset.layout, [], labelled=True)


def test_a_class_may_be_called_train_but_like_subfolders_are_warned_of():
    write_images("train/day", "train/night", "bus/day", "bus/night")
    assert "the classes are taken to be bus, train, though each has the folders day, night" in warnings_of(data="ds")


def test_a_flag_that_is_given_two_values():
    refused = cli("search", "mlp", "--data", "d.csv", "--weight", "a", "--weight=b", status=2)
    assert "--weight takes one value, but is given a and b" in refused.stderr
    assert "The last is used" in cli("search", "mlp", "--trials", 1, "--trials", 0, status=2).stderr


def test_one_long_cell_costs_only_its_own_length():
    content = text(rows=5000, note=["x" * 20_000] * 2 + ["a", "b"] * 2499)
    load(text())  # for the imports
    tracemalloc.start()
    try:
        load(content)
        assert tracemalloc.get_traced_memory()[1] < 20e6  # of 400 MB, were each cell as long as the longest
    finally:
        tracemalloc.stop()


def test_a_long_read_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN", 0)
    with caplog.at_level(logging.INFO, "nas_runner"):
        load(text())
    assert "Reading d.csv: 60 rows so far." in caplog.messages
