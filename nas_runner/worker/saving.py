"""Save a trial's model. One with code of the user's also records some answers, which it must give once loaded."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from nas_runner.compat.keras_hooks import quick_saving
from nas_runner.data.nested import Array, Nested, leaves, map_leaves
from nas_runner.utils.model_notes import ANSWERS, CONFIG, NO_CONFIG, PARAMS, add_notes, predicts_with_own_code
from nas_runner.worker.arrays import as_array, as_tensors
from nas_runner.worker.assembly import in_order
from nas_runner.worker.exceptions import one_line
from nas_runner.worker.fit.feeds import ArrayFeed, Feed, first_inputs
from nas_runner.worker.measure.latency import one_sample

_ROWS, _MOST_VALUES = 8, 200_000
_IS_WRONG = 1e-2  # as a share of the outputs' size. Another device or backend rounds otherwise


def rows_to_record(model: keras.Model, feed: Feed | None) -> Nested[Array] | None:
    """Give a few training rows. A pipeline's are made up, since starting it may take minutes."""
    if (sample := one_sample(model, feed)) is None:
        return None
    one = keras.tree.map_structure(as_array, sample)
    if isinstance(feed, ArrayFeed):
        count = max(1, min(_ROWS, _MOST_VALUES // sum(part.size for part in keras.tree.flatten(one))))
        rows = keras.tree.map_structure(lambda part: as_array(part[:count]), first_inputs(feed))
    else:
        random = np.random.default_rng(0).random
        rows = keras.tree.map_structure(lambda x: random(x.shape).astype(x.dtype) if x.dtype.kind == "f" else x, one)
    listed: Nested[Array] = [*rows] if isinstance(rows, tuple) else rows
    return listed


def save_model(
    model: keras.Model, path: Path, notes: Mapping[str, str], params: Mapping[str, object], x: Nested[Array] | None
) -> None:
    try:
        with quick_saving():
            model.save(path)
    except (NotImplementedError, TypeError) as error:
        _save_weights(model, path, one_line(error).partition(",")[0])
    add_notes(path, notes)
    if predicts_with_own_code(path):
        add_notes(path, {PARAMS: json.dumps(params, default=str), **_recorded(model, x)})


def answers_as_recorded(model: keras.Model, path: Path) -> bool:
    """Say yes too where nothing was recorded."""
    if (record := _read_record(path)) is None:
        return True
    x, expected = record
    return _agree(expected, _answers(model, x))


def load_weights(model: keras.Model, path: Path) -> None:
    """Give a model that has been built anew the weights of a saved one."""
    if not model.built and (record := _read_record(path)):
        _answers(model, record[0])
    if not model.built:
        with zipfile.ZipFile(path) as archive:
            model.build_from_config(json.loads(archive.read(CONFIG))["build_config"])
    model.load_weights(path)


def _save_weights(model: keras.Model, path: Path, reason: str) -> None:
    """Lay them out as Keras does, under a configuration that only names the model's class."""
    weights = path.with_name(f"{path.stem}.weights.h5")
    try:
        model.save_weights(weights)
        config = {"class_name": type(model).__name__, "config": {}, "build_config": model.get_build_config()}
        path.unlink(missing_ok=True)
        add_notes(path, {"model.weights.h5": weights.read_bytes(), CONFIG: json.dumps(config), NO_CONFIG: reason})
    finally:
        weights.unlink(missing_ok=True)


def _recorded(model: keras.Model, x: Nested[Array] | None) -> dict[str, bytes]:
    """Record nothing of a model that answers differently each time, or that cannot be called on these rows."""
    if x is None:
        return {}
    try:
        outputs, again = _answers(model, x), _answers(model, x)
    except Exception as error:  # the user's code may raise anything
        print(f"The model's answers could not be recorded: {one_line(error)}")
        return {}
    if not _agree(outputs, again, 1e-5):
        return {}
    names = iter(range(len(leaves(x))))
    arrays = {f"x{place}": part.astype("S") if part.dtype == object else part for place, part in enumerate(leaves(x))}
    arrays["layout"] = np.array(json.dumps(map_leaves(lambda _: f"x{next(names)}", x)))
    np.savez(content := io.BytesIO(), *outputs, allow_pickle=False, **arrays)
    return {ANSWERS: content.getvalue()}


def _read_record(path: Path) -> tuple[Nested[Array], list[Array]] | None:
    with zipfile.ZipFile(path) as archive:
        if ANSWERS not in archive.namelist():
            return None
        arrays = dict(np.load(io.BytesIO(archive.read(ANSWERS))))
    x = map_leaves(arrays.__getitem__, json.loads(str(arrays["layout"])))
    return x, [array for name, array in arrays.items() if name.startswith("arr_")]


def _answers(model: keras.Model, x: Nested[Array]) -> list[Array]:
    outputs = model(as_tensors(in_order(x, model)), training=False)
    return [as_array(keras.ops.cast(output, "float32")) for output in keras.tree.flatten(outputs)]


def _agree(expected: list[Array], found: list[Array], share: float = _IS_WRONG) -> bool:
    return [own.shape for own in expected] == [own.shape for own in found] and all(
        np.allclose(ours, theirs, 0, share * np.nanmax(np.abs(ours), initial=1e-3), equal_nan=True)
        for ours, theirs in zip(expected, found, strict=True)
    )
