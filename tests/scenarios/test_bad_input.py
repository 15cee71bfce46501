"""Bad input gets one clear message, and leaves no study behind."""

from pathlib import Path

import numpy as np
import pytest
from helpers import DENSE, cli, write_space

import nas_runner

BUILD = "def build(trial, spec):\n    return dense(spec)\n"


def assert_refused(words, space="space.py", **options):
    with pytest.raises(nas_runner.UsageError, match=words):
        nas_runner.search(space, **options)
    assert nas_runner.list_studies() == []
    assert not list(Path().glob("studies/*/data"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"space": "conv1"}, "Did you mean 'conv1d'"),
        ({"space": "gone.py"}, "gone.py cannot be read"),
        ({"data": "gone.npz"}, "gone.npz does not exist"),
        ({"trials": 0}, "`trials` must be"),
        ({"sampler": "tpa"}, "Did you mean 'tpe'"),
        ({"metric": "val_acuracy"}, "Did you mean 'val_accuracy'"),
        ({"metric": "val_score"}, "add direction='minimize' or"),
        ({"memory_limit": "4"}, "such as 4GB"),
        ({"timeout": float("nan")}, "`timeout` must be"),
        ({"validation_split": 20}, "between 0 and 1"),
        ({"study": ""}, "`study` must be"),
        ({"data": 3}, "`data` must be a path, a DataFrame"),
        ({"space": 3}, "must be a name, a path or a function"),
        ({"horizon": 2}, "`horizon` goes with `window`"),
        ({"storage": "sqlite://"}, "must name a file"),
        ({"storage": "nonsense"}, "not a database URL"),
    ],
)
def test_a_bad_option(options, words):
    assert_refused(words, **{"space": "mlp"} | options)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def make(trial): pass", "no function build"),
        ("import os\ndef build(trial)\n    pass", r"(?s)line 2.*def build\(trial\)"),
        ("def build(trial): pass", "no load_data.*data=FILE"),
        ("import absent_module\ndef build(trial): pass\ndef load_data(): pass", "(?s)line 1.*absent_module"),
        ("def build(trial): pass\ndef load_data():\n    return open('gone.csv')", "(?s)line 3.*gone.csv"),
        ("def build(trial): pass\ndef load_data():\n    return [[1], [2], [3]], [0, 1]", "x has 3, y has 2"),
    ],
)
def test_a_bad_space(text, words):
    write_space(text)
    assert_refused(words)


def test_a_metric_that_the_model_does_not_log(tiny_npz):
    write_space(DENSE, BUILD)
    assert_refused("'val_recall' is not logged.*val_accuracy", data=tiny_npz, metric="val_recall")


def test_an_unknown_fit_option(tiny_npz):
    write_space(DENSE, BUILD, "def fit_options(trial):\n    return {'batchsize': 3}")
    assert_refused("Did you mean 'batch_size'", data=tiny_npz)


@pytest.mark.cold
def test_the_command_exits_2_with_one_line():
    np.savez("bad.npz", x=np.zeros((5, 2)), y=np.zeros(4))
    result = cli("search", "mlp", "--data", "bad.npz", status=2)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert "x has 5, y has 4" in result.stderr


def test_looking_for_a_study_creates_nothing():
    with pytest.raises(nas_runner.UsageError, match="no studies at"):
        nas_runner.show("absent")
    assert not list(Path().iterdir())


def test_a_file_that_is_no_database_is_left_alone():
    Path("notes.db").write_text("my notes, which are not a database")
    with pytest.raises(nas_runner.UsageError, match="not a database"):
        nas_runner.search("mlp", storage="sqlite:///notes.db")
    assert Path("notes.db").read_text() == "my notes, which are not a database"
