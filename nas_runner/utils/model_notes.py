"""What a trial's saved model holds beside the model. Keras ignores these members of its archive."""

import zipfile
from pathlib import Path

PICTURE, BATCH_SIZE = "picture.svg", "batch_size.txt"
CODE_MARK = '"""The code that'  # begins a file that `export` wrote, and so may write again


def code_file_of(model: Path) -> Path:
    """Name the file beside an exported model that holds the user's layers and functions, if it has any."""
    return model.with_name(f"{model.stem}_code.py")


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
