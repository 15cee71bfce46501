"""The terminal, and the report and the dashboard in a real browser."""

import io
import json
import os
import pty
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import pytest
from helpers import DENSE, STORAGE, cli_command, cli_environment, start_cli, wait_until, write_script, write_space
from rich.console import Console
from test_stored_formats import unpack_project

import nas_runner
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding
from nas_runner.jobs.protocol import Best, Ending, Finished
from nas_runner.tuning.listeners import Status, Working
from nas_runner.views.live import LiveView, panel

HOSTILE = "</script><img src=http://example.invalid/x onerror=alert(1)><a href='http://example.invalid'>"
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Each trial traces in every epoch, which is a finding however busy the machine is.
SPACE = f"""
    import time
    import tensorflow as tf

    def build(trial, spec):
        print({HOSTILE!r})
        trial.suggest_categorical({HOSTILE!r}, ["<b>", "</td>"])
        if trial.number == 2:
            raise ValueError({HOSTILE!r})
        return dense(spec, trial.suggest_int("units", 2, 30))

    def retrace(epoch, logs):
        tf.function(lambda: time.sleep(0.15), autograph=False)()

    def fit_options(trial):
        return {{"callbacks": [keras.callbacks.LambdaCallback(on_epoch_begin=retrace)] * (trial.number > 4)}}
"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=[*QUIET_BROWSER, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@contextmanager
def opened(browser, url, **options):
    """Fails if the page logs an error, or asks for anything from elsewhere."""
    page, faults = browser.new_page(**options), []
    page.set_default_timeout(120_000)  # ms; the browser shares its cores with other tests' trials
    own = (url if url.startswith("file:") else url.split("/dashboard")[0], "data:", "blob:")
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert faults == []


def report_of(study):
    return Path(nas_runner.report(study, "report.html")["path"]).absolute().as_uri()


def test_the_report_draws_what_matters_once_there_are_trials_enough(browser, scripted):
    scripted("yield trial.suggest_float('x', 0, 1) + trial.suggest_float('y', 0, 0.1)", trials=16)
    with opened(browser, report_of("s")) as page:
        assert page.locator("#importance .trace .point").count() == 2


def test_a_real_study_in_the_report_and_the_dashboard(browser, tiny_npz):
    name = "<i>a</i> & b"
    study = nas_runner.search(write_space(DENSE, SPACE), study=name, data=tiny_npz, trials=9, epochs=12, pruner="none")
    phone = {"viewport": {"width": 375, "height": 700}, "color_scheme": "dark"}
    with opened(browser, report_of(name), **phone) as page:
        assert page.inner_text("h1") == name
        assert f"the model of trial {study['best']['trial']}." in page.inner_text("#best")
        assert "retracing" in page.inner_text("#health")
        assert "retracing" in page.text_content("#pace .infolayer")
        assert page.locator("#pace .scatterlayer .point").count() == 8 + 8 + 9 + 9
        for chart in ("phases", "memory", "history", "curves", "pareto"):
            assert page.locator(f"#{chart} .trace").count()
        assert HOSTILE in page.inner_text("#failures")
        assert page.locator("img:not([src^='data:image/svg']), [href*=invalid], svg a").count() == 0
        assert page.locator("#pictures img").count() >= 3
        assert page.evaluate("[...document.images].every(picture => picture.naturalWidth > 100)")
        assert page.locator("#pareto .textpoint").count() >= page.locator("#pictures :text('on the front')").count() > 0
        assert "Dense" in page.inner_text("#architecture")
        page.click("#trials th:has-text('val_loss')")
        order = page.locator("#trials tbody td:first-child").all_inner_texts()
        assert (order[0], order[-1]) == (str(study["best"]["trial"]), "2")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"
        assert f"--seed={study['settings']['seed']}" in shlex.split(page.inner_text("#repeat pre"))

    with start_cli("dashboard", "--port", 0, "--json") as server:
        try:
            root = json.loads(server.stdout.readline())["url"]
            with opened(browser, f"{root}dashboard/studies/1") as page:
                page.wait_for_selector("text=Epoch time, model size and the test job")
                page.goto(f"{root}dashboard/studies/1/note")
                page.wait_for_selector("strong:has-text('traced again and again')")
                detail = page.request.get(f"{root}api/studies/1").json()
                best = detail["best_trials"][0]
                log, summary, model = (
                    page.request.get(f"{root}artifacts/1/{best['trial_id']}/{artifact['artifact_id']}").body()
                    for kind in ("log", "summary", "model")
                    for artifact in best["artifacts"]
                    if kind in artifact["filename"]
                )
                copy = page.request.post(f"{root}api/studies/1/rename", data={"study_name": "other"}).json()["study_id"]
                page.goto(f"{root}dashboard/studies/{copy}")
                page.wait_for_selector("text=Trade-offs")
                heights = [
                    json.loads(own["graph_object"])["layout"]["height"]
                    for own in page.request.get(f"{root}api/studies/{copy}").json()["plotly_graph_objects"]
                ]
                assert len(heights) == len(detail["plotly_graph_objects"]) >= 3
                frames = page.evaluate(
                    "[...document.querySelectorAll('[id*=nas-runner]')].map(own => own.clientHeight)"
                )
                assert max(heights) <= min(frames)
        finally:
            server.terminate()
    assert (HOSTILE.encode() in log, b"Dense" in summary, model[:2]) == (True, True, b"PK")
    assert sum("model" in artifact["filename"] for trial in detail["trials"] for artifact in trial["artifacts"]) == 5
    sortable = {entry["key"] for entry in detail["union_user_attrs"] if entry["sortable"]}
    assert sortable >= {"epoch_seconds", "parameters", "peak_memory_mb", "latency_ms"}
    assert detail["objective_names"] == ["val_loss"]


def test_the_report_draws_forecasts_over_the_truth_and_keeps_a_targets_name_as_text(browser):
    Path("log.csv").write_text(f"{HOSTILE},other\n" + "".join(f"{n % 6 + n % 5 / 9},{n % 7}.5\n" for n in range(200)))
    nas_runner.search("linear", data="log.csv", target=HOSTILE, forecast=4, quantiles="0.1,0.9", trials=1, epochs=1)
    with opened(browser, report_of("linear"), viewport={"width": 375, "height": 700}) as page:
        page.wait_for_selector("#forecast-3 .trace")
        assert [page.locator(f"#{chart} .scatterlayer .trace").count() for chart in ("steps", "forecast-0")] == [2, 5]
        assert all(words in page.inner_text("#scores") for words in (HOSTILE, "The 80% interval", "guessing the last"))
        assert page.locator("img:not([src^='data:image/svg']), [href*=invalid], svg a").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert "--quantiles=0.1,0.9" in shlex.split(page.inner_text("#repeat pre"))


@pytest.mark.parametrize("study", ["table", "images", "forecast"])
def test_the_report_of_an_ensemble_fits_a_wide_and_a_narrow_screen(browser, study):
    unpack_project("2-families")
    members, url = nas_runner.show(study)["ensemble"]["members"], report_of(study)
    for width in (1440, 375):
        with opened(browser, url, viewport={"width": width, "height": 800}) as page:
            page.wait_for_selector("#history .trace")
            trials = page.locator("#ensemble tbody td:first-child").all_inner_texts()
            assert trials == [str(member["trial"]) for member in members]
            assert page.evaluate("[...document.images].map(picture => picture.naturalWidth > 100)") == [True, True]
            assert page.locator("#forecast-0 .trace").count() == (5 if study == "forecast" else 0)
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_empty_failed_and_running_studies_render(browser, scripted):
    from optuna_dashboard import get_note

    with pytest.raises(nas_runner.SearchError):
        scripted("raise KeyError('broken')\nyield", trials=2)
    optuna.create_study(study_name="empty", storage=STORAGE)
    write_script("yield 1.0\ntime.sleep(trial.number * 600)")
    with start_cli(
        "search", "space.py", "--data", "tiny.npz", "--study", "live", "--workers", 1, scripted=True
    ) as runner:
        try:
            wait_until(lambda: "live" in optuna.get_all_study_names(STORAGE))
            wait_until(lambda: "Healthy" in get_note(optuna.load_study(study_name="live", storage=STORAGE)))
            for name, words in {
                "s": "every trial failed",
                "empty": "No trial has completed",
                "live": "still running",
            }.items():
                with opened(browser, report_of(name)) as page:
                    assert words in page.inner_text("body")
        finally:
            runner.terminate()


def test_the_panel_fits_eighty_columns_and_its_health_line_becomes_the_finding():
    finding = Finding(Explanation(Cause.THROTTLING, "", ""), "", 6.0, {12: 1.0}, "step", True)
    working = [Working(slot, 1000 + slot, "training", 7) for slot in range(20)]
    console = Console(file=io.StringIO(), width=200)
    console.print(panel(Status(13, 50, "val_" + "long" * 30, [(3, 0.25)], 300, working, [finding]), 80))
    lines = console.file.getvalue().splitlines()
    assert max(map(len, lines)) == 80
    assert "13/50 trials, 5 min left" in lines[1]
    assert lines[2].split() == ["worker", "1", "trial", "1000", "training", "7", "epochs", "done"]
    assert lines[-1] == "Health: host-throttling from trial 12, 6.0 times slower"


def test_a_pruned_trial_shows_no_score_that_seems_to_beat_the_best(capsys):
    view, status = LiveView(quiet=False), Status(2, 5, "val_loss", [(0, 0.25)], None, [], [])
    view.on_trial_end(0, Finished(Ending.COMPLETED, best=Best(3, 0.25, {})), status)
    view.on_trial_end(1, Finished(Ending.PRUNED, best=Best(3, 0.001, {})), status)
    assert [line.partition(" (")[0] for line in capsys.readouterr().err.splitlines()] == [
        "Trial 0 completed: val_loss 0.25",
        "Trial 1 pruned: it was not promising enough to finish",
    ]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_the_panel_and_no_colour_if_it_asks_for_none(tiny_npz, no_color):
    write_script("yield 1.0\ntime.sleep(3)")
    ours, theirs = pty.openpty()
    command = cli_command("search", "space.py", "--data", tiny_npz, "--trials", 1, scripted=True)
    shown = b""
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=cli_environment() | {"TERM": "xterm", "NO_COLOR": no_color}
    ):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert re.search(rb"worker 1 +trial 0 +training", shown)
    assert bool(re.search(rb"\x1b\[(\d;)?3\dm", shown)) != bool(no_color)
