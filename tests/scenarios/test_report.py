"""The report describes the answer, with the figures that `show` gives, in a real browser."""

import re
import sqlite3

import numpy as np
import pandas as pd
import pytest
from helpers import DENSE, cli, write_space
from test_stored_formats import unpack_project
from test_views import browser, opened, report_of  # noqa: F401

import nas_runner
from nas_runner.api.common import opened as database_at
from nas_runner.store import tables
from nas_runner.store.rows import ReadingRow, TrialRow
from nas_runner.utils.words import plain_number
from nas_runner.views.search_figures import curves_figure
from nas_runner.views.words import number

BUILD = """
    TRAITS = {"scale": "all"}

    def build(trial, spec):
        trial.suggest_categorical("a_parameter_with_a_name_that_is_far_too_long_for_a_phone", ["this", "that"])
        hidden = keras.layers.Dense(trial.suggest_int("units", 4, 30), "relu")
        last = keras.layers.Dense(spec.outputs, spec.activation)
        model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), hidden, last])
        model.compile(keras.optimizers.SGD(0.03), spec.loss, metrics=spec.metrics)
        return model
"""
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
pytestmark = pytest.mark.usefixtures("browser")


def search(kind):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"area": random.uniform(0, 150, 300), "age": random.uniform(0, 80, 300)})
    price = np.maximum(0, 3000 * table.area - 60_000 + random.normal(0, 20_000, 300))
    price += 10**6 * (kind == "one model")  # whose trial's own error knows of no floor at 0
    options = {"ensemble": kind != "one model", "trials": 3, "epochs": 4, "seed": 0, "study": "s", "target": "price"}
    if kind == "forecast":
        days = pd.date_range("2024-01-01", periods=300)
        targets = {f"t{n}": 1000 * (days.day_of_week == n) + random.normal(0, 9, 300) for n in range(7)}
        table, options = pd.DataFrame({"day": days, **targets}), options | {"target": [*targets], "forecast": 3}
    else:
        table["price"] = np.where(price > 150_000, "dear", "cheap") if kind == "classes" else price
        options["folds"] = 3
    if kind == "two quantities":
        np.savez("two.npz", x=table[["area", "age"]], y=np.stack([price, table.area / 30], axis=1))
        table, options["target"] = "two.npz", None
    if kind == "in time":
        options["split"] = "time"
    return nas_runner.search(write_space(DENSE, BUILD), data=table, **options)


@pytest.fixture
def chromium(request):
    return request.getfixturevalue("browser")


def table_rows(page, selector):
    return [row.split("\t") for row in page.locator(f"{selector} tbody tr").all_inner_texts()]


@pytest.mark.parametrize("kind", ["ensemble", "one model", "classes", "forecast", "two quantities", "in time"])
def test_each_figure_that_the_report_and_show_share_is_the_same(chromium, copy_of, kind):
    copy_of(f"report-{kind}", lambda: search(kind))
    study, printed = nas_runner.show("s"), " ".join(cli("show", "s").stdout.split())
    baseline, ensemble = study["baseline"], study["ensemble"]
    with opened(chromium, report_of("s")) as page:
        card, scores = (
            page.inner_text("#best"),
            {row[0]: row[1:] for row in table_rows(page, "#scores figure:first-child")[:6]},
        )
        for words in (re.search(r"The answer is .*? It .*?\.", printed)[0], baseline["verdict"]):
            assert words in card
            assert words in printed
        assert card.split("\n\n")[2].startswith(f"{number(baseline['model_value'])} {baseline['metric']}")
        if kind == "forecast":  # whose table has the square of that error
            assert float(scores["scaled_mse"][0]) ** 0.5 == pytest.approx(baseline["model_value"], rel=1e-3)
        else:
            assert scores[baseline["metric"]] == [number(baseline["model_value"]), number(baseline["value"])]
        if ensemble:
            assert page.inner_text("#ensemble p") in printed
            assert all(" ".join(row) in printed for row in table_rows(page, "#ensemble"))
            assert ensemble["metric"] == "scaled_rmse" or scores[ensemble["metric"]][0] == number(ensemble["value"])
        values = {row[0]: row[2] for row in table_rows(page, "#trials")}
        assert all(
            f"{own['trial']} {values[str(own['trial'])]} {own['best_epoch'] + 1}" in printed for own in study["top"]
        )
        assert "e+0" not in page.inner_text("body") + printed


def test_a_regression_is_drawn_and_each_trial_has_one_curve_of_its_folds(chromium, copy_of):
    copy_of("report-ensemble", lambda: search("ensemble"))
    best = nas_runner.show("s")["best"]["trial"]
    folds = pd.DataFrame(nas_runner.show("s", trial=best)["curve"]).groupby("fold_epoch").val_loss
    assert folds.size().tolist() == [3] * 4
    with opened(chromium, report_of("s"), viewport={"width": 1280, "height": 800}) as page:
        page.wait_for_selector("#parameter-0 .point")
        assert page.locator("#predictions .point").count() == 300
        band, line = (
            own for own in page.evaluate("document.getElementById('curves').data") if own["name"] == f"trial {best}"
        )
        assert (line["x"], line["y"]) == ([1, 2, 3, 4], pytest.approx(folds.mean().tolist()))
        assert band["y"] == pytest.approx([*folds.min(), *folds.max()[::-1]])
        assert "units" in page.locator("#learned h3").all_inner_texts()
        assert page.evaluate(
            "[...document.querySelectorAll('th')].every(own => getComputedStyle(own).overflowWrap == 'normal')"
        )
        assert page.evaluate("[...document.images].every(own => own.width == own.naturalWidth)")


def test_a_curve_goes_on_after_its_shortest_fold(copy_of):
    copy_of("report-ensemble", lambda: search("ensemble"))
    with sqlite3.connect("studies/studies.db") as connection:
        connection.execute(f"DELETE FROM {tables.epochs.name} WHERE epoch >= 9")  # the last fold keeps one
    best = nas_runner.show("s")["best"]["trial"]
    folds = pd.DataFrame(nas_runner.show("s", trial=best)["curve"]).pivot_table("val_loss", "fold_epoch", "fold")
    with database_at("studies/studies.db") as database:
        stored = database.get("s")
        *_, line = (
            own for own in curves_figure(stored, stored.rows(TrialRow))["data"] if own["name"] == f"trial {best}"
        )
    assert folds.count().tolist() == [4, 4, 1]
    assert line["y"] == pytest.approx(folds.ffill().mean(axis=1).tolist())


def test_a_chart_zooms_and_its_tooltip_is_whole_on_a_phone(chromium, copy_of):
    copy_of("report-ensemble", lambda: search("ensemble"))
    with opened(chromium, report_of("s"), **PHONE) as page:
        page.wait_for_selector("#history .point")
        ranges = []
        for button in ("Zoom in", "Reset axes"):
            ranges.append(page.evaluate("[...document.getElementById('history').layout.xaxis.range]"))
            page.locator(f"#history [data-title='{button}']").click()
        assert np.ptp(ranges[1]) < np.ptp(ranges[0])
        after = page.evaluate("document.getElementById('history').layout.xaxis.range")
        assert after == pytest.approx(ranges[0], abs=0.05)
        page.locator("#pareto .scatterlayer .point").last.tap(force=True)
        assert "far_too_long_for_a_phone=th" in page.inner_text("#tooltip:visible")
        box = page.locator("#tooltip").bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 375


def test_a_forecast_shows_each_target_with_its_dates_and_the_naive_line(chromium, copy_of):
    copy_of("report-forecast", lambda: search("forecast"))
    with opened(chromium, report_of("s")) as page:
        page.wait_for_selector("#forecast-6 .trace")
        charts = page.evaluate("[...document.querySelectorAll('[id^=forecast-]')].map(own => own.data)")
        assert [[trace["name"] for trace in chart] for chart in charts] == [
            ["the truth", "the last season", "the forecast"]
        ] * 7
        truth, naive, _ = charts[0]
        assert naive["x"] == truth["x"][-3:]
        assert naive["y"] == truth["y"][-10:-7]
        assert pd.Timestamp(naive["x"][0]).year == 2024
        lost = page.locator("#scores td:text-is('loses')").count()
        assert page.locator("#scores figcaption:has-text('loses')").count() == lost > 0


def test_a_degraded_study_shows_its_onset_and_its_remedy(chromium):
    unpack_project("2-slowed")
    health = nas_runner.diagnose("s")
    with opened(chromium, report_of("s")) as page:
        page.wait_for_selector("#pace .annotation")
        assert page.get_attribute("#health", "class") == "card degraded"
        lines = {
            own["line"]["dash"]: own["x0"] for own in page.evaluate("document.getElementById('pace').layout.shapes")
        }
        assert lines["solid"] == health["findings"][-1]["trials"][0] - 0.5
        assert lines["dash"] == health["remedies"][-1]["trial"] + 0.5
        assert health["remedies"][-1]["action"] in page.text_content("#pace .infolayer")


def test_a_retrained_answer_and_a_gpus_readings_are_shown(chromium, copy_of):
    copy_of("report-one model", lambda: search("one model"))
    nas_runner.retrain("s", trial=0, epochs=2)
    with database_at("studies/studies.db", write=True) as database:
        stored = database.get("s")
        gpu = {"utilisation": 0.5, "memory_mb": 900.0, "clock_mhz": 1400.0}
        stored.write(appended=[ReadingRow(trial, 1.0, 0, 0, 1, {"gpus": [gpu]}) for trial in range(3)])
    with opened(chromium, report_of("s")) as page:
        page.wait_for_selector("#gpu .point")
        assert [own["y"] for own in page.evaluate("document.getElementById('gpu').data")] == [
            [own] * 3 for own in gpu.values()
        ]
        assert "The answer is the model of trial 0, retrained. It predicts price." in page.inner_text("#best")
        assert "before it was retrained" in page.inner_text("#scores")


@pytest.mark.parametrize(
    ("value", "text"),
    [(20_764.3, "20,764"), (-999.96, "-1,000"), (0.07257, "0.07257"), (3.42e-5, "0.0000342"), (1e-9, "1e-09")],
)
def test_numbers_are_written_as_people_write_them(value, text):
    assert plain_number(value) == text


def test_two_fits_of_one_model_are_one_curve():
    script = write_space(
        """
        import keras, numpy as np

        def objective(trial):
            model, x = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]), np.ones((8, 2))
            model.compile("sgd", "mse")
            first = model.fit(x, x[:, 0], epochs=2, verbose=0)
            return model.fit(x, x[:, 0], initial_epoch=first.epoch[-1], epochs=4, verbose=0).history["loss"][-1]
        """
    )
    study = nas_runner.search(f"{script}:objective", trials=1, direction="minimize")
    curve = pd.DataFrame(nas_runner.show(study, trial=0)["curve"])
    assert (len(curve), "fold_epoch" in curve) == (5, False)


def test_a_chosen_error_of_quantities_with_a_scale_each_is_in_their_own_units():
    x = np.random.default_rng(0).standard_normal((200, 2))
    y = x * [50_000, 1]
    np.savez("train.npz", x=x[:150], y=y[:150])
    np.savez("held.npz", x=x[150:], y=y[150:])
    options = {"data": "train.npz", "validation_data": "held.npz", "metric": "val_mse"}
    study = nas_runner.search(write_space(DENSE, BUILD), trials=1, epochs=1, **options)
    errors = nas_runner.predict(study, x[150:]).to_numpy() - y[150:]
    assert study["best"]["metrics"]["val_mse"] == pytest.approx((errors**2).mean(), rel=1e-3)
    assert "val_mae" not in study["best"]["metrics"]
