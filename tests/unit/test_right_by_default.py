"""Ordinary files that once gave a wrong result with no word of it."""

import os
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nas_runner
from nas_runner.answer.blending import blended
from nas_runner.data import pixels
from nas_runner.data.fold_units import input_change, output_change
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.prepare import prepare
from nas_runner.data.pretrained import pretrained_file
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.diagnosis.detectors.reruns import conclude
from nas_runner.errors import UsageError
from nas_runner.jobs.given import as_files
from nas_runner.options.table import DataOptions, SearchOptions
from nas_runner.tuning.spaces.file import SpaceFile
from nas_runner.utils.files import output_file
from nas_runner.views.dashboard import _for_this_machine

NOISE = np.random.default_rng(0).normal(size=(6000, 4)).round(4)


def read(columns, **options):
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    return read_file(Path("t.csv"), DataOptions(**options), [])


def prepared(columns, kind=DataOptions, **options):
    return prepare(read(columns), Path("data"), kind(**options), [])


def shared_rows(folds):
    parts = [partition_folder(Path("data"), fold) for fold in range(folds)]
    sides = [[{*map(bytes, np.load(part / f"{side}.x.npy"))} for side in ("train", "validation")] for part in parts]
    return sum(len(train & validation) for train, validation in sides)


def test_copies_of_a_row_stay_on_one_side_but_rows_that_are_equal_by_chance_do_not():
    prepared({"a": np.tile(NOISE[:50, 0], 3), "b": np.tile(NOISE[:50, 1], 3), "y": np.arange(150) % 2}, folds=3)
    assert shared_rows(3) == 0
    few = np.random.default_rng(0).integers(6, size=(3, 300))
    prepared({"a": few[0], "b": few[1], "y": few[2] % 2}, folds=3)
    assert shared_rows(3) > 50


def test_a_very_common_row_is_shared_out():
    x = np.r_[NOISE[:60, :2], np.zeros((200, 2))]
    assert prepared({"a": x[:, 0], "b": x[:, 1], "y": np.arange(260) % 2}).rows["validation"] == 52


def test_rows_with_no_mistake_do_not_sharpen_an_ensemble():
    second = np.repeat([0.01, 0.99], 20)
    assert blended({0: HeldOut(np.repeat([0, 1], 20), np.c_[1 - second, second], np.ones(40))}, {0: 1.0})[1] == 1


def test_a_rare_class_gets_as_many_folds_as_it_has_rows_if_the_metric_needs_it():
    rare, options = {"x": NOISE[:200, 0], "y": ["yes"] * 4 + ["no"] * 196}, {"metric": ("val_auc",)}
    assert prepared(rare, SearchOptions, chooses_split=True, **options).folds == 4
    with pytest.raises(UsageError, match="the rarer has only 4 rows"):
        prepared(rare, SearchOptions, folds=5, **options)


def test_a_score_is_a_quantity_and_numbered_classes_are_not():
    x = np.random.default_rng(0).uniform(0, 100, 1500)
    score = np.clip(x + 8 * NOISE[:1500, 0], 0, 100).round().astype(int)
    target = prepared({"x": x.round(3), "y": score}).targets
    assert (target.task, target.is_never_negative) == ("regression", True)
    assert prepared({"x": x.round(3), "y": np.random.default_rng(0).permutation(101)[score]}).targets.outputs == 101


def test_quantities_of_very_different_sizes_each_get_their_own_scale():
    np.savez("d.npz", x=NOISE[:200], y=NOISE[:200, :2] * [1e5, 0.1])
    prepare(read_file(Path("d.npz"), DataOptions(), []), Path("data"), DataOptions(), [])
    assert np.load("data/train.y.npy").std(axis=0) == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize("form", ["USD {}", "{} CHF", "R$ {}", "\N{INDIAN RUPEE SIGN}{}", "Rs. {}"])
def test_a_currency_is_a_unit(form):
    x = read({"price": [form.format(1000 + 7 * n) for n in range(60)], "y": NOISE[:60, 0]}).splits["train"].x
    assert x["price"][1] == 1007


@pytest.mark.parametrize("suffix", ["K", "k", "M", "bn"])
def test_numbers_with_and_without_a_magnitude_are_refused(suffix):
    with pytest.raises(UsageError, match=f"with and without {suffix}"):
        read({"followers": [f"{100 + n}" if n % 2 else f"{n}.5{suffix}" for n in range(60)], "y": NOISE[:60, 0]})
    layout = read({"followers": range(100, 700, 10), "y": NOISE[:60, 0]}).layout
    Path("new.csv").write_text(f"followers\n500{suffix}\n")
    with pytest.raises(UsageError, match=f"with and without {suffix}"):
        read_like(Path("new.csv"), layout, [], labelled=False)


@pytest.mark.parametrize(
    ("labels", "options", "rows"),
    [("NA EU APAC", {}, 60), ("NA Asia Europe", {"type": ("y=category",)}, 60), ("NA Yes No", {}, 40)],
)
def test_na_is_a_class_among_codes_or_in_a_declared_category(labels, options, rows):
    dataset = read({"x": NOISE[:60, 0], "y": labels.split() * 20}, **options)
    assert dataset.rows == len(read_like(Path("t.csv"), dataset.layout, [], labelled=True).y) == rows


@pytest.mark.parametrize(("last", "rows"), [("Average,-74.1", 3), ("Average,-72.9", 2)])
def test_a_last_row_is_an_average_only_if_it_holds_one(last, rows):
    layout = read({"condition": ["Good", "Average", "Poor"] * 20, "lon": NOISE[:60, 0] - 73, "y": NOISE[:60, 1]}).layout
    Path("new.csv").write_text(f"condition,lon\nGood,-73.5\nPoor,-72.25\n{last}\n")
    assert len(read_like(Path("new.csv"), layout, [], labelled=False).order) == rows


def test_text_that_begins_late_is_text():
    comments = ["" if row < 5000 else f"the room number {row} was fine" for row in range(6000)]
    assert read({"x": NOISE[:, 0], "comment": comments, "y": NOISE[:, 1]}).layout.columns[1].kind == "text"


@pytest.mark.parametrize(
    ("first", "write"),
    [
        ("1960-01-01", lambda day: day.strftime("%d.%m.%y")),
        ("1995-01-01", lambda day: day.strftime("%b-%y")),
        ("2003-01-01", lambda day: day.strftime("%Y%m")),
        ("2003-01-01", lambda day: int(day.timestamp())),
        ("2003-01-01", lambda day: int(day.timestamp() * 1000)),
    ],
)
def test_short_dates_put_a_log_in_its_order(first, write):
    months = pd.date_range(first, periods=240, freq="MS")
    rows = np.roll(np.arange(240), 100)
    dataset = read({"month": [*map(write, months[rows])], "load": rows + 0.5}, forecast=3, target="load")
    assert dataset.splits["train"].y[:, 0].tolist() == [row + 0.5 for row in range(240)]
    assert dataset.times[0] == (months[0] - pd.Timestamp(0)).days


@pytest.mark.parametrize("name", ["monthly_revenue", "response_time_ns", "account", "timestamp"])
def test_large_numbers_do_not_order_a_log(name):
    columns = {name: np.random.default_rng(0).integers(2e8, 9e8, 60), "load": NOISE[:60, 0]}
    dates = {"day": pd.date_range("2024-01-01", periods=60)} if name == "timestamp" else {}
    assert [column.name for column in read(columns | dates, forecast=2, target="load").layout.clock] == [*dates]


@pytest.mark.parametrize(
    ("days", "form"),
    [
        (pd.date_range("2021-01-01", periods=30, freq="MS"), "%d/%m/%Y"),
        (pd.date_range("2021-01-01", periods=30, freq="MS"), "%m/%d/%Y"),
        (pd.date_range("2024-01-01", periods=60), "%y/%m/%d"),
        (pd.date_range("2024-01-01", periods=60), "%d/%m/%y"),
        (pd.date_range("1960-01-13", periods=20).append(pd.date_range("2019-01-13", periods=20)), "%d/%m/%y"),
    ],
)
def test_order_and_spacing_tell_how_dates_are_written(days, form):
    dataset = read({"day": days.strftime(form), "y": NOISE[: len(days), 0]}, split="stratified")
    assert dataset.splits["train"].x["day"].tolist() == (days - pd.Timestamp(0)).days.tolist()


@pytest.mark.parametrize(("name", "kind"), [("date", "date"), ("time", "number")])
def test_a_spreadsheets_day_numbers_are_dates_in_a_log_if_they_are_named_so(name, kind):
    dataset = read({name: 45292 + np.arange(60), "load": NOISE[:60, 0]}, forecast=2)
    assert dataset.layout.columns[1].kind == kind
    assert kind == "number" or dataset.times[0] == (pd.Timestamp("2024-01-01") - pd.Timestamp(0)).days


def test_dates_that_are_as_regular_either_way_are_refused():
    with pytest.raises(UsageError, match="its day or its month first"):
        read({"day": [f"01/{n:02}/2024" for n in range(1, 13)], "y": NOISE[:12, 0]})


def test_a_later_files_short_months_are_in_trainings_century():
    months = pd.date_range("1930-01-01", periods=120, freq="MS")
    layout = read({"month": months.strftime("%Y-%m-%d"), "y": NOISE[:120, 0]}).layout
    Path("new.csv").write_text("month\nJan-45\n")
    assert read_like(Path("new.csv"), layout, [], labelled=False).x["month"] == [-9131]


DAYS = pd.date_range("2024-01-01", periods=200)


@pytest.mark.parametrize(
    "when",
    [
        {"day": DAYS},
        {"day": DAYS[::-1]},
        {"day": DAYS[:50].append([DAYS[:50]] * 3)},
        {"day": DAYS.where(np.arange(200) % 20 != 3)},
        {"timestamp": np.arange(200) * 0.5},
        {"Time (s)": np.arange(200) * 0.5},
        {"yyyymm": pd.date_range("2000-01-01", periods=200, freq="MS").strftime("%Y%m")},
        {"shipped": np.random.default_rng(0).permutation(DAYS), "day": DAYS},
    ],
    ids=[
        "rising",
        "falling",
        "several series",
        "with gaps",
        "in seconds",
        "with a unit",
        "in months",
        "the second date",
    ],
)
def test_rows_in_the_order_of_time_are_validated_on_the_latest(when):
    rank = pd.Series([*when.values()][-1]).ffill().rank(method="dense").to_numpy()
    target = prepared(when | {"x": NOISE[:200, 0], "y": rank + 0.5}, chooses_split=True).targets
    assert target.decode(np.load("data/train.y.npy")).max() < target.decode(np.load("data/validation.y.npy")).min()


def test_dates_that_are_dropped_still_order_the_rows():
    layout = read({"day": DAYS, "x": NOISE[:200, 0], "y": NOISE[:200, 1]}, drop=("day",)).layout
    assert (layout.is_split_in_time, [column.name for column in layout.columns]) == (True, ["x"])


def test_classes_that_come_one_after_another_each_give_their_latest_rows():
    target = prepared({"day": DAYS, "x": NOISE[:200, 0], "y": np.repeat([*"abcd"], 50)}).targets
    assert (np.bincount(np.load("data/validation.y.npy")).tolist(), target.usual) == ([10] * 4, [0.25] * 4)


def test_rows_that_add_up_by_chance_stay_and_a_test_files_total_goes():
    quantity = np.r_[np.ceil(np.exp(NOISE[:60, 0])), 1, 2, 2, 5]
    dataset = read({"quantity": quantity, "y": 3 * quantity})
    pd.DataFrame({"quantity": [*quantity, quantity.sum()], "y": [*3 * quantity, 3 * quantity.sum()]}).to_csv("t.csv")
    assert dataset.rows == len(read_like(Path("t.csv"), dataset.layout, [], labelled=True).y) == 64


def test_dates_in_no_order_leave_the_split_random():
    shuffled = {"day": np.random.default_rng(0).permutation(DAYS), "y": NOISE[:200, 0]}
    assert prepared(shuffled, chooses_split=True).folds == 5


def test_each_fold_of_an_ensemble_is_scaled_by_its_own_rows_and_can_take_the_firsts_units():
    x = np.where(np.arange(90) % 9 == 0, np.nan, np.exp(NOISE[:90, 0]))
    columns = {"kind": ["a", "b", "c"] * 30, "x": x, "z": NOISE[:90, 2], "y": 500 * np.exp(NOISE[:90, 1])}
    first, raw = prepared(columns, ensemble=True, folds=3), read(columns).splits["train"]
    for folder in (partition_folder(Path("data"), fold) for fold in (1, 2)):
        fold = Manifest.read(folder)
        trained = np.c_[np.load(folder / "train.x.npy")[:, -1], np.load(folder / "train.y.npy")]
        assert [*trained.mean(axis=0), *trained.std(axis=0)] == pytest.approx([0, 0, 1, 1], abs=1e-5)
        changed = input_change(first, fold)(first.recipe.encode(raw.x))
        assert changed == pytest.approx(fold.recipe.encode(raw.x), abs=1e-5)
        y = output_change(first, fold, 1)(fold.targets.encode(raw.y))
        assert y == pytest.approx(first.targets.encode(raw.y), abs=1e-5)


@pytest.mark.parametrize("mark", [-999, -9999.9, 9999, -200])
def test_a_mark_for_gaps_in_one_column_is_a_gap_there_alone(mark):
    heat, balance = np.r_[[mark] * 3, 20 + NOISE[:57, 0]], np.r_[mark, 9000 * NOISE[:59, 1]]
    dataset = read({"heat": heat, "balance": balance, "y": NOISE[:60, 2]})
    for x in (dataset.splits["train"].x, read_like(Path("t.csv"), dataset.layout, [], labelled=False).x):
        assert (np.isnan(x["heat"]).sum(), x["balance"][0]) == (3, mark)
    assert read({"heat": heat, "y": NOISE[:60, 2]}, type=("heat=number",)).splits["train"].x["heat"][0] == mark


@pytest.mark.parametrize(
    ("values", "has_floor"),
    [((2 * NOISE[:200, 0]).round() ** 2, True), (NOISE[:200, 0].clip(0), True), (9 + NOISE[:200, 0], False)],
)
def test_a_forecast_of_counts_or_amounts_has_a_floor(values, has_floor):
    dataset = read({"load": values}, forecast=2, window=5)
    assert prepare(dataset, Path("data"), DataOptions(forecast=2), []).targets.is_never_negative == has_floor


def test_a_target_of_nines_is_no_label():
    assert read({"x": NOISE[:60, 0], "y": np.r_[-999, 20 + NOISE[:59, 1]]}).rows == 59
    for labels in ([1, 2, 3, 999], [0, 0, 0, -99]):
        assert read({"x": NOISE[:60, 0], "y": labels * 15}).rows == 60


def test_what_one_row_holds_is_not_in_the_recipe():
    emails = [f"person{n}@example.org" if n < 50 else "shared@example.org" for n in range(100)]
    assert "person" not in str(prepared({"email": emails, "x": NOISE[:100, 0], "y": NOISE[:100, 1]}).as_dict())


def test_labels_of_32_bits_come_back_as_they_were():
    labels = np.float32([0.1, 0.7])
    with as_files({"data": pd.DataFrame({"x": NOISE[:60, 0], "y": pd.Categorical(np.tile(labels, 30))})}) as given:
        dataset = read_file(Path(given["data"]), DataOptions(), [])
    assert prepare(dataset, Path("data"), DataOptions(), []).classes == tuple(labels.tolist())


def write_images(folder, values, kind, suffix="tif"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, value in enumerate(values):
        Image.fromarray(np.full((8, 8), value, kind)).save(f"{folder}/{number}.{suffix}")


@pytest.mark.parametrize(("kind", "white"), [("float32", 1), ("int32", 255), ("uint16", 4095), ("uint16", 65535)])
def test_deep_images_keep_their_shades(kind, white):
    write_images("scans/dark", [0.2 * white], kind)
    write_images("scans/light", [0.8 * white], kind)
    assert read_file(Path("scans"), DataOptions(), []).splits["train"].x[:, 0, 0, 0] == pytest.approx([51, 204], abs=1)


def test_linked_folders_and_other_names_of_jpeg_are_read():
    write_images("photos/cat", [1, 2], "uint8", "jfif")
    write_images("elsewhere", [3], "uint8", "png")
    Path("photos/bird").symlink_to("../elsewhere")
    Path("photos/cat/again").symlink_to("..")
    Path("photos/cat/phone.heic").touch()
    dataset = read_file(Path("photos"), DataOptions(), notes := [])
    assert dataset.splits["train"].y.tolist() == ["bird", "cat", "cat"]
    assert "phone.heic" in notes[-1]


def test_a_huge_image_is_shrunk_in_strips_to_what_it_would_be_whole(monkeypatch):
    Path("photos/a").mkdir(parents=True)
    Image.radial_gradient("L").convert("RGBA").resize((640, 480)).save("photos/a/0.png")
    whole = read_file(Path("photos"), DataOptions(image_size=16), []).splits["train"].x
    monkeypatch.setattr(pixels, "_MANY_PIXELS", 1000)
    monkeypatch.setattr(pixels, "_STRIP_PIXELS", 10_000)
    shrunk = read_file(Path("photos"), DataOptions(image_size=16), []).splits["train"].x
    assert np.abs(shrunk.astype(int) - whole).max() <= 3


def test_the_images_that_a_table_names_are_its_sources():
    write_images("images", range(30), "uint8", "png")
    assert read({"file": [f"{n}.png" for n in range(30)], "y": NOISE[:30, 0]}).sources == [Path("images")]


def test_a_dropped_columns_values_are_not_written():
    frame = pd.DataFrame({"SSN": ["000-00-0001"] * 4, "x": range(4), "y": range(4)})
    with as_files({"data": frame, "drop": ["ssn"]}) as overrides:
        assert pd.read_parquet(overrides["data"]).SSN.isna().all()


def test_an_output_keeps_its_mode_its_link_and_its_pipe():
    Path("private").touch(0o600)
    Path("link").symlink_to("private")
    os.mkfifo("pipe")
    with pytest.raises(UsageError, match="no program reads"), output_file(Path("pipe")) as draft:
        draft.write_text("rows")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        with output_file(Path(name)) as draft:
            draft.write_text("rows")
    piped = [os.read(reader, 99).decode()]
    os.close(reader)
    assert (Path("private").read_text(), stat.S_IMODE(Path("private").stat().st_mode)) == ("rows", 0o600)
    assert (piped, Path("pipe").is_fifo(), Path("link").is_symlink()) == (["rows"], True, True)


@pytest.mark.parametrize(
    ("headers", "is_served"),
    [
        ({"HTTP_HOST": "localhost:9000", "HTTP_ORIGIN": "http://localhost:9000"}, True),
        ({"HTTP_HOST": "other.example"}, False),
        ({"HTTP_HOST": "127.0.0.1:8080", "HTTP_ORIGIN": "http://other.example"}, False),
    ],
)
def test_the_dashboard_answers_only_for_this_machine(headers, is_served):
    assert (_for_this_machine(lambda *_: [b"page"], "127.0.0.1")(headers, lambda *_: None) == [b"page"]) == is_served


SLOWS = np.repeat([61, 190], 10) + np.arange(20) % 4


@pytest.mark.parametrize(
    "lines",
    [
        [f"Epoch 1/1\n1/1 [====] - {seconds}s {seconds}s/step - loss: 0.25" for seconds in range(2, 240, 2)],
        [f"epoch {seconds // 2} took {seconds} s" for seconds in range(2, 240, 2)],
        [f"time this pass: {seconds}.5" for seconds in SLOWS],
        [
            f"[I {pd.Timestamp(end, unit='s')},120] Trial {n} finished with value: 0.3"
            for n, end in enumerate(SLOWS.cumsum())
        ],
    ],
    ids=["a ramp in Keras", "a ramp of lengths", "words in the label", "Optuna"],
)
def test_a_log_that_slows_down_is_not_healthy(lines):
    Path("a.log").write_text("\n".join(lines))
    assert nas_runner.diagnose(log="a.log")["verdict"] == "degraded"


@pytest.mark.parametrize("label", ["time", "elapsed", "total time"])
def test_times_that_may_be_totals_or_a_steady_climb_are_never_healthy(label):
    def verdict(words):
        Path("a.log").write_text("\n".join(f"epoch {n} {words}: {2.5 * n}" for n in range(1, 60)))
        return nas_runner.diagnose(log="a.log")["verdict"]

    assert [*map(verdict, [label, "cumulative time", "duration"])] == ["insufficient-evidence", "healthy", "degraded"]


@pytest.mark.parametrize(
    ("suspect", "fresh", "conclusion"),
    [
        (1, 1, "neither"),
        (1.4, 1, "process"),
        (1, 2, "unclear"),
        (1.4, 1.4, "unclear"),
        (2, 3, "unclear"),
        (2, 2, "host"),
    ],
)
def test_a_rerun_checks_its_own_yardstick(suspect, fresh, conclusion):
    assert conclude([suspect] * 12, [fresh] * 12, against_record=suspect)[0] == conclusion


def test_a_busy_hub_is_asked_again_for_a_pinned_revision_and_other_bytes_are_refused(monkeypatch):
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_response(429 if len(asked) < 3 else 200)
            for name, value in {"Retry-After": 0, "ETag": "a", "X-Repo-Commit": "0" * 40, "Content-Length": 2}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"no")

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "cache")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(UsageError, match="is not its published weights"):
            pretrained_file(None, "timm/resnet18.a1_in1k")
        server.shutdown()
    assert len(asked) > 3
    assert not any("/main/" in path for path in asked)
    assert not [*Path("cache").rglob("*.safetensors")]


@pytest.mark.parametrize(
    ("space", "line"),
    [
        ("src/proj/space.py", "from .layers import Gate"),
        ("proj.space", "from proj.layers import Gate"),
        ("space.py", "from proj import layers"),
    ],
)
def test_the_projects_own_modules_are_tracked_and_copied(space, line, monkeypatch):
    Path("src/proj/parts").mkdir(parents=True)
    files = {"__init__": "", "layers": "from .parts import gain", "parts/gain": "import numpy", "unused": ""}
    for name, code in files.items():
        Path(f"src/proj/{name}.py").write_text(code)
    Path("space.py" if space == "space.py" else "src/proj/space.py").write_text(f"{line}\ndef build(trial): ...")
    if space == "space.py":
        monkeypatch.syspath_prepend("src")
    found = SpaceFile.read(space)
    assert sorted(found.neighbours) == ["proj/__init__.py", "proj/layers.py", "proj/parts/gain.py"]
    found.copy_to(Path("copy"))
    Path("src/proj/parts/gain.py").write_text("GAIN = 2")
    assert SpaceFile.read(space).digest() != found.digest()
    assert found.copy_in(Path("copy").absolute()).neighbours["proj/parts/gain.py"] == b"import numpy"
