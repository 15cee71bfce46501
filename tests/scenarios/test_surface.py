"""What the user docs show is listed in `surface.txt`. Changing a line of it needs an upgrade step in the changelog."""

import dataclasses
import inspect
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import typer
from helpers import DENSE, STORED_ENDINGS, TESTS, cli_json, start_cli, trials_of, write_space
from stored.make_project import search_and_retrain

import nas_runner
from benchmarks.lab import run
from nas_runner.api.cli.commands import app
from nas_runner.data.problems.row_frame import _of_one_output
from nas_runner.data.scoring.scores import score
from nas_runner.data.targets import Target
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Cause
from nas_runner.diagnosis.detectors.study import diagnose_study
from nas_runner.jobs.protocol import MEASURES
from nas_runner.jobs.script_settings import value_names
from nas_runner.options.settings.settings import WITHOUT_FLAGS, Settings
from nas_runner.options.table import OPTIONS
from nas_runner.store.frames import evidence_frames

PAGES = [page for page in TESTS.parent.glob("docs/*.md") if page.stem not in ("architecture", "benchmarks")]
SHOWN = {
    name
    for page in PAGES
    for code in re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.DOTALL)
    for name in re.findall(r"[\w-]+", code)
}
NAMED_BY_THE_USER = ("params", "metrics", "inputs")
NOT_PROMISED = ("numbers", "data", "versions")
LIKE_THE_BEST = ("top", "pareto_front")
COMMANDS = typer.main.get_command(app).commands
PIPELINE = """
    import time, nas_runner, tensorflow as tf
    def train():
        return tf.data.Dataset.range(200).map(lambda row: (tf.ones(2), row % 2))
    def load_data():
        time.sleep(1.5)  # for a stack sample
        return nas_runner.Data(train)
    def build(trial, spec):
        return dense(spec)
"""


def is_shown(kind, line):
    """The reference lists every function and flag. A key counts if the docs name each step of its path."""
    names = re.findall(r"[\w-]+", line.removeprefix("nas_runner.json"))
    return kind in ("python", "command") or SHOWN.issuperset(names[1:])


def assert_pinned(kind, found):
    lines = (TESTS / "surface.txt").read_text().splitlines()
    pinned = {line.removeprefix(f"{kind} ") for line in lines if line.startswith(f"{kind} ")}
    assert sorted(pinned - set(found)) == [], "the docs have shown these, so they must keep working"
    assert sorted(line for line in set(found) - pinned if is_shown(kind, line)) == [], "add these to surface.txt"


def python_surface():
    for name in dir(nas_runner):
        found = getattr(nas_runner, name)
        if inspect.isclass(found) and issubclass(found, Exception):
            yield f"{name}({found.__base__.__name__})"
            continue
        if not inspect.signature(found).parameters:
            yield f"{name}()"
        for place, parameter in enumerate(inspect.signature(found).parameters.values()):
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name} {'*' if parameter.kind is parameter.KEYWORD_ONLY else place} {parameter.name}{default}"


def command_surface():
    yield from (f"nas-runner {flag}" for option in typer.main.get_command(app).params for flag in option.opts)
    for name, command in COMMANDS.items():
        for place, parameter in enumerate(command.params):
            flags = [flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-")]
            yield from (f"{name} {word}" for word in flags or [f"{place} {parameter.name}"])


def choices_named_by(call):
    with pytest.raises(nas_runner.UsageError) as refusal:
        call()
    return re.search(r"(?:Choices|Actions): ([^.]+)", str(refusal.value))[1].split(", ")


def word_surface():
    others = {
        "format": OPTIONS["timings.format"].kind.choices,
        "export-format": OPTIONS["export.format"].kind.choices,
        "cause": Cause,
        "ending": STORED_ENDINGS,
        "metric": [*MEASURES, *value_names(1)],
        "by": choices_named_by(lambda: nas_runner.timings("s", by="?")),
        "cache": choices_named_by(lambda: nas_runner.cache("?")),
    }
    declared = {name: option.kind.choices for name, option in OPTIONS.items() if "." not in name}
    for kind, words in (declared | others).items():
        yield from (f"{kind} {word}" for word in words)


def dashboard_document():
    with start_cli("dashboard", "--port", 0, "--json") as server:
        try:
            return json.loads(server.stdout.readline())
        finally:
            server.kill()


def keys_in(document, path):
    for entry in document if isinstance(document, list) else []:
        yield from keys_in(entry, f"{path}[]")
    for key, value in document.items() if isinstance(document, dict) else []:
        yield f"{path}.{key}"
        if key not in (*NAMED_BY_THE_USER, *NOT_PROMISED, *LIKE_THE_BEST, "settings", "health"):
            yield from keys_in(value, f"{path}.{key}")


def json_surface():
    Path("times.txt").write_text("10\n10\n10\n60\n60\n60\n")
    study = search_and_retrain("latency_ms")
    assert all(trial.keys() == study["best"].keys() for name in LIKE_THE_BEST for trial in study[name])
    assert study["health"].keys() == nas_runner.diagnose("s").keys() - {"phase_seconds"}
    nas_runner.search(
        "space.py", study="e", data="train.csv", metric="val_f1", ensemble=True, folds=2, trials=1, epochs=1
    )
    nas_runner.export("e", "ensemble.keras")
    Path("log.csv").write_text("load\n" + "".join(f"{n % 6}.5\n" for n in range(99)))
    forecast = nas_runner.search("linear", data="log.csv", forecast=2, quantiles="0.1,0.9", trials=1, epochs=1)
    nas_runner.export("linear", "forecast.keras")
    of_forecast = nas_runner.evaluate("forecast.keras", "log.csv") | {"other_baselines": {}}
    documents = {
        "show": study | {"ensemble": nas_runner.show("e")["ensemble"], "baseline": forecast["baseline"]},
        "evaluate-forecast": of_forecast,
        "predict-backtest": dict.fromkeys(nas_runner.predict("forecast.keras", "log.csv", backtest=True)),
        "settings": study["settings"],
        "list": nas_runner.list_studies(),
        "show-trial": nas_runner.show("s", trial=0) | {"curve": []},
        "trials": dict.fromkeys(nas_runner.trials(["s", "e"]).drop(columns=[*study["best"]["params"]])),
        "diagnose": nas_runner.diagnose(log="times.txt") | {"replay": nas_runner.diagnose("s", replay=True)["replay"]},
        "export": nas_runner.export("s", "new.keras"),
        "nas_runner.json": json.loads(zipfile.ZipFile("new.keras").read("nas_runner.json")),
        "evaluate": nas_runner.evaluate("ensemble.keras", "test.csv")
        | score(Target("regression", 2, ""), np.eye(2), np.eye(2))
        | nas_runner.evaluate("new.keras", "test.csv"),
        "predict": dict.fromkeys(
            name.replace("large", "LABEL") for name in nas_runner.predict("new.keras", "test.csv").columns[:2]
        ),
        "predict-regression": dict.fromkeys(_of_one_output(Target("regression", 2, ""), np.eye(2))),
        "predict-output": cli_json("predict", "new.keras", "--data", "test.csv", "-o", "p.csv"),
        "dashboard": dashboard_document(),
        "error": cli_json("show", "gone", status=2),
        "scores": {
            key: 0
            for task in ("regression", "binary")
            for key in score(Target(task, 2, ""), np.eye(2), np.eye(2))["scores"]
        },
        "report": nas_runner.report("s", "report.html"),
        "new": nas_runner.new("mlp", "mine.py"),
        "cache": nas_runner.cache(),
        "profile": nas_runner.profile(write_space(DENSE, PIPELINE, name="pipeline.py")) | {"findings": []},
        "user_attrs": trials_of()[0].user_attrs | trials_of()[1].user_attrs,
    }
    remedy = (0, "waited", documents["diagnose"]["findings"][0] | {"trials": [0]})
    documents["diagnose"]["remedies"] = diagnose_study(Evidence(*evidence_frames([], [], [], [])), [remedy])["remedies"]
    settled = run.diagnosis_of(run.load(TESTS / "recordings" / "drawn" / "3.json.gz"))
    documents["diagnose"] |= {name: settled[name] for name in ("warnings", "reruns")}
    for by in ("epoch", "trial", "step", "reading"):
        documents[f"timings-by-{by}"] = dict.fromkeys(nas_runner.timings("s", by=by))
    assert Path("p.csv").read_text().startswith("prediction,")
    documents["delete"] = nas_runner.delete("s")
    return {key for name, document in documents.items() for key in keys_in(document, name)}


def test_the_functions_and_classes():
    assert_pinned("python", list(python_surface()))


def test_the_commands_and_flags():
    assert_pinned("command", list(command_surface()))


def test_the_choices_causes_and_endings():
    assert_pinned("word", list(word_surface()))


def test_the_json_keys_and_columns():
    assert_pinned("json", json_surface())


def test_each_flag_is_an_argument_of_the_same_name_and_each_setting_a_flag():
    for name, command in COMMANDS.items():
        function = getattr(nas_runner, "list_studies" if name == "list" else name)
        shown = (p for p in command.params if not getattr(p, "hidden", False))
        flags = {max(p.opts, key=len).lstrip("-").replace("-", "_") for p in shown} - {"json", "config"}
        only_typed = {"predict": {"output"}, "timings": {"format"}, "trials": {"format"}}.get(name, set())
        assert flags - only_typed == inspect.signature(function).parameters.keys() - {"callbacks"}
    stored = {field.name for field in dataclasses.fields(Settings)} - {*WITHOUT_FLAGS}
    assert stored <= inspect.signature(nas_runner.search).parameters.keys()
