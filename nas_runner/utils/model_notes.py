"""What a trial's saved model holds beside the model. Keras ignores these members of its archive."""

import zipfile
from pathlib import Path

PICTURE, BATCH_SIZE = "picture.svg", "batch_size.txt"


def add_notes(model: Path, notes: dict[str, str]) -> None:
    with zipfile.ZipFile(model, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, text in notes.items():
            archive.writestr(name, text)


def read_note(model: Path, name: str) -> str | None:
    """Give None if the model is gone or has no such note, as one that an earlier version saved."""
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.read(name).decode()
    except (OSError, KeyError, zipfile.BadZipFile):
        return None
