"""What a trial's models predicted for the rows that they did not train on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.scoring.metrics import best_threshold, log_losses, measure
from nas_runner.utils.files import atomic_write


@dataclass(frozen=True)
class HeldOut:
    truth: Array  # as `scoring.metrics` takes it
    outputs: Array
    weights: Array

    @property
    def has_classes(self) -> bool:
        return self.truth.ndim == 1

    def loss(self) -> float:
        """Give the log loss, or the root mean squared error. As in Keras, weights count in the loss alone."""
        if self.has_classes:
            return float(np.average(log_losses(self.truth, self.outputs), weights=self.weights))
        return float(np.sqrt(np.average(((self.truth - self.outputs) ** 2).mean(axis=1), weights=self.weights)))

    def threshold(self, metric: str) -> float | None:
        return best_threshold(metric, self.truth, self.outputs)

    def score(self, metric: str) -> float:
        return self.loss() if metric == "loss" else measure(metric, self.truth, self.outputs, self.threshold(metric))

    def take(self, rows: Array) -> Self:
        return type(self)(self.truth[rows], self.outputs[rows], self.weights[rows])

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    def write(self, path: Path) -> None:
        with atomic_write(path) as draft:
            np.savez_compressed(draft, **vars(self))

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as archive:
            return cls(**archive)
