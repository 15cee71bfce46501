"""Placement on GPUs, against a fake NVML."""

import math
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
from helpers import DENSE, trials_of, write_space

import nas_runner
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.jobs import slots

BODY = "trial.set_user_attr('sees', os.environ.get('CUDA_VISIBLE_DEVICES'))\ntime.sleep(0.2)\nyield 1.0"


@pytest.fixture(autouse=True)
def three_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    functions = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda index: f"GPU-{'abc'[index] * 4}",
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)


@pytest.mark.parametrize(
    ("visible", "options", "seen"),
    [
        (None, {}, ["GPU-aaaa", "GPU-bbbb", "GPU-cccc"]),
        ("2,GPU-a", {"gpus": "0"}, ["GPU-cccc"]),
        ("1,7,2", {"trials_per_gpu": 2}, ["GPU-bbbb"] * 2),
        (None, {"gpus": "GPU-c,1", "trials_per_gpu": 2}, ["GPU-cccc", "GPU-bbbb"] * 2),
        (None, {"gpus": "none", "workers": 2}, ["", ""]),
    ],
)
def test_each_trial_sees_only_its_own_gpu(scripted, monkeypatch, visible, options, seen):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    study = scripted(BODY, trials=len(seen), **{"workers": None} | options)
    assert [trial.user_attrs["sees"] for trial in trials_of()] == seen
    assert study["runs"][0]["settings"]["workers"] == len(seen)
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == visible


def test_a_gpu_that_is_not_there_is_refused(scripted):
    with pytest.raises(nas_runner.UsageError, match=r"gpus=3 names a GPU that is not there.*2 \(GPU-cccc\)"):
        scripted(BODY, gpus=3)


def test_a_gpu_that_tensorflow_cannot_use_is_reported_with_its_cure(tiny_npz, capsys):
    write_space(DENSE, "def build(trial, spec):\n    return dense(spec)")
    with pytest.raises(nas_runner.UsageError, match=r"TensorFlow cannot use it.*nas-runner\[gpu\]"):
        nas_runner.search("space.py", data=tiny_npz, gpus="all")
    assert nas_runner.search("space.py", data=tiny_npz, trials=1, epochs=1)["best"]
    assert "trials run on the CPU" in capsys.readouterr().err


@pytest.mark.parametrize(("gpus", "clocks"), [("1,2", [1001, 1002]), ("none", [None, None])])
def test_a_trial_is_read_on_its_own_gpu_where_nvml_gives_no_ids_that_we_know(scripted, monkeypatch, gpus, clocks):
    strangers = [SimpleNamespace(pid=-1), SimpleNamespace(pid=-2)]  # as in a container: ours, and another
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda index, _: 1000 + index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda index: strangers[:index])
    read = "from nas_runner.jobs.protocol import Reading\n"
    read += "trial._supervisor.ask(Reading(None, 0.002, {'canary_seconds': 1e-4}))\n"
    scripted(read + BODY, trials=2, workers=2, gpus=gpus)
    readings = nas_runner.timings("s", by="reading").replace(math.nan, None)
    assert readings.gpu_clock_mhz.tolist() == clocks
    assert readings.gpu_other_processes.tolist() == [clock and clock - 1001 for clock in clocks]


CHOOSES_ITS_GPU = """
import ctypes, os
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
import optuna, tensorflow as tf
tf.config.list_physical_devices("GPU")
getenv = ctypes.CDLL(None).getenv  # as CUDA reads it
getenv.restype = ctypes.c_char_p
with open("seen", "a") as file:
    print(repr(getenv(b"CUDA_VISIBLE_DEVICES").decode()), file=file)

def objective(trial):
    trial.set_user_attr("sees", os.environ["CUDA_VISIBLE_DEVICES"])
    return 1.0
"""


def test_a_script_cannot_escape_the_choice_of_gpus(monkeypatch, capsys):
    monkeypatch.setattr(slots, "_unusable", lambda *_: None)
    nas_runner.search(write_space(CHOOSES_ITS_GPU) + ":objective", study="s", gpus="1", trials=1, direction="minimize")
    assert set(Path("seen").read_text().split()) <= {"''", "'GPU-bbbb'"}
    assert trials_of()[0].user_attrs["sees"] == "GPU-bbbb"
    assert "sets CUDA_VISIBLE_DEVICES, which has no effect" in " ".join(capsys.readouterr().err.split())


def test_load_data_keeps_to_the_chosen_gpus(monkeypatch):
    monkeypatch.setattr(slots, "_unusable", lambda *_: None)
    loader = "import os\ndef load_data():\n    raise ValueError(os.environ['CUDA_VISIBLE_DEVICES'])"
    with pytest.raises(nas_runner.UsageError, match="ValueError: GPU-cccc"):
        nas_runner.search(write_space(loader, "def build(trial): pass"), gpus="2,1")


def test_a_mig_slice_gets_no_other_cards_readings(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1234")
    with Gpus() as gpus:
        assert gpus.read(1, [1], gpus.visible()[0]) == gpus.read(1, [1]) == []


ON_THE_CARD = """
    mark = pathlib.Path(f"on-card-{trial.number}")
    mark.touch()
    trial._supervisor.enter("training")
    time.sleep(2.5)
    together = len(list(pathlib.Path().glob("on-card-*")))
    trial.set_user_attr("together", together)
    mark.unlink()
    if trial.number == LARGE and together > 1:
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 GB")
    yield 1.0
"""


def fake_card(monkeypatch, percent_a_trial, gb_a_trial):
    def trials():
        return len(list(Path().glob("on-card-*")))

    def utilisation(_):
        return SimpleNamespace(gpu=min(100, percent_a_trial * trials()))

    def memory(*_, **__):
        return SimpleNamespace(free=1e9 * (20 - gb_a_trial * trials()), used=1e9 * gb_a_trial * trials())

    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", utilisation)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
    monkeypatch.setattr("nas_runner.diagnosis.telemetry.capacity.usable_cores", lambda: 4)
    monkeypatch.setattr("nas_runner.tuning.gpu_sharing._HOST_BYTES_A_TRIAL", 1)


@pytest.mark.parametrize(
    ("percent_a_trial", "gb_a_trial", "at_once"), [(5, 1, 4), (45, 1, 2), (95, 1, 1), (5, 6, 2)], ids=str
)
def test_a_card_takes_as_many_trials_as_its_time_its_memory_and_the_cores_allow(
    scripted, monkeypatch, percent_a_trial, gb_a_trial, at_once
):
    fake_card(monkeypatch, percent_a_trial, gb_a_trial)
    scripted(ON_THE_CARD.replace("LARGE", "None"), trials=at_once + 2, workers=None, gpus=0)
    assert max(trial.user_attrs["together"] for trial in trials_of()) == at_once


def test_a_trial_that_runs_out_of_memory_beside_others_goes_on_alone(scripted, monkeypatch, capsys):
    fake_card(monkeypatch, 5, 1)
    study = scripted(ON_THE_CARD.replace("LARGE", "0"), trials=3, workers=None, gpus=0)
    assert (study["trials"]["complete"], trials_of()[0].user_attrs["together"]) == (3, 1)
    assert "Trial 0 ran out of memory on a GPU that it shared" in capsys.readouterr().err
