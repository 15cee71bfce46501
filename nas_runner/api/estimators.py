"""A search as a scikit-learn estimator."""

import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from nas_runner.answer.in_process import opened_here
from nas_runner.answer.model_runner import ModelRunner
from nas_runner.answer.predict import predict
from nas_runner.api.common import Several, SpaceLike
from nas_runner.api.models import export
from nas_runner.api.searching import search
from nas_runner.compat.keras_here import keras_here
from nas_runner.data.nested import Array
from nas_runner.errors import UsageError, require_type
from nas_runner.views.live import live_view

_TARGET = "(target)"  # no column of the user's is named so
_FEWEST_ROWS = 4
_ARGUMENTS = """

    Args:
        space: As for `search`. Default: auto.
        timeout: The seconds that one `fit` may search. Default: 60 for auto, unless `trials` is set.
        trials: How many trials to run. With no `timeout`, the same `random_state` and one worker give the same model.
        epochs: The most epochs that a trial may train for.
        metric: What to optimise, such as val_accuracy.
        workers: How many trials run at once.
        random_state: Seeds the split, the parameters and the weights.
        options: Any other arguments of `search`, by name.
    """


class _Search(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        space: Several[SpaceLike] | None = None,
        *,
        timeout: float | None = None,
        trials: int | None = None,
        epochs: int | None = None,
        metric: str | None = None,
        workers: int | None = None,
        random_state: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.space, self.timeout, self.trials, self.epochs, self.metric = space, timeout, trials, epochs, metric
        self.workers, self.random_state, self.options = workers, random_state, options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.non_deterministic = self.trials is None or self.timeout is not None or self.workers != 1
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_source"}

    def _inputs(self, X: Any, *, reset: bool) -> pd.DataFrame | Array:
        """Check the inputs. Rows of numbers become a table, so that they may have gaps."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = X.reset_index(drop=True)
        else:
            least = _FEWEST_ROWS if reset else 1
            X = validate_data(
                self, X, reset=reset, allow_nd=True, ensure_all_finite="allow-nan", ensure_min_samples=least
            )
            if X.ndim > 2:
                return np.asarray(X)
            table = pd.DataFrame(X)
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(table.shape[1])])
        return table.set_axis(names, axis=1).assign(**{_TARGET: 0})  # so that no row is empty, and so left out

    def _labels(self, X: Any, y: Any) -> Array:
        if y is None:
            raise UsageError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_consistent_length(X, y := column_or_1d(y, warn=True))
        return np.asarray(check_array(y, ensure_2d=False, dtype=None, input_name="y"))

    def _search(self, x: pd.DataFrame | Array, y: Array, task: str) -> Self:
        require_type("options", self.options, Mapping | None, "a dict of arguments of `search`")
        try:
            seed = int(check_random_state(self.random_state).randint(2**31))
        except ValueError:
            raise UsageError(f"`random_state` must be a whole number, but is {self.random_state!r}.") from None
        arguments: dict[str, Any] = {
            name: getattr(self, name) for name in ("timeout", "trials", "epochs", "metric", "workers")
        }
        if isinstance(x, pd.DataFrame):
            arguments |= {"data": x.assign(**{_TARGET: y}), "target": _TARGET}
        else:
            arguments["data"] = (x, y)
        with tempfile.TemporaryDirectory() as scratch:
            arguments |= {"task": task, "seed": seed, "quiet": True, "storage": f"{scratch}/studies.db"}
            arguments["study"] = f"fit-{uuid.uuid4().hex[:8]}"  # since `options` may name a storage for all fits
            self.study_ = search(self.space, **arguments | dict(self.options or {}))
            backend = keras_here(str(self.study_["settings"]["backend"]))
            written = export(self.study_, Path(scratch, "model.keras"), backend=backend)
            self.files_ = {Path(file).name: Path(file).read_bytes() for file in (written["path"], *written["files"])}
        self._source = self._loaded()
        return self

    def _loaded(self) -> ModelRunner:
        """Load the model into this process, so that predicting starts no other."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in self.files_.items():
                Path(scratch, name).write_bytes(content)
            return opened_here(Path(scratch, "model.keras"), "The model", trust_code=True)

    def _predicted(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "files_")
        x = self._inputs(X, reset=False)
        if not hasattr(self, "_source"):  # it has been pickled
            self._source = self._loaded()
        with live_view(quiet=True):
            return predict(self._source, x, [])


class NASClassifier(ClassifierMixin, _Search):  # type: ignore[misc]
    __doc__ = "Search for a classifier in `fit`. `study_` is then what `search` returned." + _ARGUMENTS

    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._inputs(X, reset=True), self._labels(X, y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise UsageError("`y` has only one class, so there is nothing to learn.")
        return self._search(x, numbers, "classification")

    def predict(self, X: Any) -> Array:
        numbers = self._predicted(X).prediction.to_numpy(int)
        return np.asarray(self.classes_[numbers])

    def predict_proba(self, X: Any) -> Array:
        probabilities = self._predicted(X).drop(columns="prediction").to_numpy(float)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


class NASRegressor(RegressorMixin, _Search):  # type: ignore[misc]
    __doc__ = "Search for a regressor in `fit`. `study_` is then what `search` returned." + _ARGUMENTS

    def fit(self, X: Any, y: Any) -> Self:
        return self._search(self._inputs(X, reset=True), self._labels(X, y).astype(float), "regression")

    def predict(self, X: Any) -> Array:
        return self._predicted(X).prediction.to_numpy(float)
