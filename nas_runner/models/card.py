"""What an exported model says of itself, in a member of its archive that Keras ignores."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_runner.data.manifest import Manifest
from nas_runner.data.transforms.recipe import input_names
from nas_runner.errors import UsageError
from nas_runner.utils.json_text import strict_json

NAME = "nas_runner.json"
FORMAT = 1
_MOST_BYTES = 50 * 10**6


def add_card(model: Path, about: dict[str, Any], manifest: Manifest | None) -> None:
    layout = manifest.recipe.layout if manifest and manifest.recipe else None
    card = about | {
        "format": FORMAT,
        "inputs": input_names(layout) if layout else {},
        "target": layout.target.name if layout and layout.target else None,
        "data": manifest and replace(manifest, splits={}, subsets={}, sources=[], notes=[]).as_dict(),
    }
    with zipfile.ZipFile(model, "a") as archive:
        archive.writestr(NAME, strict_json(card, indent=1))


def read_card(model: Path) -> Manifest | None:
    """The data that the model was trained on; None if its script loaded that itself."""
    try:
        with zipfile.ZipFile(model) as archive, archive.open(NAME) as member:
            card = json.loads(member.read(_MOST_BYTES))
        if card["format"] > FORMAT:
            raise UsageError(f"{model} was exported by a newer nas-runner. Upgrade this one.")
        return Manifest.from_dict(card["data"]) if card["data"] else None
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(
            f"{model} cannot be read: {error.strerror}. Give the file that `nas-runner export` wrote."
        ) from None
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        raise UsageError(f"{model} is not a model as `nas-runner export` writes it. Export it again.") from None
