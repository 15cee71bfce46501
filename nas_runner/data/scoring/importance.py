"""Find which columns of a table matter: shuffle each in turn, and see how much the model's error rises."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nas_runner.api.results import ColumnImportance
from nas_runner.data.nested import Array, Nested
from nas_runner.data.scoring.metrics import class_probabilities, measure
from nas_runner.data.scoring.scores import has_one_label
from nas_runner.data.targets import Target
from nas_runner.data.transforms.recipe import Recipe

_MOST_COLUMNS = 200
_ROWS_IN_ALL, _FEWEST_ROWS, _MOST_ROWS = 20_000, 10, 1000


@dataclass(frozen=True)
class Shuffles:
    """Copies of some rows, one for each column. They follow the real rows, so that one job predicts them all."""

    recipe: Recipe
    rows: Array

    @classmethod
    def plan(cls, recipe: Recipe | None, count: int) -> "Shuffles | None":
        if not recipe or recipe.layout.window or not 2 <= len(recipe.features) <= _MOST_COLUMNS or count < _FEWEST_ROWS:
            return None
        size = min(_MOST_ROWS, _ROWS_IN_ALL // len(recipe.features))
        return cls(recipe, np.random.default_rng(0).permutation(count)[:size])

    def appended_to(self, x: Nested[Any]) -> Nested[Array]:
        """Add the copies to an exported model's columns, or to a file of encoded rows."""
        if isinstance(x, dict):
            names = [self.recipe.input_names[feature.column] for feature in self.recipe.features]
            return {name: self._after(x[name], place) for place, name in enumerate(names)}
        ends = np.cumsum([len(feature.levels) for feature in self.recipe.features])
        parts = np.hsplit(np.load(str(x)), ends[:-1])
        return np.hstack([self._after(part, place) for place, part in enumerate(parts)])

    def importance(self, target: Target, truth: Array, outputs: Array) -> list[ColumnImportance]:
        """`outputs` are those of the real rows and then of the copies."""
        own = truth[self.rows]

        def error(some: Array) -> float:
            if has_one_label(target, some):
                return measure("log_loss", own, class_probabilities(some))
            return measure("rmse", own.reshape(len(own), -1), some.reshape(len(own), -1))

        copies, usual = np.split(outputs[len(truth) :], len(self.recipe.features)), error(outputs[self.rows])
        rises = {each.column: error(copy) - usual for each, copy in zip(self.recipe.features, copies, strict=True)}
        return [{"column": name, "error_rise": rises[name]} for name in sorted(rises, key=lambda name: -rises[name])]

    def _after(self, column: Array, place: int) -> Array:
        shuffled = np.roll(self.rows, 1)  # the rows are in a random order already
        copies = [column[shuffled if other == place else self.rows] for other in range(len(self.recipe.features))]
        return np.concatenate([column, *copies])
