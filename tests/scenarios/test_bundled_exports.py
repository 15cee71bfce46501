"""Each choice of each bundled space gives the same outputs in each format, and under XLA."""

import runpy
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import optuna
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import nas_runner
from benchmarks.exports import FAMILIES, write_data
from nas_runner.answer.export.card import Card, card_text
from nas_runner.answer.in_process import call_here
from nas_runner.data.encoders import vocabulary_of
from nas_runner.data.prepare import prepare
from nas_runner.data.pretrained import ENGLISH, pretrained_file
from nas_runner.data.sources import from_options
from nas_runner.data.transforms.resizing import resized
from nas_runner.jobs.given import as_files
from nas_runner.jobs.protocol import Predictor, WeightedModel
from nas_runner.options.table import DataOptions
from nas_runner.tuning.spaces.bundled import bundled_spaces
from nas_runner.tuning.spaces.file import SpaceFile
from nas_runner.worker.assembly import assemble
from nas_runner.worker.backends.tensorflow import deployed

KINDS = {space: kind for kind, spaces in FAMILIES.items() for space in spaces}


class EachChoice(optuna.samplers.RandomSampler):
    """Takes the choices by turns. Sizes are small, but a count of blocks or layers is high enough for every branch."""

    def __init__(self):
        super().__init__(seed=0)
        self.uses = Counter()

    def sample_independent(self, study, trial, name, distribution):
        if not hasattr(distribution, "choices"):
            if name == "depth" and trial.params.get("backbone") == "mobilenet":
                return 0.5
            if name == "depth" and isinstance(distribution.low, float):
                return 0.125  # of a pretrained backbone, whose blocks are alike and slow to convert
            is_count = isinstance(distribution, optuna.distributions.IntDistribution) and distribution.low <= 1
            return distribution.low + distribution.step if is_count else distribution.low
        group = "edge" if "edge" in name else name  # a cell's edges all have the same choices
        self.uses.update({(group, choice): 0 for choice in distribution.choices})
        choice = min(distribution.choices, key=lambda choice: self.uses[group, choice])
        self.uses[group, choice] += 1
        return choice


def manifest_for(space):
    arguments, traits = write_data(KINDS[space])[0], SpaceFile.read(space).traits
    for name in (*traits.pretrained, *[ENGLISH] * traits.sentence_encoder):
        try:
            pretrained_file(None, name)
        except nas_runner.UsageError as error:
            pytest.skip(str(error))
    if KINDS[space] == "images":
        for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype="u1")):
            Image.fromarray(pixels).save(f"{number}.png")
        pd.DataFrame({"file": [f"{n}.png" for n in range(12)], "y": [*"abc"] * 4}).to_csv("t.csv", index=False)
        arguments = {"data": "t.csv", "type": ("file=image",)}
    if space == "nbeats":  # with a season, and so many series that their names are embedded
        days = pd.date_range("2024-01-01", periods=15).repeat(20)
        pd.read_csv("new.csv").assign(day=days, shop=[f"s{n % 20}" for n in range(300)]).to_csv("t.csv", index=False)
        arguments = {"data": "t.csv", "target": "load", "forecast": 2, "window": 14, "group": "shop"}
    with as_files(arguments) as given:
        options = DataOptions(**given)
        kept = {"scale": traits.scale or "all", "embeds": traits.embeds, "tokens": traits.tokens}
        kept["vocabulary"] = vocabulary_of(ENGLISH, None) if traits.sentence_encoder else None
        return prepare(from_options(options, []), Path("data"), options, [], **kept)


@pytest.mark.slow
@pytest.mark.parametrize("space", bundled_spaces())
def test_each_choice_runs_in_each_format_and_under_xla(space):
    manifest, sampler = manifest_for(space), EachChoice()
    build, study = runpy.run_path(str(bundled_spaces()[space]))["build"], optuna.create_study(sampler=sampler)
    spec, x = manifest.spec(Path("data"), manifest.rows["train"], 1), manifest.sample(Path("data"), 2)[0].astype("f4")
    predictor = Predictor([WeightedModel(Path())], data=manifest)
    while not study.trials or 0 in sampler.uses.values():
        model = build(trial := study.ask(), spec)
        for weight in model.trainable_weights:  # some begin as zeros, which would hide the layers before them
            weight.assign_add(keras.random.normal(weight.shape, stddev=0.01, seed=0))
        network = assemble(predictor, [model], takes_raw=False)
        expected = np.asarray(network(x))
        found = {"XLA": tf.function(network, jit_compile=True)(x)}
        network.save("m.keras")
        found[".keras"] = keras.saving.load_model("m.keras")(x)
        for path in map(Path, ["m.onnx", "m.tflite", "m.savedmodel"]):
            deployed.write(network, path, card_text({}, card := Card(None, "tensorflow", True)), None, quantize=False)
            found[path.suffix] = call_here(path, "m", card, trust_code=False)[1](x)[0]
        for name, outputs in found.items():
            assert np.asarray(outputs) == pytest.approx(expected, abs=1e-3), (name, trial.params)


@pytest.mark.parametrize("length", [24, 25])
def test_rockets_spectrum_is_the_fourier_transforms(length):
    x, spectrum = np.random.default_rng(0).normal(size=(2, length, 3)), runpy.run_path(str(bundled_spaces()["rocket"]))
    inputs = keras.Input((length, 3))
    found = keras.Model(inputs, spectrum["spectrum"](inputs))(x)
    assert found.numpy() == pytest.approx(np.abs(np.fft.rfft(x, axis=1)), abs=1e-4)


@pytest.mark.parametrize("shape", [(37, 50), (5, 3), (8, 12)])
def test_an_export_resizes_images_as_pillow_does_and_under_xla(shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1")
    raw = keras.Input((None, None, 3))
    found = tf.function(keras.Model(raw, resized(raw, 8, 12)), jit_compile=True)(pixels[None].astype("f4"))
    assert found.numpy()[0] == pytest.approx(np.asarray(Image.fromarray(pixels).resize((12, 8))), abs=1.5)
