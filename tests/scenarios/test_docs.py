"""The commands and code of each page run as they stand, in order, on a budget of a trial or two."""

import re
import shlex
import subprocess
import sys
import tomllib
from itertools import pairwise
from pathlib import Path

import numpy as np
import optuna
import pytest
import typer
from helpers import STORED_ENDINGS, TESTS, write_space

import nas_runner
from docs import write_reference
from nas_runner.api.cli.commands import app
from nas_runner.api.cli.main import main
from nas_runner.diagnosis.detectors.finding import Cause

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands
BUDGETS = {"search": ["--trials=1", "--epochs=2", "--seed=0"], "resume": ["--trials=2"], "retrain": ["--seeds=1"]}
# The pages show these studies' predictions or verdict.
LARGER_BUDGETS = {
    "tumours": ["--epochs=30"],
    "photos": ["--epochs=10"],
    "reviews": ["--epochs=30"],
    "demo": ["--trials=4"],
}
NEED_OTHER_MACHINES = {"--gpus", "--ray"}
OTHERS_PROGRAMS = ("ray", "export", "optuna-dashboard")


def write_what_a_reader_has(text):
    random = np.random.default_rng(0)
    rows = "".join(f"{30 + n}.5,{['Dream', 'Biscoe'][n % 2]},{'abc'[n % 3]}\n" for n in range(30))
    for name in ("penguins.csv", "new.csv", "held-out.csv"):
        Path(name).write_text("bill_length_mm,island,species\n" + rows)
    np.savez("train.npz", x=random.random((20, 8, 2)), y=np.arange(20) % 2)
    for folder in map(Path, ("train", "validation")):
        folder.mkdir()
        np.savetxt(folder / "0.csv", np.c_[np.arange(200) % 2, random.random((200, 1800))], "%.1f", ",")
    write_space(blocks_of((ROOT / "docs/spaces.md").read_text())[0][1])
    if "old.db" in text:
        old = optuna.create_study(study_name="old", storage="sqlite:///old.db", direction="maximize")
        old.optimize(lambda _: 1.0, n_trials=1)
    if re.search(r"^nas-runner \w+ demo", text, re.MULTILINE) and "search mlp --study demo" not in text:
        nas_runner.search("mlp", study="demo", trials=2, epochs=2)


def blocks_of(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def remembered(code):
    """A function's source must be at hand, as it is in a script or a notebook."""
    path = Path(f"block_{abs(hash(code))}.py").absolute()
    path.write_text(code)
    return str(path)


def openings(output):
    """Each line's label or its first two words, with numbers masked. The rest depends on the budget and on chance."""
    lines = (re.sub(r"-?\d[\d.,e-]*", "#", line).split() for line in output.splitlines())
    return {tuple(words[: 1 if words[0].endswith(":") else 2]) for words in lines if words and words != ["…"]}


def run_line(words, monkeypatch):
    match words:
        case ["nas-runner", verb, *arguments] if NEED_OTHER_MACHINES & set(arguments):
            COMMANDS[verb].make_context(verb, arguments)
        case ["nas-runner", verb, *arguments]:
            budget = BUDGETS.get(verb, [])
            if verb == "search" and arguments[0] == "--data" and "--forecast" not in arguments:
                budget = [*budget, "--folds=2"]  # in place of five
            if verb == "search":
                budget = [*budget, *(flag for study in arguments for flag in LARGER_BUDGETS.get(study, []))]
            if "reader" in arguments:  # the page that follows one study through a week gets a tenth of its trials
                budget = [f"--trials={int(count) // 10}" for flag, count in pairwise(arguments) if flag == "--trials"]
            monkeypatch.setattr(sys, "argv", [*words, *budget])
            with pytest.raises(SystemExit) as leaving:
                main()
            assert leaving.value.code == 0, words
        case ["pip", "install", *_, package]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert package in (".", *(f".[{extra}]" for extra in extras))
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["python", "-m", module, *arguments]:
            usage = subprocess.check_output([sys.executable, "-m", module, "--help"], cwd=ROOT, text=True)
            assert {word for word in arguments if word.startswith("--")} <= set(re.findall(r"--[\w-]+", usage))
        case _:
            assert not words or words[0] in OTHERS_PROGRAMS


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_a_page_can_be_followed(page, monkeypatch, request, capfd):
    write_what_a_reader_has(text := page.read_text())
    if "postgresql://" in text:
        text = re.sub(r'postgresql://\S+|"\$DATABASE"', request.getfixturevalue("postgres"), text)
    if page.name == "README.md":  # whose example has the default budget
        text = text.replace('target="species")', 'target="species", trials=2, epochs=2)')
    for language, code in blocks_of(text):
        if language == "sh":
            for line in code.splitlines():
                run_line(shlex.split(line.removeprefix("exec "), comments=True), monkeypatch)
        elif name := re.match(r"# ([\w/]+\.\w+)\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(compile(code, remembered(code), "exec"), {"__name__": "__main__"})
        elif language == "text":
            assert openings(code) - openings("".join(capfd.readouterr())) == set()
        else:
            assert not re.search(r"^(nas-runner|import) ", code, re.MULTILINE), "name the block's language"


def test_every_command_flag_cause_and_ending_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    flags = {
        flag for command in COMMANDS.values() for option in command.params for flag in option.opts if flag[0] == "-"
    }
    names = (*(f"`{name}" for name in (*COMMANDS, *Cause, *STORED_ENDINGS)), *flags)
    assert [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(r"`([\w/]+(?:\.py|\.txt|/))`", (ROOT / "docs/architecture.md").read_text())
    assert names
    assert [name for name in names if not ((ROOT / name).exists() or (ROOT / "nas_runner" / name).exists())] == []


def test_the_page_of_functions_is_written_from_the_docstrings():
    page = (ROOT / "docs/functions.md").read_text("utf-8")
    assert page == write_reference.functions_page(), "run: python -m docs.write_reference"


def test_the_site_builds_with_no_warning(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert {page.parent.name for page in tmp_path.glob("*/index.html")} == {page.stem for page in PAGES[1:]} - {"index"}
