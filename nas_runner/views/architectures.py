"""The pictures of a study's best models."""

import base64
from contextlib import suppress

from nas_runner.store.study import StoredStudy
from nas_runner.utils.model_notes import PICTURE, read_note

_MOST_PICTURES = 12


def pictures_of(stored: StoredStudy, trials: list[int]) -> dict[int, str]:
    """Give the pictures that were kept, as data URLs. As an image, an SVG file can run no script."""
    found = {}
    for number in trials[:_MOST_PICTURES]:
        if picture := _picture_of(stored, number):
            found[number] = f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"
    return found


def _picture_of(stored: StoredStudy, trial: int) -> str | None:
    with suppress(OSError):
        return stored.folder.picture(trial).read_text("utf-8")
    stored.files.fetch(stored.folder.model(trial))  # which another host may have trained
    return read_note(stored.folder.model(trial), PICTURE)
