"""The table of options feeds the command line, the checks, the docstrings and the reference page."""

import inspect
import re

import pytest
from helpers import TESTS, cli

import nas_runner
from docs import write_reference
from nas_runner.options.calls import in_python_terms
from nas_runner.options.table import OPTIONS

PUBLIC = [getattr(nas_runner, name) for name in nas_runner.__all__ if not name.endswith("Error")]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_each_argument_is_documented(public):
    documented = re.findall(r"^    (\w+): \S", inspect.getdoc(public).partition("Args:")[2], re.MULTILINE)
    assert documented == list(inspect.signature(public).parameters)


def test_each_option_is_some_functions_argument():
    taken = {f"{f.__name__}.{name}" for f in PUBLIC for name in inspect.signature(f).parameters}
    taken |= {key.partition(".")[2] for key in taken}
    of_the_command_line_alone = {"json", "config", "show.config", "timings.format", "trials.format", "predict.output"}
    assert OPTIONS.keys() - taken == of_the_command_line_alone


def test_the_reference_page_is_up_to_date():
    page = (TESTS.parent / "docs/reference.md").read_text()
    assert page == write_reference.updated(page), "run: python -m docs.write_reference"


@pytest.mark.parametrize("command", [[], ["search"], ["retrain"], ["diagnose"]])
def test_a_switch_takes_no_value_in_the_help(command):
    shown = cli(*command, "--help").stdout
    assert "--help" in shown
    assert "bool" not in shown.lower()


def test_an_error_names_the_flag_on_the_command_line_and_the_argument_in_python():
    assert "--trials-per-gpu must be" in cli("search", "mlp", "--trials-per-gpu", 0, status=2).stderr
    with pytest.raises(nas_runner.UsageError, match=r"^`trials_per_gpu` must be"):
        nas_runner.search("mlp", trials_per_gpu=0)


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Pass --split time, or --folds 5.", "Pass split='time', or folds=5."),
        ("--target 'lable' is unknown. Add --group COLUMN.", "target='lable' is unknown. Add group=COLUMN."),
        ("past the --memory-limit of 4 MB (--keep)", "past the `memory_limit` of 4 MB (`keep`)"),
        ("--data /a/b.csv or --data 1.csv is gone", "`data` /a/b.csv or `data` 1.csv is gone"),
        ("See `nas-runner retrain --trial`.", None),
        ("The column '--target' and git's --amend", None),
    ],
)
def test_flags_are_reworded_but_commands_and_names_are_not(message, reworded):
    assert in_python_terms(message) == (reworded or message)
