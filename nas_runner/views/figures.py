"""Make figures as the plain dicts that plotly.js draws."""

import html
from collections.abc import Sequence
from typing import Any

Figure = dict[str, Any]  # as plotly.js takes it
BLUE, ORANGE, GREEN, RED, PURPLE, GREY = "#3b82f6", "#e8870e", "#16a57a", "#e5484d", "#a06be0", "#8b949e"


def escaped(users: str) -> str:
    """Escape a user's text, since plotly.js takes some HTML, links among it."""
    return html.escape(users, quote=False)


def points(x: Sequence[float | str], y: Sequence[float | None], name: str, colour: str, **more: object) -> Figure:
    style = {"marker": {"color": colour, "size": 7 if len(x) < 100 else 4}, "line": {"color": colour, "width": 1.5}}
    short = [value and float(f"{value:.7g}") for value in y]
    return {"type": "scatter", "mode": "markers", "name": name, "x": list(x), "y": short} | style | more


def axis_for(title: str, values: Sequence[float | None]) -> Figure:
    known = [value for value in values if value is not None] or [0]
    wide = min(known) > 0 and max(known) > 20 * min(known)
    plain = {"title": {"text": title}, "exponentformat": "none", "separatethousands": True}
    return plain | ({"type": "log", "dtick": 1} if wide else {})


def trial_axis(numbers: Sequence[int]) -> Figure:
    return {"title": {"text": "trial"}, "zeroline": False} | ({"dtick": 1} if max(numbers, default=0) < 12 else {})


def figure_of(data: list[Figure], layout: Figure) -> Figure:
    legend = {"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom"}
    return {
        "data": data,
        "layout": {"height": 320, "margin": {"l": 60, "r": 12, "t": 26, "b": 50}, "legend": legend} | layout,
    }
