"""Draw a model as an SVG picture: a box for each layer, with its output's shape and its parameters."""

import math
from dataclasses import dataclass, field
from html import escape
from itertools import groupby
from statistics import fmean

import keras

from nas_runner.compat.keras_graph import Graph, graph_of
from nas_runner.errors import UsageError

_WIDTH, _HEIGHT, _GAP, _ROW, _LANE = 184, 52, 16, 76, 4
_COLOURS = {"input": "#e3e8ee", "weights": "#d3e4fd", "join": "#fde7c7", "plain": "#d5f2e6"}
_FOLLOWERS = ("Normalization", "Activation", "ReLU", "Dropout")  # these share the box of the layer before them
_LONGEST = 30  # characters in a line


@dataclass(eq=False)
class _Box:
    title: str  # empty for a bend in an arrow that passes a row
    sources: list["_Box"]
    shape: str = ""
    parameters: int = 0
    followers: list[str] = field(default_factory=list)
    row: int = 0
    x: float = 0.0  # of its middle

    @property
    def width(self) -> int:
        return _WIDTH if self.title else _LANE


def picture_of(model: keras.Model) -> str:
    graph = graph_of(model)
    if graph is None:
        raise UsageError("Only a functional or Sequential model can be drawn, and this one is a subclass of its own.")
    boxes = _laid_out(_boxes_of(graph))
    left = min(box.x - box.width / 2 for box in boxes) - _GAP
    width, height = max(box.x + box.width / 2 for box in boxes) + _GAP - left, (boxes[-1].row + 1) * _ROW + 2 * _GAP
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:g} {-_GAP} {width:g} {height}" width="{width:g}" '
        f'height="{height}" font-family="sans-serif" font-size="11" text-anchor="middle" fill="#1f2328">',
        f'<rect x="{left:g}" y="{-_GAP}" width="100%" height="100%" fill="#fff"/>',
        *(_arrow(source, box) for box in boxes for source in box.sources),
        *(_drawn(box) for box in boxes if box.title),
        f'<text x="{left + width / 2:g}" y="{height - 2 * _GAP}">{model.count_params():,} parameters</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def _boxes_of(graph: Graph) -> list[_Box]:
    def shape(numbers: list[int]) -> str:
        return ", ".join(
            "\N{MULTIPLICATION SIGN}".join(str(n or "?") for n in graph.tensors[t].shape[1:]) for t in numbers
        )

    makers = {number: _Box(_input_title(graph.tensors[number].name), [], shape([number])) for number in graph.inputs}
    boxes, counted = list(makers.values()), set[int]()
    uses = [*graph.outputs, *(number for step in graph.steps for number in step.inputs)]
    for step in graph.steps:
        if step.operation is None:  # the entry to a nested model
            makers.update(zip(step.outputs, (makers[number] for number in step.inputs), strict=True))
            uses += step.outputs * any(uses.count(number) > 1 for number in step.inputs)
            continue
        sources, kind = [makers[number] for number in step.inputs], type(step.operation).__name__
        if kind.endswith(_FOLLOWERS) and sources[0].sources and uses.count(step.inputs[0]) == 1:
            box = sources[0]
            box.followers.append(kind.replace("Normalization", "Norm"))
        else:
            boxes.append(box := _Box(_title(step.operation), sources))
        weights = [weight for weight in getattr(step.operation, "weights", []) if id(weight) not in counted]
        counted.update(map(id, weights))
        box.shape, box.parameters = shape(step.outputs), box.parameters + sum(math.prod(w.shape) for w in weights)
        makers.update(dict.fromkeys(step.outputs, box))
    return boxes


def _input_title(name: str) -> str:
    return "Input" if name.startswith(("keras_tensor", "input_layer")) else f"Input {name}"


def _title(operation: keras.Operation) -> str:
    title = type(operation).__name__
    for name in ("kernel_size", "pool_size"):
        if isinstance(size := getattr(operation, name, None), tuple):
            title += " " + "\N{MULTIPLICATION SIGN}".join(map(str, size))
    activation = getattr(getattr(operation, "activation", None), "__name__", "linear")
    return title if activation == "linear" else f"{title}, {activation}"


def _laid_out(boxes: list[_Box]) -> list[_Box]:
    """Put each box in the row below its lowest source, and as near as there is room to the middle of its sources."""
    bends = []
    for box in boxes:
        box.row = 1 + max((source.row for source in box.sources), default=-1)
        for place in range(len(box.sources)):
            while box.sources[place].row < box.row - 1:
                box.sources[place] = _Box("", [box.sources[place]], row=box.sources[place].row + 1)
                bends.append(box.sources[place])
    laid_out = []
    for _, group in groupby(sorted([*boxes, *bends], key=lambda box: box.row), lambda box: box.row):
        wanted = {box: fmean([source.x for source in box.sources] or [0]) for box in group}
        row, edge = sorted(wanted, key=wanted.__getitem__), -math.inf
        for box in row:
            box.x = max(wanted[box], edge + _GAP + box.width / 2)
            edge = box.x + box.width / 2
        drift = fmean(box.x - wanted[box] for box in row)
        for box in row:
            box.x = round(box.x - drift)
        laid_out += row
    return laid_out


def _arrow(source: _Box, box: _Box) -> str:
    start, end = source.row * _ROW + _HEIGHT, box.row * _ROW
    middle, through = (start + end) / 2, "" if box.title else f"v{_HEIGHT}"
    path = f"M{source.x:g} {start}C{source.x:g} {middle:g} {box.x:g} {middle:g} {box.x:g} {end}{through}"
    return f'<path d="{path}" fill="none" stroke="#59636e" stroke-width="1.5"/>'


def _drawn(box: _Box) -> str:
    kind = "input" if not box.sources else "join" if box.sources[1:] else "weights" if box.parameters else "plain"
    sizes = f"{box.shape} · {box.parameters:,} parameters" if box.parameters else box.shape
    lines, top = [line for line in (box.title, ", ".join(box.followers), sizes) if line], box.row * _ROW
    texts = [
        f'<text x="{box.x:g}" y="{top + _HEIGHT / 2 + 4 + 14 * (place - (len(lines) - 1) / 2):g}"'
        + ' font-weight="bold"' * (place == 0)
        + f' textLength="{_WIDTH - 8}" lengthAdjust="spacingAndGlyphs"' * (len(line) > _LONGEST)
        + f">{escape(line)}</text>"
        for place, line in enumerate(lines)
    ]
    frame = f'x="{box.x - _WIDTH / 2:g}" y="{top}" width="{_WIDTH}" height="{_HEIGHT}" rx="6"'
    return f'<rect {frame} fill="{_COLOURS[kind]}"/>' + "".join(texts)
