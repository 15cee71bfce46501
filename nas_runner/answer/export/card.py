"""The card: what an exported model says of itself and of its data."""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.answer.logits import with_logits_marked
from nas_runner.api.results import ModelOrigin
from nas_runner.data.manifest import Manifest
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.options.backends import TENSORFLOW
from nas_runner.utils.json_text import strict_json

CARD_NAME = "nas_runner.json"
FORMAT = 3
_MOST_BYTES = 50 * 10**6


@dataclass(frozen=True)
class Card:
    manifest: Manifest | None  # of the data that the model was trained on; None if its script loaded that itself
    backend: str  # which wrote it
    takes_encoded: bool


def card_text(origin: ModelOrigin, about: Card) -> str:
    manifest = about.manifest
    recipe = manifest.recipe if manifest else None
    card = {
        **origin,
        "format": FORMAT,
        "backend": about.backend,
        "takes_encoded": about.takes_encoded,
        "inputs": recipe.input_names if recipe and not about.takes_encoded else {},
        "target": recipe.layout.target.name if recipe and recipe.layout.target else None,
        "targets": recipe.layout.forecast.targets if recipe and recipe.layout.forecast else None,
        "data": manifest
        and replace(manifest, splits={}, subsets={}, histories={}, fold_order=None, sources=[], notes=[]).as_dict(),
    }
    return strict_json(card, indent=1)


def read_card(model: Path) -> Card:
    try:
        with zipfile.ZipFile(model) as archive, archive.open(CARD_NAME) as member:
            card = json.loads(member.read(_MOST_BYTES))
            if archive.testzip():
                raise UsageError(f"{model} is damaged. Copy or export it again.")
        if card["format"] > FORMAT:
            raise UsageError(f"{model} was exported by a newer nas-runner. Upgrade this one.")
        manifest = Manifest.from_dict(card["data"]) if card["data"] else None
        manifest = manifest and with_logits_marked(manifest, model)  # which a card of format 2 does not tell
        if manifest and isinstance(manifest.targets, Target):
            manifest.targets = replace(manifest.targets, threshold=card.get("threshold"))
        return Card(manifest, str(card.get("backend", TENSORFLOW)), bool(card.get("takes_encoded")))
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(
            f"{model} cannot be read: {error.strerror}. Give the file that `nas-runner export` wrote."
        ) from None
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        raise UsageError(
            f"{model} is damaged, or not a model as `nas-runner export` writes it. Export it again."
        ) from None
