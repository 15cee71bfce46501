"""NVML itself, on a machine that has a GPU."""

import os
import shutil
import subprocess

import pytest
from helpers import trials_of

from nas_runner.diagnosis.telemetry.gpu import Gpus

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA driver")


@pytest.fixture
def first_gpu(monkeypatch):
    """Its UUID, memory in MiB and temperature, as nvidia-smi has them."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    query = ["nvidia-smi", "--id=0", "--query-gpu=uuid,memory.used,temperature.gpu", "--format=csv,noheader,nounits"]
    uuid, *numbers = subprocess.check_output(query, text=True).strip().split(", ")
    return uuid, *map(float, numbers)


def test_a_reading_agrees_with_nvidia_smi(first_gpu):
    uuid, mebibytes, celsius = first_gpu
    with Gpus() as gpus:
        assert gpus.visible()[0] == uuid
        (reading,) = gpus.read(os.getpid(), [], uuid)
    assert reading["celsius"] == pytest.approx(celsius, abs=5)
    assert reading["memory_mb"] == pytest.approx(mebibytes * 2**20 / 1e6, abs=50)
    assert reading.keys() >= {"utilisation", "clock_mhz", "watts", "slowed_by", "other_processes"}


def test_a_trial_is_placed_on_it(scripted, first_gpu):
    scripted("trial.set_user_attr('sees', os.environ['CUDA_VISIBLE_DEVICES'])\nyield 1.0", trials=1, gpus=0)
    assert trials_of()[0].user_attrs["sees"] == first_gpu[0]
