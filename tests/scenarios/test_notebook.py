"""The example notebook, and what a notebook's user does besides, in a real kernel."""

import queue

import nbformat
import pytest
from helpers import TESTS, processes_in, trials_of
from jupyter_client.manager import start_new_kernel

from nas_runner.views.models import print_scores
from nas_runner.views.notebook import _as_html

ENDLESS = """
def slow(trial, spec):
    import keras, time
    time.sleep(0 if trial.number == 0 or RESTARTED.exists() else 600)
    model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Dense(spec.outputs, spec.activation)])
    model.compile("sgd", spec.loss)
    return model
import pathlib
RESTARTED = pathlib.Path("restarted")
nas_runner.search(slow, data=train, target="target", trials=2, epochs=1, workers=1)
"""


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS.parent))
    manager, client = start_new_kernel(startup_timeout=120)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run(client, code, on_output=lambda _: None):
    """Give the cell's outputs, and the name of its error."""
    outputs = []

    def note(message):
        content = message["content"]
        outputs.append(str(content.get("data", {}).get("text/html") or content.get("text") or content.get("data", "")))
        on_output(outputs[-1])

    try:
        reply = client.execute_interactive(code, output_hook=note, timeout=300)["content"]
    except (TimeoutError, queue.Empty):
        pytest.fail("".join(outputs))
    return "".join(outputs), reply.get("ename") and f"{reply['ename']}: {reply['evalue']}"


@pytest.mark.slow
def test_the_example_runs_and_a_search_outlives_an_interrupt_and_a_restart(kernel, tmp_path):
    manager, client = kernel
    cells = nbformat.read(TESTS.parent / "examples/from_a_dataframe.ipynb", 4).cells
    results = [run(client, cell.source) for cell in cells if cell.cell_type == "code"]
    assert [error for _, error in results if error] == []
    _, searched, _, scored, _, exported = (output for output, _ in results)
    assert "<progress" in searched
    assert "<th>weight</th>" in searched
    assert "<td>accuracy</td>" in scored
    assert "<th>before quantizing</th>" in exported
    assert "True" in run(client, "import json; print(isinstance(study, dict) and bool(json.dumps(study)))")[0]

    interrupts = []

    def interrupt_once(output):
        if "1/2 trials" in output and not interrupts:
            interrupts.append(manager.interrupt_kernel())

    assert run(client, ENDLESS, interrupt_once)[1].startswith("KeyboardInterrupt")
    assert [trial.state.name for trial in trials_of("slow")][:1] == ["COMPLETE"]
    assert not [own for own in processes_in(tmp_path) if own.cpu_percent(0.1) > 50]

    manager.restart_kernel(now=True)
    client.wait_for_ready(120)
    (tmp_path / "restarted").touch()
    output, error = run(client, "import nas_runner; print(nas_runner.resume('slow')['trials']['complete'])")
    assert (error, output.strip()[-1]) == (None, "2")
    assert "Warning" not in output


def test_a_users_text_stays_text_in_a_table():
    entry = {"label": "<script>", "rows": 1, "precision": 1.0, "recall": 1.0}
    page = _as_html({"rows": 1, "scores": {}, "baseline": {}, "baseline_is": "<b>", "by_class": [entry]}, print_scores)
    assert "<td>&lt;script&gt;</td>" in page
    assert "<b>" not in page
