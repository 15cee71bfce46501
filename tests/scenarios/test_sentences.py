"""Text is read by a pretrained sentence encoder, as its publisher's own libraries would."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import TESTS
from hypothesis import given, settings
from hypothesis import strategies as st

import nas_runner
from nas_runner.data.encoders import encoder_for, vocabulary_of
from nas_runner.data.pretrained import ENGLISH, MULTILINGUAL, pretrained_file, read_weights
from nas_runner.jobs.inputs import checked_inputs
from search_spaces import sentences

WORDS = [
    "Good",
    "don't",
    "?!",
    "Élan",
    "x-ray",
    "ЮЖНЫЙ",
    "包裹今天到了",
    "a🙂b",
    "[UNK]",
    "unbelievablest" * 3,
    "3.14",
    "\uff46\uff55ll",
]
THINGS = ["the room", "the staff", "our breakfast", "the pool", "this hotel"]


def fetch(encoder):
    try:
        pretrained_file(None, encoder)
        return vocabulary_of(encoder, None)
    except nas_runner.UsageError as error:
        pytest.skip(str(error))


def reviews(good, bad):
    pairs = [
        (f"{thing} was {word} on {day}", word in good)
        for thing in THINGS
        for word in good + bad
        for day in ("Monday", "Friday")
    ]
    return pd.DataFrame(pairs, columns=["review", "liked"])


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "depth"), [(ENGLISH, 6), (MULTILINGUAL, 12)])
def test_raw_strings_give_the_publishers_embeddings(encoder, depth):
    """`benchmarks/tools/reference_backbones.py` recorded those."""
    with np.load(TESTS / "recordings/backbones.npz") as recorded:
        expected, texts = recorded[Path(encoder).name], recorded[f"{Path(encoder).name} texts"].tolist()
    vocabulary, strings = fetch(encoder).cut_down(texts), keras.Input((1,), dtype="string")
    states, present = sentences.encoded(
        vocabulary.layers(strings, 24), read_weights(None, encoder), vocabulary.rows, depth
    )
    model = keras.Model(strings, keras.ops.sum(states[-1] * present, axis=1) / keras.ops.sum(present, axis=1))
    # The publisher's multilingual tokenizer gives an empty text no piece, and ours gives it a space.
    count = len(texts) - (encoder == MULTILINGUAL)
    np.testing.assert_allclose(model(tf.constant(texts)[:, None])[:count], expected[:count], atol=1e-4)


@pytest.mark.parametrize("encoder", [ENGLISH, MULTILINGUAL])
def test_the_exported_layers_split_a_text_as_training_did(encoder):
    vocabulary, strings = fetch(encoder).cut_down(WORDS[:7]), keras.Input((1,), dtype="string")
    keras.Model(strings, vocabulary.layers(strings, 12)).save("m.keras")
    model = keras.saving.load_model("m.keras")
    words = st.sampled_from(WORDS) | st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12)

    @settings(max_examples=15)
    @given(st.lists(st.lists(words, max_size=6).map(" ".join), min_size=8, max_size=8))
    def agree(texts):
        np.testing.assert_array_equal(model(tf.constant(texts)[:, None]), vocabulary.encode(texts, 12))

    agree()


def test_the_language_chooses_the_encoder():
    fetch(ENGLISH)
    assert encoder_for(["Blue cotton shirt, size XL", "usb charger for the iphone"], None) == ENGLISH
    for texts in (
        ["Die Karte ist gestern nicht angekommen"],
        ["Je voudrais annuler ma commande"],
        ["我的包裹今天到了"],
    ):
        assert encoder_for(texts, None) == MULTILINGUAL


def test_auto_goes_on_without_the_encoder_and_says_so(monkeypatch, caplog):
    def families(**options):
        return checked_inputs({"space": "auto", "data": "t.csv", "target": "liked", **options})[1]["families"]

    reviews(["lovely", "great"], ["awful", "dirty"]).to_csv("t.csv", index=False)
    vocabulary_of.cache_clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert families(pretrained="none") == families(max_params=10**6) == families() == ["ngrams", "textcnn"]
    assert caplog.text.count("auto goes on without the family sentences") == 1


@pytest.mark.slow
def test_words_that_training_never_had_are_understood_beside_numbers_and_in_stock_keras():
    fetch(ENGLISH)
    train = reviews(["lovely", "great", "friendly", "perfect"], ["awful", "dirty", "rude", "poor"])
    new = reviews(["wonderful", "excellent"], ["terrible", "horrible"])
    for table in (train, new):
        table["nights"] = np.random.default_rng(0).integers(1, 9, len(table)) + 0.5
    study = nas_runner.search(
        "sentences", data=pd.concat([train, train[:5]]), target="liked", trials=1, ensemble=True, seed=0
    )
    assert nas_runner.export(study, "best.keras")["ensemble"] == 1  # though copies must be left out together
    inputs = {"review": tf.constant(new.review.tolist()), "nights": tf.constant(new.nights, "float32")}
    assert (np.ravel(keras.saving.load_model("best.keras")(inputs) > 0.5) == new.liked).mean() > 0.9
