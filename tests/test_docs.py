"""The docs keep up with the product."""

import re
from pathlib import Path

import pytest
import typer
from helpers import TESTS, write_space

import nas_runner
from nas_runner.cli.commands import app
from nas_runner.diagnosis.finding import Cause

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def first_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_example_space_runs_through_the_example_script():
    script = first_example("reference.md").replace('"mlp"', repr(write_space(first_example("spaces.md"))))
    exec(script, {})
    assert Path("best.keras").stat().st_size > 0


def test_every_command_flag_and_cause_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    commands = typer.main.get_command(app).commands
    flags = {option.opts[-1] for command in commands.values() for option in command.params if option.opts[0][0] == "-"}
    names = [*(f"`{name}" for name in (*commands, *Cause)), *flags]
    assert [name for name in names if name not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_example_of_optimize_runs():
    exec(first_example("existing-scripts.md"), names := {})
    assert len(names["study"].trials) == 4


def test_the_example_of_an_exported_model_runs():
    rows = "".join(f"{30 + n}.5,{['Dream', 'Biscoe'][n % 2]},{'abc'[n % 3]}\n" for n in range(30))
    Path("penguins.csv").write_text("bill_length_mm,island,species\n" + rows)
    nas_runner.search("mlp", data="penguins.csv", target="species", trials=1, epochs=1)
    nas_runner.export("mlp", "best.keras")
    *opening, last = first_example("data-and-models.md").splitlines()
    exec("\n".join(opening), names := {})
    assert eval(last, names).shape == (1, 3)
