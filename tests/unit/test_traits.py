"""What a space declares of itself, and what is guessed from its code where it does not."""

from pathlib import Path

import pytest
from helpers import write_space

from nas_runner import UsageError
from nas_runner.tuning.spaces.bundled import bundled_spaces
from nas_runner.tuning.spaces.file import SpaceFile
from nas_runner.tuning.spaces.traits import Traits


def space_with(code, neighbour=""):
    Path("blocks.py").write_text(neighbour)
    return SpaceFile.read(write_space("import blocks", code, "def build(trial): pass"))


@pytest.mark.parametrize(
    ("code", "neighbour", "scale", "onednn"),
    [
        ("# try Layer Normalization, or Conv2D", '"""An Embedding."""', None, None),
        ("def f():\n    'Rescaling, Conv2D'", "# keras.applications", None, None),
        ("x = layers.Embedding", "from keras.layers import Conv2D", None, True),
        ("TRAITS = {'scale': 'target', 'onednn': False}\nx = Embedding, Conv2D", "", "target", False),
        ("TRAITS: dict = {'onednn': True}", "", None, True),
        ("TRAITS = {'height': 1}", "", None, None),
        ("TRAITS = ['height', 'weight']", "", None, None),
    ],
)
def test_traits_are_declared_or_guessed_from_code_but_not_from_comments(code, neighbour, scale, onednn):
    assert space_with(code, neighbour).traits == Traits(scale, onednn)


@pytest.mark.parametrize("traits", ["'scale': 'some'", "'scale': SCALE", "'onednn': True, 'scael': 'all'"])
def test_a_wrong_trait_is_refused(traits):
    with pytest.raises(UsageError, match=r"TRAITS in space\.py cannot be read"):
        _ = space_with(f"TRAITS = {{{traits}}}").traits


def test_each_bundled_space_declares_its_traits():
    assert [name for name, path in bundled_spaces().items() if "\nTRAITS = {" not in path.read_text()] == []


@pytest.mark.parametrize(
    ("wanted", "given", "flags", "added"),
    [
        (True, None, "avx2 avx512f", {"TF_ENABLE_ONEDNN_OPTS": "1"}),
        (True, None, "avx2", {}),
        (True, "0", "avx2 avx512f", {}),
        (False, None, "avx2", {"TF_ENABLE_ONEDNN_OPTS": "0"}),
        (None, None, "avx2 avx512f", {}),
    ],
)
def test_onednn_is_turned_on_or_off_by_its_trait_unless_the_user_has_chosen(monkeypatch, wanted, given, flags, added):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    Path("proc").mkdir()
    Path("proc/cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr("nas_runner.diagnosis.telemetry.kernel.ROOT", Path.cwd())
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", given or "")
    if given is None:
        monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    program = space_with(f"TRAITS = {{'onednn': {wanted}}}").program("tensorflow", Path(), Path())
    assert program.environment == {"KERAS_BACKEND": "tensorflow"} | added
