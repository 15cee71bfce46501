"""`diagnose --log`: reading the times, and judging them."""

from pathlib import Path

import numpy as np
import pytest
from helpers import SHARED, cli, cli_json, needs_shared_data
from hypothesis import given
from hypothesis import strategies as st

import nas_runner
from nas_runner.diagnosis.detectors.onsets import at_least, find_spells
from nas_runner.diagnosis.logs.log_files import read_log

SECONDS = [12, 10, 10, 11, 10, 60, 61, 60]


def saved(text, encoding="utf-8"):
    Path("log.txt").write_bytes(text.encode(encoding))
    return Path("log.txt")


def judged(seconds):
    result = nas_runner.diagnose(log=saved("\n".join(map(str, seconds))))
    return result["verdict"], [(f["cause"], f["first_index"], f["shape"]) for f in result["findings"]]


def keras_3_bar(done, seconds, more=""):
    bar = f"\x1b[1m{done}/50\x1b[0m \x1b[32m━━━━━━\x1b[0m\x1b[37m\x1b[0m \x1b[1m{seconds}s\x1b[0m"
    return f"\b\b\b\b\r{bar} {20 * seconds}ms/step - loss: 0.3{more}"


FORMS = {
    "keras 3": lambda i, s: (
        f"Epoch {i + 1}/8\n{keras_3_bar(1, 99)}{keras_3_bar(50, 0)}"
        + keras_3_bar(50, s, " - val_loss: 0.2\n1/1 ━━━ 0s 30ms/step")
    ),
    "keras 3, no validation": lambda i, s: f"Epoch {i + 1}/8\n{keras_3_bar(50, 0)}{keras_3_bar(50, s)}",
    "keras 3, verbose 2": lambda i, s: f"Epoch {i + 1}/8\n50/50 - {s}s - {20 * s}ms/step - loss: 0.3",
    "keras 2": lambda i, s: (
        f"Epoch {i + 1}/8\n 1/50 [>....] - ETA: 9s - loss: 1\r50/50 [=====] - {s}s {20 * s}ms/step - loss: 0.3"
    ),
    "keras 2, verbose 2": lambda i, s: f"Epoch {i + 1}/8\n50/50 - {s}s - loss: 0.3 - {s}s/epoch - {20 * s}ms/step",
    "old keras 2": lambda i, s: f"Epoch {i + 1}/8\n - {s}s - loss: 0.3 - acc: 0.9",
    "no epoch lines": lambda i, s: f"60000/60000 [=====] - {s}s - loss: 0.3",
    "labelled": lambda i, s: f"Epoch 3  Batch {858 + i}  Loss 172.07  Time {s}.000",
    "labelled with commas": lambda i, s: f"step: {i}, loss: 0.5, step_time: {s * 1000} ms",
    "a sentence": lambda i, s: f"2024-01-02 10:11:12 INFO Time taken for 1 epoch {s} sec",
    "a numbered sentence": lambda i, s: f"Time for epoch {i} is {s}.0 sec",
    "a unit alone": lambda i, s: f"global step {i}: loss = 0.4 ({s} sec/step)",
    "json lines": lambda i, s: f'{{"epoch": {i}, "loss": 0.3, "seconds": {s}}}',
    "running total": lambda i, s: f"epoch {i} elapsed {sum(SECONDS[: i + 1])}",
    "numbers": lambda i, s: str(s),
    "decimal commas": lambda i, s: f"{s},0",
    "clock": lambda i, s: f"0:{s // 60:02}:{s % 60:02}",
    "csv": lambda i, s: "epoch,loss,Time (ms)\n" * (i == 0) + f"{i},0.3,{1000 * s}",
    "csv with no header": lambda i, s: f"{i},{s}",
    "semicolons": lambda i, s: "My run\n\nepoch;seconds\n" * (i == 0) + f'{i};"{s},0"',
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_each_form_of_log_gives_the_same_times(form, ending, encoding):
    text = "".join(FORMS[form](index, seconds) + "\n" for index, seconds in enumerate(SECONDS))
    assert read_log(saved(text.replace("\n", ending), encoding), None).seconds == pytest.approx(SECONDS)


@pytest.mark.parametrize("verbose", [1, 2])
def test_what_keras_really_prints_is_read(verbose, capsys):
    import time

    import keras

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    slow = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: time.sleep(0.02))
    model.fit(np.ones((400, 2)), np.ones(400), epochs=4, validation_split=0.2, verbose=verbose, callbacks=[slow])
    model.evaluate(np.ones((320, 2)), np.ones(320), verbose=verbose)
    seconds = read_log(saved(capsys.readouterr().out), None).seconds
    assert len(seconds) == 4
    assert min(seconds) >= 0.2


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([10, 10, 60, 60], ("degraded", [("unexplained", 2, "step")])),
        (SECONDS, ("degraded", [("unexplained", 5, "step")])),
        ([10] * 12 + [25, 60, 60, 60], ("degraded", [("unexplained", 12, "step")])),
        ([10, 10, 10, 12, 14, 16, 18, 20, 23, 26], ("degraded", [("unexplained", 4, "ramp")])),
        ([5, 5, 5, 5, 14, 15, 13, 5, 5, 5, 5], ("degraded", [("unexplained", 4, "stall")])),
        ([600, 10, 10, 10], ("degraded", [("slow-start", 0, "constant")])),
        ([14, 3, 3, 3], ("healthy", [])),
        ([9, 1, 1, 1], ("healthy", [])),
        ([1, 1, 1, 1, 1, 2, 2, 2, 2, 2], ("healthy", [])),  # rounding alone could do this
        ([10, 10, 10, 40, 10, 10, 10], ("healthy", [])),
        ([30, 30, 30, 10, 10, 10], ("healthy", [])),
        ([10, 10, 10, 60], ("insufficient-evidence", [])),
        ([10, 60], ("insufficient-evidence", [])),
        ([0, 0, 0, 0, 0], ("insufficient-evidence", [])),
    ],
)
def test_short_series(seconds, expected):
    assert judged(seconds) == expected


def test_each_models_first_epoch_is_excused_and_the_slow_model_is_named():
    def log_of(models):
        epochs = (f"Epoch {i + 1}/4\n9/9 - {s}s - loss: 1\n" for seconds in models for i, s in enumerate(seconds))
        return nas_runner.diagnose(log=saved("".join(epochs)))

    assert log_of([[19, 10, 10, 10]] * 14)["verdict"] == "healthy"
    (finding,) = log_of([[19, 10, 10, 10]] * 12 + [[19, 10, 58, 60], [70, 60, 60, 60]])["findings"]
    assert (finding["first_trial"], finding["first_index"], finding["slowdown"]) == (12, 50, 6)


def test_noise_alone_seldom_raises_an_alarm():
    random = np.random.default_rng(0)
    series = (10 * random.lognormal(0, 0.1, length) for length in [4, 6, 10, 20, 200] * 40)
    assert sum(judged(seconds.round(2))[0] == "degraded" for seconds in series) <= 6


@given(st.integers(5, 3000), st.integers(5, 500), st.floats(1.6, 20), st.floats(1e-4, 1e3))
def test_a_step_is_found_at_its_place_at_any_scale(before, after, ratio, scale):
    after = max(after, before // 100)
    noise = np.random.default_rng(before).lognormal(0, 0.03, before + after)
    (spell,) = find_spells(scale * noise * np.repeat([1, ratio], [before, after]), at_least(1.4))
    assert (spell.start, spell.lasting) == (before, True)
    assert spell.ratio == pytest.approx(ratio, rel=0.15)


def test_a_missing_time_keeps_its_place():
    assert judged([10, 10, "NaN", 10, 10, 30, "NaN", 30, 30])[1] == [("unexplained", 5, "step")]


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("", None, "No times"),
        ("hello\nworld", None, "No times"),
        ("a,b\n3,4\n1,2\n7,1", None, "`column`: a, b"),
        ("epoch,seconds\n1,2\n2,2", "second", "Did you mean 'seconds'"),
        ("epoch,seconds\n1,2\n2,slow\n3,2\n4,2", None, "line 3: 'slow'"),
    ],
)
def test_an_unclear_log_is_refused(text, column, words):
    with pytest.raises(nas_runner.UsageError, match=words):
        nas_runner.diagnose(log=saved(text), column=column)


def test_the_command_exits_0_whatever_its_verdict():
    log = saved("a,b\n" + "".join(f"7,{seconds}\n" for seconds in SECONDS))
    finding = cli_json("diagnose", "--log", log, "--column", "b")["findings"][0]
    assert finding.keys() >= {"cause", "first_trial", "first_index", "slowdown", "evidence", "advice"}
    assert "60 s instead of 10 s" in " ".join(cli("diagnose", "--log", log, "--column", "b").stdout.split())


@needs_shared_data
@pytest.mark.parametrize(("name", "onsets"), [("rnn_steps", [18]), ("models_not_cleared", [5]), ("models_cleared", [])])
def test_the_posted_series(name, onsets):
    findings = nas_runner.diagnose(log=SHARED / f"timings/posts/{name}.csv")["findings"]
    assert [finding["first_index"] for finding in findings] == onsets


def test_a_title_a_row_of_units_and_a_fence_are_passed_over():
    text = "```csv\nMy run,\nepoch,seconds\n-,s\n0,1.5\n1,2.5\n```\n"
    assert read_log(saved(text), None).seconds == [1.5, 2.5]
    with pytest.raises(nas_runner.UsageError, match="no column of times"):
        read_log(saved("epoch\n0\n1\n2\n3"), None)


def as_clock(seconds):
    return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


WORDINGS = {
    "a bar past its total": lambda i, s: (
        f"Epoch {i + 1}/8\n 32/500 [>...] - ETA: 9s - loss: 1\r512/500 [====] - {s}s - loss: 0.3"
    ),
    "foretold times beside it": lambda i, s: f"step 1 ETA: 5s\nstep 2, 4s remaining\nepoch {i} took {s}s, eta 00:0{i}",
    "a number after the unit": lambda i, s: f"Epoch {i} done in {s} seconds 1000 steps",
    "minutes and seconds": lambda i, s: f"epoch {i} took {s // 60} minutes and {s % 60} seconds",
    "thousands": lambda i, s: f"epoch {i} took {s * 1000:,}.0 ms",
    "tqdm": lambda i, s: (
        f"Epoch {i}:  2%|  | 1/50 [00:01<00:49, 1.2s/it]\rEpoch {i}: 100%|##| 50/50 [{as_clock(s)[3:]}<00:00, 4.1it/s]"
    ),
    "a running total called time": lambda i, s: f"epoch {i} time: {sum(SECONDS[: i + 1])}",
}


@pytest.mark.parametrize("wording", WORDINGS)
def test_peoples_own_wordings(wording):
    lines = [WORDINGS[wording](index, seconds) for index, seconds in enumerate(SECONDS)]
    assert read_log(saved("\n".join(lines)), None).seconds == pytest.approx(SECONDS)


def test_times_of_day_are_not_lengths():
    lines = [f"epoch {index} time: {as_clock(86_350 + sum(SECONDS[:index]))}" for index in range(9)]
    assert read_log(saved("\n".join(lines)), None).seconds[1:] == SECONDS


def test_lines_that_cannot_be_read_are_counted():
    lines = [
        f"epoch {index} took {'about a minute' if seconds > 20 else seconds}" for index, seconds in enumerate(SECONDS)
    ]
    assert "No time could be read in 3 such lines, from line 6 on." in read_log(saved("\n".join(lines)), None).notes


@pytest.mark.parametrize(
    ("column", "words"),
    [(None, "has no column of times.*CSVLogger writes none"), ("epoch", "not times"), ("loss", "not times")],
)
def test_a_file_of_metrics_has_no_times(column, words):
    rows = "".join(f"{index},0.{index},{1 / (index + 1)},0.001\n" for index in range(9))
    with pytest.raises(nas_runner.UsageError, match=words):
        read_log(saved("epoch,accuracy,loss,learning_rate\n" + rows), column)
