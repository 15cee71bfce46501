"""Draw predictions against the truth in characters, for a terminal."""

import numpy as np

from nas_runner.api.results import Example
from nas_runner.data.nested import Array
from nas_runner.views.score_tables import example_title
from nas_runner.views.words import number

_HEIGHT, _WIDTH, _SQUARE_WIDTH = 10, 68, 40


def forecast_in_characters(example: Example) -> str:
    past = example["past"]
    lines = {"·": [*past, *example["truth"]], "*": [*[None] * len(past), *example["forecast"]]}
    values = np.array(list(lines.values()), float)
    values = values[:, np.linspace(0, values.shape[1] - 1, min(_WIDTH, values.shape[1])).round().astype(int)]
    marks = {mark: (np.arange(len(line)), line) for mark, line in zip(lines, values, strict=True)}
    rows = _drawn(marks, values.shape[1], gap=" " * (_WIDTH // values.shape[1] > 1))
    return "\n".join([f"{example_title(example)} (· the truth, * the forecast):", *rows])


def sample_in_characters(sample: dict[str, list[float]]) -> str:
    truth, predicted = np.array(sample["truth"], float), np.array(sample["prediction"], float)
    low, high = np.nanmin([truth, predicted]), np.nanmax([truth, predicted])
    columns = np.nan_to_num((truth - low) / ((high - low) or 1) * (_SQUARE_WIDTH - 1)).round().astype(int)
    marks = {"·": (np.arange(_SQUARE_WIDTH), np.linspace(low, high, _SQUARE_WIDTH)), "*": (columns, predicted)}
    left, right = number(float(low)), number(float(high))
    axis = f"{'':>11}{left}{right:>{_SQUARE_WIDTH - len(left)}}"
    return "\n".join(
        ["The prediction, upwards, against the truth (· where they are equal):", *_drawn(marks, _SQUARE_WIDTH), axis]
    )


def _drawn(marks: dict[str, tuple[Array, Array]], width: int, gap: str = "") -> list[str]:
    """`marks` has the columns and the values at which each character stands."""
    values = np.concatenate([own for _, own in marks.values()])
    low, high, grid = np.nanmin(values), np.nanmax(values), np.full((_HEIGHT, width), " ")
    for mark, (columns, own) in marks.items():
        known = np.isfinite(own)
        grid[((high - own[known]) / ((high - low) or 1) * (_HEIGHT - 1)).round().astype(int), columns[known]] = mark
    labels = [number(float(high)), *[""] * (_HEIGHT - 2), number(float(low))]
    return [f"{label:>9} |{gap.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)]
