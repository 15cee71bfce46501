"""Image files as people have them, and pretrained networks."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import TESTS
from PIL import Image

import nas_runner
from nas_runner.data.pretrained import pretrained_file, read_weights
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.jobs.inputs import checked_inputs
from nas_runner.options.table import DataOptions
from search_spaces import transfer

RESNET, DINO, MOBILENET = transfer.TRAITS["pretrained"]


@pytest.fixture
def hub():
    try:
        return {name: pretrained_file(None, name) for name in (RESNET, DINO, MOBILENET)}
    except nas_runner.UsageError as error:
        pytest.skip(str(error))


def save(image, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, **options)


def write_stripes(folder, count, seed=0):
    """Noisy stripes that run across or down."""
    random = np.random.default_rng(seed)
    across = np.broadcast_to(np.arange(24)[:, None, None] // 4 % 2 * 150, (24, 24, 3))
    for number in range(count):
        pixels = (across.swapaxes(0, 1) if number % 2 else across) + random.integers(0, 100, (24, 24, 3))
        save(Image.fromarray(pixels.astype("u1")), f"{folder}/{['across', 'down'][number % 2]}/{number}.png")


def test_every_kind_of_file_gives_the_picture_that_a_viewer_shows():
    shown = Image.new("RGB", (32, 16), "white")
    shown.paste("black", (0, 0, 16, 16))
    turned = Image.Exif()
    turned[0x0112] = 6
    save(shown, "all/a/plain.png")
    save(shown.rotate(90, expand=True), "all/a/turned.jpg", exif=turned)
    for mode, suffix in {"L": "png", "P": "gif", "CMYK": "jpg", "1": "bmp"}.items():
        save(shown.convert(mode), f"all/a/{mode}.{suffix}")
    grey = np.array(shown.convert("L"))
    save(Image.fromarray(grey.astype("u2") * 257), "all/b/deep.png")
    save(Image.fromarray(np.dstack([0 * grey] * 3 + [255 - grey])), "all/b/clear.png")
    Path("all/b/page.jpg").write_text("<html>")
    Path("all/b/cut.png").write_bytes(Path("all/a/plain.png").read_bytes()[:60])
    train = read_file(Path("all"), DataOptions(), notes := []).splits["train"]
    assert train.y.tolist() == [*"aaaaaabb"]
    np.testing.assert_allclose(train.x, [np.array(shown, float)] * 8, atol=4)
    assert all(words in notes[-1] for words in ("2 images cannot be read", "cut.png", "page.jpg"))


@pytest.mark.parametrize(
    ("options", "shape"),
    [({}, (32, 64)), ({"image_size": 300}, (150, 300)), ({"pixel_budget": 2 * 96**2}, (48, 96))],
)
def test_the_size_follows_the_flag_or_else_the_budget(options, shape):
    for label in "ab":
        save(Image.new("RGB", (200, 100)), f"all/{label}/0.png")
    assert read_file(Path("all"), DataOptions(**options), []).layout.shape == (*shape, 3)


def test_a_table_names_images_and_gives_each_a_quantity():
    for shade in range(30):
        save(Image.new("L", (8, 8), shade), f"set/images/{shade}.png")
    Path("set/images/3.png").unlink()
    table = pd.DataFrame({"photo": [f"{shade}.png" for shade in range(30)], "age": np.arange(30) + 0.5})
    table.to_csv("set/ages.csv", index=False)
    data = read_file(Path("set/ages.csv"), DataOptions(), notes := [])
    assert (data.splits["train"].x[:, 0, 0, 0] + 0.5).tolist() == data.splits["train"].y.tolist()
    assert "3.png" in notes[-1]
    assert read_like(Path("set/ages.csv"), data.layout, [], labelled=False).order.tolist() == [0, 1, 2, *range(4, 30)]
    table.assign(photo="gone/" + table.photo).to_csv("set/ages.csv", index=False)
    with pytest.raises(nas_runner.UsageError, match="are not found beside the table"):
        read_file(Path("set/ages.csv"), DataOptions(), [])


def test_augmentation_leaves_validation_alone_and_the_export_takes_any_size():
    write_stripes("all/train", 40)
    write_stripes("all/val", 10, seed=1)
    first = "augmentation=flip and shift,blocks=1,filters=8,convolutions=1,batch_norm=false"
    study = nas_runner.search("conv2d", data="all", image_size=12, trials=1, epochs=8, enqueue=first, seed=0)
    assert study["best"]["params"]["augmentation"] == "flip and shift"
    nas_runner.export(study, "best.keras")
    loss = nas_runner.evaluate("best.keras", "all/val")["scores"]["log_loss"]
    assert loss == pytest.approx(study["best"]["value"], abs=1e-4)
    files = sorted(Path("all/val").glob("*/*.png"))
    whole = np.array(keras.saving.load_model("best.keras")(np.array([Image.open(file) for file in files], "f4")))
    assert -np.log([*(1 - whole[:5]), *whole[5:]]).mean() == pytest.approx(loss, abs=0.01)


def test_auto_goes_on_without_weights_and_says_so(monkeypatch, caplog):
    def families(space="auto", **options):
        return checked_inputs({"space": space, "data": "all", **options})[1]["families"]

    write_stripes("all", 4)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert families(pretrained="none") == families() == ["conv2d"]
    assert caplog.text.count("auto goes on without the family transfer") == 1
    with pytest.raises(nas_runner.UsageError, match="cannot be downloaded"):
        families("transfer")
    with pytest.raises(nas_runner.UsageError, match=r"model\.safetensors does not exist"):
        families(pretrained=".")


@pytest.mark.slow
def test_the_backbones_match_their_publishers(hub):
    """`benchmarks/tools/reference_backbones.py` recorded what those give."""
    images = np.random.default_rng(0).standard_normal((1, 56, 70, 3), "f4")
    inputs = keras.Input(images.shape[1:])
    features, _ = transfer.resnet18(inputs, read_weights(None, RESNET), 1.0)
    outputs = [features, *transfer.dinov2(inputs, read_weights(None, DINO), 1.0)]
    features, patches, whole = keras.Model(inputs, outputs)(images)
    small = keras.Model(inputs, transfer.mobilenet(inputs, read_weights(None, MOBILENET), 1.0)[0])(images)
    with np.load(TESTS / "recordings/backbones.npz") as recorded:
        np.testing.assert_allclose(small, recorded["mobilenet"], atol=1e-3)
        np.testing.assert_allclose(features, recorded["resnet18"], atol=1e-3)
        np.testing.assert_allclose([*whole, *np.reshape(patches, (20, -1))], recorded["dinov2"][0], atol=1e-3)


@pytest.mark.slow
def test_transfer_takes_its_weights_from_a_folder_with_either_head(hub):
    for name, file in hub.items():
        Path("weights", name).mkdir(parents=True)
        Path("weights", name, "model.safetensors").symlink_to(file)
    write_stripes("all/train", 40)
    write_stripes("all/test", 10, seed=1)
    heads = [f"backbone=resnet18,zoom=1,depth=0.5,grid=1,head={head}" for head in ("ridge", "dense,unfrozen=0")]
    options = {"pretrained": "weights", "image_size": 32, "enqueue": heads, "trials": 2, "epochs": 20, "seed": 0}
    study = nas_runner.search("transfer", data="all", **options)
    assert [trial["metrics"]["val_accuracy"] for trial in study["top"]] == [1, 1]
    assert study["test"]["scores"]["accuracy"] == 1


@pytest.mark.slow
def test_a_size_limit_spends_no_trial_on_a_backbone_that_cannot_fit(hub):
    write_stripes("all", 10)
    study = nas_runner.search("transfer", data="all", image_size=32, max_params=500_000, trials=3, epochs=1, seed=0)
    assert study["trials"]["complete"] == 3
    assert {trial["params"]["backbone"] for trial in study["top"]} == {"mobilenet"}
    assert checked_inputs({"space": "auto", "data": "all", "max_params": 50_000})[1]["families"] == ["conv2d"]
