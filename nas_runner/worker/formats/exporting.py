"""Write a predictor to a file, and say what that file should answer."""

import shutil

import keras
import numpy as np

from nas_runner.data.nested import Array, Nested
from nas_runner.jobs.protocol import Exported, ExportTask
from nas_runner.options.formats import CODE, KERAS, PICTURE
from nas_runner.utils.model_notes import BATCH_SIZE, read_note
from nas_runner.worker.arrays import as_array
from nas_runner.worker.assembly import assemble, in_order
from nas_runner.worker.code.program import program_for
from nas_runner.worker.code.values import Expressions
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.formats.examples import calibration_rows, examples_for
from nas_runner.worker.formats.own_code import move_code_out
from nas_runner.worker.formats.runtimes import as_tensors
from nas_runner.worker.loading import custom_objects, load_member, load_members
from nas_runner.worker.picture import picture_of


def export(task: ExportTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("saving")
    if writer := {CODE: _code, PICTURE: _picture}.get(task.format):
        task.output.write_text(writer(task), "utf-8")
    else:
        supervisor.send(_trained_model(task))


def _trained_model(task: ExportTask) -> Exported:
    predictor, path, members = task.predictor, task.output, load_members(task.predictor)
    network = assemble(predictor, members, takes_raw=False)
    examples = examples_for(task, network)
    model = network if predictor.takes_encoded else assemble(predictor, members, resizes=task.format.holds_text)
    x, inputs = examples.given, None

    def answers(each: keras.Model, rows: Nested[Array]) -> list[Array]:
        return [*map(as_array, keras.tree.flatten(each(as_tensors(rows), training=False)))]

    outputs, again = (answers(network, examples.encoded) for _ in range(2))
    is_random = not all(np.allclose(*pair, atol=1e-6, equal_nan=True) for pair in zip(outputs, again, strict=True))
    if task.format == KERAS and predictor.is_its_first_model:
        shutil.copyfile(predictor.members[0].model, path)  # with its optimizer, and its own layout of outputs
        own = members[0](as_tensors(in_order(examples.encoded, members[0])), training=False)
        outputs = outputs if len(outputs) == 1 else [*map(as_array, keras.tree.flatten(own))]
    elif task.format == KERAS:
        model.save(path)
        inputs = {"input": [*model.input.shape]} if predictor.takes_encoded else None
    else:
        from nas_runner.worker.backends.tensorflow import deployed  # on which these formats' jobs run

        rows = calibration_rows(task, network) if task.quantize == "all" else None
        x, inputs = deployed.write(model, path, x, rows, quantize=bool(task.quantize))
    if task.format == KERAS and predictor.space:
        custom = custom_objects(path, predictor.space)
        move_code_out(path, Expressions(predictor.space, custom), custom)
    y = None if examples.y is None else keras.tree.flatten(examples.y)
    return Exported(x, outputs, is_random, inputs, y)


def _code(task: ExportTask) -> str:
    predictor, space = task.predictor, task.predictor.space
    assert space is not None
    members = load_members(predictor)
    custom: dict[str, object] = {}
    for path in filter(None, [task.trained, *(member.model for member in predictor.members)]):
        custom |= custom_objects(path, space)
    keras.config.enable_unsafe_deserialization()  # for the lambdas of the user's own model
    with keras.saving.custom_object_scope(custom):
        trained = keras.saving.load_model(task.trained) if task.trained else None
        model = members[0] if predictor.is_its_first_model else assemble(predictor, members)
        batch_size = int((task.trained and read_note(task.trained, BATCH_SIZE)) or 0)
        return program_for(model, trained, batch_size, Expressions(space, custom))


def _picture(task: ExportTask) -> str:
    return picture_of(load_member(task.predictor.members[0].model, task.predictor))
