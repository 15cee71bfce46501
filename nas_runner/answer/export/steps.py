"""Say what an exported model leaves to its caller: in words, and for a format that holds no text, as a file."""

from nas_runner.api.results import ModelOrigin
from nas_runner.data.dataset import Layout
from nas_runner.data.manifest import Manifest
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.utils.json_text import strict_json
from nas_runner.utils.stored import to_stored
from nas_runner.utils.words import first_few

_GIVEN_AS = {
    "date": "days since 1970-01-01, in UTC",
    "time": "days since midnight, so that noon is 0.5",
    "duration": "seconds",
    "category": "text, with '' where it is missing",
    "text": "text in Unicode's usual form NFC, with one space between words, no zero-width characters, and '' where "
    "it is missing or only a mark such as NA",
}


def steps_outside(manifest: Manifest | None, description: str | None, *, can_resize: bool) -> list[str]:
    """List what `predict` does before the model. `description` names the file that says how to encode the inputs."""
    recipe = manifest.recipe if manifest else None
    if recipe is None:
        return []
    layout, steps = recipe.layout, []
    if layout.kind == "table":
        steps = _of_a_table(layout)
    elif layout.kind == "images":
        height, width, channels = layout.shape
        colours = "RGB" if channels == 3 else "grey"
        steps = [f"Turn each image upright, and give it in {colours}, from 0 to 255."]
        if not (can_resize and manifest and manifest.holds_bytes):
            steps.append(f"Resize it to {width} by {height} pixels.")
    elif layout.kind == "series":
        steps = [f"Cut each series to {layout.shape[0]} steps, or pad its end with NaN."]
    if description and recipe.changes_inputs:
        steps.append(f"Then encode the inputs as {description} says.")
    return steps


def _of_a_table(layout: Layout) -> list[str]:
    steps = []
    for kind, words in _GIVEN_AS.items():
        if names := [column.name for column in layout.columns if column.kind == kind]:
            steps.append(f"Give {first_few(names)} as {words}.")
    numbers = (column for column in layout.columns if column.kind == "number")
    if names := [column.name for column in numbers if column.unit or column.form == ","]:
        steps.append(f"Give {first_few(names)} as plain numbers, without a unit or a decimal comma.")
    if layout.window:
        steps.append(f"Give {layout.window} rows a sample, of one series and oldest first.")
    if layout.forecast:
        steps.append("Merge rows of the same time, add a row for each that is skipped, and fill the targets' gaps.")
    if layout.forecast and layout.forecast.by_series:
        steps.append("Pad a shorter series by repeating its first row, at the earlier times.")
    for column in layout.ahead:
        steps.append(f"Give as {column.name} the values of {column.ahead_of} from a forecast's length later.")
    return steps


def description_of(origin: ModelOrigin, recipe: Recipe | None, inputs: object, steps: list[str]) -> str:
    """Describe a model that takes only numbers. `recipe` is the preprocessing that it lacks."""
    kinds = {column.name: column.kind for column in recipe.layout.columns} if recipe else {}
    columns = [
        {"name": each.column, "kind": kinds[each.column], **each.describe(recipe.layout)}
        for each in (recipe.features if recipe else ())
        if recipe
    ]
    scaling = to_stored(recipe.scaling) if recipe and recipe.scaling else None
    return strict_json({**origin, "inputs": inputs, "steps": steps, "columns": columns, "scaling": scaling}, indent=1)
