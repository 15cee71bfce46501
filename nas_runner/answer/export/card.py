"""The card: what an exported model says of itself and of its data."""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.answer.logits import with_logits_marked
from nas_runner.api.results import ModelOrigin
from nas_runner.data.manifest import Manifest
from nas_runner.data.problems import problem_of
from nas_runner.data.problems.rows import Rows
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.options.backends import TENSORFLOW
from nas_runner.options.formats import FORMATS, KERAS
from nas_runner.utils.json_text import strict_json
from nas_runner.utils.model_notes import CARD

FORMAT = 3
_MOST_BYTES = 50 * 10**6
_NO_EXPORT = "{} is damaged, or not a model as `nas-runner export` writes it. Export it again."


@dataclass(frozen=True)
class Card:
    manifest: Manifest | None  # of the data that the model was trained on; None if its script loaded that itself
    backend: str  # which wrote it
    takes_encoded: bool

    @property
    def problem(self) -> Rows:
        recipe = self.manifest.recipe if self.manifest else None
        return problem_of(recipe.layout if recipe else None)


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
    """Read the card of a .keras file."""
    if model.suffix in (own.suffix for own in FORMATS if own is not KERAS):
        raise UsageError(f"{model} cannot be run here. Give a .keras, .onnx or .tflite file, or the study's name.")
    try:
        with zipfile.ZipFile(model) as archive, archive.open(CARD) as member:
            text = member.read(_MOST_BYTES)
            if archive.testzip():
                raise UsageError(f"{model} is damaged. Copy or export it again.")
    except OSError as error:
        raise UsageError(
            f"{model} cannot be read: {error.strerror}. Give the file that `nas-runner export` wrote."
        ) from None
    except (zipfile.BadZipFile, KeyError):
        raise UsageError(_NO_EXPORT.format(model)) from None
    return card_in(text, model)


def card_in(text: str | bytes, model: Path) -> Card:
    try:
        card = json.loads(text)
        if card["format"] > FORMAT:
            raise UsageError(f"{model} was exported by a newer nas-runner. Upgrade this one.")
        manifest = Manifest.from_dict(card["data"]) if card["data"] else None
        manifest = manifest and with_logits_marked(manifest, model)  # which a card of format 2 does not tell
        if manifest and isinstance(manifest.targets, Target):
            manifest.targets = replace(manifest.targets, threshold=card.get("threshold"))
        return Card(manifest, str(card.get("backend", TENSORFLOW)), bool(card.get("takes_encoded")))
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError):
        raise UsageError(_NO_EXPORT.format(model)) from None
