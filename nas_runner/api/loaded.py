"""A model that `load` has opened in the caller's process."""

from collections.abc import Sequence
from typing import cast

import pandas as pd

from nas_runner.answer import predict
from nas_runner.answer.model_runner import ModelRunner
from nas_runner.api.common import DataLike, Several
from nas_runner.api.results import Scores
from nas_runner.options.calls import worded_for_python
from nas_runner.options.table import option_for
from nas_runner.views.notebook import shown


class LoadedModel:
    def __init__(self, runner: ModelRunner) -> None:
        self._runner = runner

    def __repr__(self) -> str:
        return f"nas_runner.load({self._runner.name!r})"

    def predict(self, data: DataLike, *, keep: Several[str] | None = None, backtest: bool = False) -> pd.DataFrame:
        """Give what `nas_runner.predict` does."""
        with worded_for_python():
            names = cast(Sequence[str], _checked("keep", keep)) if keep else []
            return predict.predict(self._runner, _checked("data", data), [*names], backtest=backtest)

    def evaluate(self, data: DataLike) -> Scores:
        """Give what `nas_runner.evaluate` does."""
        from nas_runner.views.models import print_scores

        with worded_for_python():
            return shown(predict.evaluate(self._runner, _checked("data", data)), print_scores)


def _checked(name: str, value: object) -> object:
    return option_for("predict", name).checked(name, value)
