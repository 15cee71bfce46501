"""Keep what an ensemble needs of a trial: each fold's model, and its predictions for the rows that it held out."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import keras
import numpy as np

from nas_runner.data.container import Spec
from nas_runner.data.fold_units import Affine, input_change, output_change
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import map_leaves
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Ending, MemberFiles
from nas_runner.utils.model_notes import NO_CONFIG, read_note
from nas_runner.worker.exceptions import TrialEnded
from nas_runner.worker.fit.predictions import Predict, activation_for, as_held_out
from nas_runner.worker.session import Session

_PURPOSE = "--ensemble"


class FoldKeeper:
    """All that it keeps is in the units of the first fold, which are the study's."""

    def __init__(self, files: MemberFiles, session: Session) -> None:
        self._files, self._session, self._folds = files, session, list[HeldOut]()
        self._first: Manifest | None = None

    def add(self, model: keras.Model, spec: Spec, manifest: Manifest, folder: Path, predict: Predict | None) -> None:
        """Keep a fold's model, which has the weights of its best epoch. One that held out no rows has no `predict`."""
        path, model = self._files.model(len(self._folds)), _for_prediction(model, spec)
        self._first = self._first or manifest
        before, after = (
            input_change(self._first, manifest),
            output_change(self._first, manifest, model.output.shape[-1]),
        )
        if predict:
            own = as_held_out(*predict(_PURPOSE), _PURPOSE, has_classes=spec.task != "regression")
            if not np.isfinite(own.outputs).all():
                raise TrialEnded(Ending.DIVERGED, "its predictions for the validation rows are not finite")
            own = manifest.as_stored(folder, own)
            own = replace(own, truth=after(own.truth), outputs=after(own.outputs)) if after else own
            self._folds.append(manifest.judged(folder, own, cast(Target, self._first.targets)))
        if before or after:
            inputs = keras.Input(spec.input_shape)
            model = keras.Model(inputs, _changed(model(_changed(inputs, before)), after))
        self._session.save(model, path)
        if reason := read_note(path, NO_CONFIG):
            raise UsageError(f"{_PURPOSE} needs models that Keras can save ({reason}). Give it a get_config().")

    def finish(self) -> None:
        if self._folds and self._first:
            self._first.problem.for_ensemble(HeldOut.joined(self._folds)).write(self._files.held_out)


def _changed(x: keras.KerasTensor, change: Affine | None) -> keras.KerasTensor:
    if change is None:
        return x
    # In 32 bits, whatever the space has chosen for its own layers.
    y = keras.layers.Rescaling(change.scale.tolist(), change.offset.tolist(), dtype="float32")(x)
    if change.fill is None:
        return y
    return y + keras.layers.Rescaling(change.fill.tolist(), dtype="float32")(keras.ops.take(x, change.flags, axis=-1))


def _for_prediction(model: keras.Model, spec: Spec) -> keras.Model:
    """Give the same layers without the optimizer, which is twice their size, and with probabilities for logits."""
    if isinstance(model, keras.Function):
        inputs, outputs = model.input, keras.tree.flatten(model.output)[0]
    else:
        inputs = map_leaves(keras.Input, spec.input_shape)
        outputs = model(inputs)
    return keras.Model(inputs, activation_for(model, outputs.shape[-1])(outputs))
