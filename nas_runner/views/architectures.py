"""The pictures of a study's best models, which choices mattered, and its front with a picture at each point."""

import base64
import math
from contextlib import suppress

from nas_runner.store.ranking import Values, pareto_front
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.advice.effects import effects_in
from nas_runner.tuning.advice.study import tried_in
from nas_runner.utils.model_notes import PICTURE, read_note
from nas_runner.views.figures import Figure, importance_figure, pareto_figure

_MOST_PICTURES = 12
_PICTURE_SIZE = 0.3  # of the figure's height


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


def trade_offs(
    stored: StoredStudy, trials: list[TrialRow], values: Values, names: list[str]
) -> tuple[Values, list[int], list[str]]:
    """Give each trial's two values, those on their front, and their names. One score is set against the latency."""
    directions = stored.directions
    if not names[1:]:
        complete = [row for row in trials if row.trial in values]
        has_latencies = all("latency_ms" in (row.measures or {}) for row in complete)
        name = "latency_ms" if has_latencies and names != ["latency_ms"] else "parameters"
        costs = {row.trial: (row.measures or {}).get(name, row.parameters) for row in complete}
        values = {number: [*values[number], cost] for number, cost in costs.items() if cost}
        names, directions = [*names, name], [*directions, "minimize"]
    return values, pareto_front(values, directions), names


def front_figure(stored: StoredStudy, trials: list[TrialRow], values: Values, names: list[str]) -> Figure | None:
    pairs, front, names = trade_offs(stored, trials, values, names)
    figure = pareto_figure(pairs, front, names, {row.trial: row.params or {} for row in trials})
    pictures = pictures_of(stored, front) if stored.key else {}
    if figure is None or not pictures:
        return figure
    layout, points = figure["layout"], {}
    # An image is placed in an axis's own units, which are logarithms on a logarithmic one.
    for name, index in (("xaxis", 1), ("yaxis", 0)):
        place = math.log10 if layout[name].get("type") == "log" else float
        points[name] = {number: place(own[index]) for number, own in pairs.items()}
        low, high = min(points[name].values()), max(points[name].values())
        span = (high - low) or abs(high) or 1
        layout[name]["range"] = [low - 0.1 * span, high + (0.1 if index else 0.6) * span]
    width, height = (layout[name]["range"][1] - layout[name]["range"][0] for name in points)
    layout["height"] = 560
    layout["images"] = [
        {"source": picture, "xref": "x", "yref": "y", "xanchor": "center", "yanchor": "bottom", "layer": "below"}
        | {
            "x": points["xaxis"][number],
            "y": points["yaxis"][number],
            "sizex": 0.15 * width,
            "sizey": _PICTURE_SIZE * height,
        }
        for number, picture in pictures.items()
    ]
    return figure


def choices_figure(stored: StoredStudy) -> Figure | None:
    shares = {name: effect.share for name, effect in effects_in(tried_in(stored)).items()}
    return importance_figure(shares)
