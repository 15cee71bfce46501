"""The kinds of problem: rows, windows of a log, and forecasts. `Rows` is the interface that all of them have."""

from nas_runner.data.dataset import Layout
from nas_runner.data.problems.forecast.by_series import BySeries
from nas_runner.data.problems.forecast.problem import Forecasting
from nas_runner.data.problems.rows import Rows
from nas_runner.data.problems.windows import Windows


def problem_of(layout: Layout | None) -> Rows:
    if layout and layout.forecast:
        return BySeries(layout) if layout.forecast.by_series else Forecasting(layout)
    return Windows(layout) if layout and layout.window else Rows(layout or Layout("unknown"))
