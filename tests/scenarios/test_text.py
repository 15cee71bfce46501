"""A column of free text is an input, in any script."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import nas_runner
from nas_runner.data.dataset import Column, Layout
from nas_runner.data.manifest import Manifest
from nas_runner.data.prepare import prepare
from nas_runner.data.readers.registry import kinds_of_data, read_file, read_like
from nas_runner.data.readers.tables.contents import kind_of_words
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.data.transforms.texts import UNKNOWN, Tokens, Words
from nas_runner.options.table import DataOptions

FILLERS = {
    " ": ["the", "a", "parcel", "came", "today", "посылка", "пришла", "сегодня", "très", "vite"],
    "": [*"包裹今天到了我的很东西"],
}
VERDICTS = {" ": ["плохо", "хорошо"], "": ["糟糕", "满意"]}


def reviews(count, seed=0, between=" "):
    """One word among others tells the label."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    words = ([*random.choice(FILLERS[between], 7), VERDICTS[between][label]] for label in labels)
    return pd.DataFrame({"text": [between.join(random.permutation(own)) for own in words], "label": labels})


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (list(reviews(40).text), "text"),
        (list(reviews(40, between="").text), "text"),
        ([f"New Town{number % 25}" for number in range(200)], "category"),
        ([f"AB-{number}" for number in range(200)], "category"),
        (["I do not agree at all", "I agree with all of it"] * 50, "category"),
        ([f"cats/{number}.JPG" for number in range(5)], "image"),
        (["sun.png", "rain.png"] * 20, "category"),
    ],
)
def test_text_is_told_from_categories(cells, kind):
    assert kind_of_words(cells) == kind


def test_auto_takes_text_alone_or_beside_other_columns(tmp_path):
    def kinds(table, **options):
        table.to_csv("t.csv", index=False)
        return kinds_of_data(tmp_path / "t.csv", DataOptions(**options))

    both = reviews(40).assign(price=np.arange(40) % 7 + 0.5)
    assert kinds(reviews(40)) == ["text"]
    assert kinds(both) == ["text", "table"]
    assert kinds(both, drop=("text",)) == kinds(both, data_format=1) == ["table"]


@pytest.mark.parametrize("texts", [["great film", "very bad"], ["good, but slow", "bad, and long"], ["a; b c"]])
def test_a_file_of_only_texts_keeps_each_whole(texts, tmp_path):
    reviews(40).to_csv("t.csv", index=False)
    layout = read_file(tmp_path / "t.csv", DataOptions(), []).layout
    (tmp_path / "typed.csv").write_text("\n".join(["Text", *texts]))
    pd.DataFrame({"text": texts}).to_csv("saved.csv", index=False)
    for name in ("typed.csv", "saved.csv"):
        assert read_like(tmp_path / name, layout, [], labelled=False).x["text"].tolist() == texts


PIECES = ["Good", "good", "GOOD!", "don't", "Élan", "élan", "ЮЖ", "юж,", "“quoted”", "包裹", "🙂", "[UNK]", "7", "?"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join)


@settings(max_examples=4)
@given(st.lists(TEXTS, min_size=6, max_size=12), st.lists(TEXTS, min_size=3, max_size=3))
def test_the_exported_layers_read_a_text_as_training_did(known, others):
    columns = Column("a", "text"), Column("b", "text")
    layout, texts = Layout("table", columns=columns), np.array([*known, *others, "never seen " * 9], object)
    kinds = zip((Words, Tokens), columns, strict=True)
    recipe = Recipe(layout, tuple(kind.fit(column, texts[: len(known)], layout) for kind, column in kinds))
    keras.Model(*recipe.layers()).save("m.keras")
    found = keras.saving.load_model("m.keras")(dict.fromkeys("ab", tf.constant(texts.tolist())))
    np.testing.assert_array_equal(found, recipe.encode(dict.fromkeys("ab", texts)))


def test_capitals_and_punctuation_of_other_scripts_make_no_new_word():
    tokens = Tokens.fit(Column("a", "text"), np.array(["«Хорошо» тут", "хорошо там"], object), Layout("table"))
    (_, words, _), _ = tokens.sequences(0)
    encoded = np.stack(tokens.encode(np.array(["ХОРОШО тут", "Хорошо"], object)), axis=1)
    assert encoded[:, words][:, :2].tolist() == [[2, UNKNOWN], [2, 0]]


@pytest.mark.parametrize("cells", [reviews(40).text, [f"name{number}x" for number in range(40)]])
def test_a_last_column_of_text_or_names_is_not_taken_for_classes(tmp_path, cells):
    pd.DataFrame({"mood": ["glad", "sad"] * 20, "review": cells}).to_csv("t.csv", index=False)
    with pytest.raises(nas_runner.UsageError, match=r"'review' cannot be it.*with --target"):
        read_file(tmp_path / "t.csv", DataOptions(), [])


def test_equal_texts_stay_on_one_side_and_only_training_rows_give_words(tmp_path):
    table = reviews(40)
    table["text"] += [f" own{number}x" for number in range(40)]
    pd.concat([table, table.assign(text=table.text.str.upper())]).to_csv("t.csv", index=False)
    dataset = read_file(tmp_path / "t.csv", DataOptions(), [])
    prepare(dataset, tmp_path / "data", DataOptions(), [], scale="all", tokens=True)
    manifest = Manifest.read(tmp_path / "data")
    assert manifest.rows == {"train": 64, "validation": 16}
    # Each text's own word comes twice, so it is known just where both its rows train.
    assert sum(word.startswith("own") for word in manifest.recipe.features[0].words) == 32


@pytest.mark.slow
def test_auto_learns_a_script_without_spaces_and_its_export_needs_only_keras():
    train, new = reviews(200, between=""), reviews(20, 1, between="")
    study = nas_runner.search(data=(train.text, train.label), trials=2, folds=2, epochs=12, seed=0, pretrained="none")
    assert {trial["params"]["family"] for trial in study["top"]} == {"ngrams", "textcnn"}
    assert all(trial["metrics"]["val_accuracy"] > 0.95 for trial in study["top"])
    nas_runner.export(study, "best.keras")
    probabilities = keras.saving.load_model("best.keras")({"text": tf.constant(new.text.tolist())})
    assert np.array(probabilities > 0.5).ravel().tolist() == new.label.tolist()
    assert nas_runner.predict("best.keras", new.text.tolist()).prediction.tolist() == new.label.tolist()
