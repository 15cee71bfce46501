"""Keras's own format. The card is a member of its archive, which Keras ignores."""

import zipfile
from pathlib import Path

from nas_runner.models.card import CARD_NAME
from nas_runner.models.formats.base import ExportFormat, Model


def _save(model: Model, path: Path) -> None:
    model.save(path)


def _add_card(path: Path, card: str) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(CARD_NAME, card)


FORMAT = ExportFormat(".keras", _save, _add_card)
