"""Score a forecast by step and by target, and pick some windows to draw."""

from dataclasses import dataclass

import numpy as np

from nas_runner.api.results import Example, Metrics, Scores
from nas_runner.data.dataset import Forecast, Layout
from nas_runner.data.history import History
from nas_runner.data.nested import Array
from nas_runner.data.scoring.forecasts import losses_of, mase, mean_of_known, smape, wql
from nas_runner.data.scoring.scores import add_quantile_scores
from nas_runner.data.targets import Target

_FEWEST_EXAMPLES, _MOST_EXAMPLES = 4, 30
_ALL = slice(None)


@dataclass(frozen=True)
class Judge:
    """Scores forecasts of some windows. All values are in the targets' own units."""

    forecast: Forecast
    target: Target
    truth: Array
    history: History | None = None
    ends: Array | None = None

    def scores(self, outputs: Array, guess: Array) -> Scores:
        """`guess` is the best forecast that needs no model."""
        truth, history = self.truth, self.history
        quantiles = self.forecast.quantiles if outputs.ndim > truth.ndim else ()
        ours = outputs[..., 0] if quantiles else outputs

        def both(steps: slice = _ALL, targets: slice = _ALL) -> tuple[Metrics, Metrics]:
            return self.errors(ours, steps, targets), self.errors(guess, steps, targets)

        by_step = [both(steps=slice(step, step + 1)) for step in range(self.forecast.steps)]
        by_target = {name: both(targets=slice(at, at + 1)) for at, name in enumerate(self.forecast.targets)}
        scores: Scores = {
            "rows": len(truth),
            "scores": self.errors(ours),
            "baseline": self.errors(guess),
            "baseline_is": "",
            "by_step": [{"step": at, "scores": own[0], "baseline": own[1]} for at, own in enumerate(by_step, 1)],
            "by_target": [{"target": name, "scores": own[0], "baseline": own[1]} for name, own in by_target.items()],
        }
        if history:
            series = np.zeros(len(truth), int) if history.series is None else history.series[self.ends]
            scores["losses"] = losses_of(truth - ours, truth - guess, series, history.names, self.forecast.targets)
        if quantiles:
            scores["scores"]["wql"] = wql(truth, outputs[..., 1:], np.array(quantiles))
            add_quantile_scores(scores, truth, outputs[..., 1:], quantiles)
        return scores

    def errors(self, forecast: Array, steps: slice = _ALL, targets: slice = _ALL) -> Metrics:
        truth, forecast = self.truth[:, steps, targets], forecast[:, steps, targets]
        errors = truth - forecast
        found = {"mae": mean_of_known(np.abs(errors)), "rmse": mean_of_known(errors**2) ** 0.5}
        if (
            not self.forecast.by_series
        ):  # each target counts by its own spread in training, as published figures have it
            spreads = np.broadcast_to(self.target.scale or 1.0, self.truth.shape[-1])[targets]
            found["scaled_mse"] = mean_of_known((errors / spreads) ** 2)
        if self.history and self.history.scales is not None:
            found["mase"] = mase(errors, self.history.scales[self.ends, targets])
        return found | {"smape": smape(truth, forecast)}


def examples_of(
    layout: Layout, truth: Array, outputs: Array, naive: Array, history: History, ends: Array
) -> list[Example]:
    """Take windows at even distances, whatever their errors, and each target in turn."""
    assert layout.forecast and layout.window
    names, steps = layout.forecast.targets, layout.forecast.steps
    shown, count = min(layout.window, max(12, steps)), min(_MOST_EXAMPLES, max(_FEWEST_EXAMPLES, len(names)))
    rows = np.linspace(0, len(ends) - 1, count).astype(int).tolist()
    examples: list[Example] = []
    for row, place in dict.fromkeys((row, turn % len(names)) for turn, row in enumerate(rows)):
        lines, first = outputs[row, :, place].reshape(steps, -1).T.tolist(), ends[row] + 1 - shown
        example: Example = {
            "target": names[place],
            "window": row,
            "past": history.values[first : ends[row] + 1, place].tolist(),
            "truth": [None if np.isnan(value) else value for value in truth[row, :, place].tolist()],
            "forecast": lines[0],
            "quantiles": lines[1:],
            "naive": naive[row, :, place].tolist(),
        }
        if history.times is not None and np.isfinite(days := history.times[first : first + shown + steps]).all():
            moments = np.round(days * 86_400).astype("datetime64[s]")
            example["times"] = np.datetime_as_string(moments, "s" if (days % 1).any() else "D").tolist()
        if history.series is not None and history.names is not None:
            example["series"] = str(history.names[history.series[ends[row]]])
        examples.append(example)
    return examples
