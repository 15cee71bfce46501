"""What `predict` and `evaluate` need of a model, wherever it runs."""

from dataclasses import dataclass
from pathlib import Path

from nas_runner.answer.export.card import Card
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested
from nas_runner.data.scoring.labelled import Run
from nas_runner.errors import UsageError
from nas_runner.options.backends import holds_text
from nas_runner.options.formats import FORMATS


@dataclass(frozen=True)
class ModelRunner:
    name: str
    manifest: Manifest | None  # None if a script loaded its data itself
    outputs_for: Run
    takes_encoded: bool = False

    def run(self, x: Nested[Array], rows: Array | None) -> list[Array]:
        """Give each output, for some rows of raw inputs or for all."""
        recipe = self.manifest.recipe if self.manifest and self.takes_encoded else None
        outputs = self.outputs_for(recipe.encode_inputs(x) if recipe else x, rows)
        return self.manifest.as_probabilities(outputs) if self.manifest else outputs


def is_file_name(model: str) -> bool:
    """Tell a model's file from a study's name."""
    path = Path(model).expanduser()
    return path.is_file() or path.suffix in (own.suffix for own in FORMATS)


def require_loadable(card: Card, backend: str, name: str) -> None:
    if card.manifest and card.manifest.takes_text and not card.takes_encoded and not holds_text(backend):
        raise UsageError(
            f"{name} looks up text, which only TensorFlow can do. Use that, or export it with --backend {backend}."
        )
