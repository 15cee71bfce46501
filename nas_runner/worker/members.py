"""Keep what an ensemble needs of a trial: each fold's model, and its predictions for the rows that it held out."""

import keras
import numpy as np

from nas_runner.data.container import Spec
from nas_runner.data.nested import map_leaves
from nas_runner.data.problems.rows import Rows
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.jobs.protocol import Ending, MemberFiles
from nas_runner.utils.files import atomic_write
from nas_runner.utils.model_notes import SPACE_DIGEST, add_notes
from nas_runner.worker.exceptions import TrialEnded
from nas_runner.worker.fit.predictions import Predict, activation_for, as_held_out

_PURPOSE = "--ensemble"


class FoldKeeper:
    def __init__(self, files: MemberFiles, space_digest: str) -> None:
        self._notes = {SPACE_DIGEST: space_digest}
        self._files, self._folds, self._problem = files, list[HeldOut](), Rows()

    def add(self, model: keras.Model, spec: Spec, problem: Rows, predict: Predict | None) -> None:
        """Keep a fold's model, which has the weights of its best epoch. One that held out no rows has no `predict`."""
        path, self._problem = self._files.model(len(self._folds)), problem
        if predict:
            self._folds.append(as_held_out(*predict(_PURPOSE), _PURPOSE, has_classes=spec.task != "regression"))
            if not np.isfinite(self._folds[-1].outputs).all():
                raise TrialEnded(Ending.DIVERGED, "its predictions for the validation rows are not finite")
        with atomic_write(path) as draft:
            _for_prediction(model, spec).save(draft)
            add_notes(draft, self._notes)

    def finish(self) -> None:
        if self._folds:
            self._problem.for_ensemble(HeldOut.joined(self._folds)).write(self._files.held_out)


def _for_prediction(model: keras.Model, spec: Spec) -> keras.Model:
    """Give the same layers without the optimizer, which is twice their size, and with probabilities for logits."""
    if isinstance(model, keras.Function):
        inputs, outputs = model.input, keras.tree.flatten(model.output)[0]
    else:
        inputs = map_leaves(keras.Input, spec.input_shape)
        outputs = model(inputs)
    return keras.Model(inputs, activation_for(model, outputs.shape[-1])(outputs))
