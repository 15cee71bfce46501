"""Write a predictor to a file, and say what that file should answer."""

import shutil

import keras
import numpy as np

from nas_runner.compat.keras_hooks import quick_saving
from nas_runner.data.nested import leaves
from nas_runner.jobs.protocol import Exported, ExportTask, Written
from nas_runner.options.formats import CODE, KERAS, PICTURE
from nas_runner.utils.model_notes import BATCH_SIZE, CARD, add_notes, may_answer_at_random, read_note
from nas_runner.utils.packed_weights import unpacked
from nas_runner.worker.assembly import assemble
from nas_runner.worker.code.program import program_for
from nas_runner.worker.code.values import Expressions
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.formats.examples import calibration_rows, examples_for
from nas_runner.worker.formats.own_code import move_code_out
from nas_runner.worker.loading import custom_objects, load_member, load_members
from nas_runner.worker.picture import picture_of
from nas_runner.worker.serving import plain_call


def export(task: ExportTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("saving")
    if task.format == PICTURE:
        first = load_member(task.predictor.members[0].model, task.predictor)
        task.output.write_text(picture_of(first), "utf-8")
    elif task.format == CODE:
        task.output.write_text(_code(task, load_members(task.predictor, supervisor)), "utf-8")
    else:
        supervisor.send(_trained_model(task, load_members(task.predictor, supervisor), supervisor))


def _trained_model(task: ExportTask, members: list[keras.Model], supervisor: SupervisorConnection) -> Exported:
    predictor, path, inputs = task.predictor, task.output, None
    # Here each member runs whole, so that the check covers what they share in the file too.
    network = assemble(predictor, members, takes_raw=False, shares=False)
    examples = examples_for(task, network)
    model = assemble(predictor, members, resizes=task.format.holds_text)
    if task.format == KERAS and predictor.is_its_first_model:
        with unpacked(predictor.members[0].model) as whole:
            shutil.copyfile(whole, path)  # with its optimizer, and its own layout of outputs
    elif task.format == KERAS:
        with quick_saving():
            model.save(path)
        inputs = {"input": [*model.input.shape]} if predictor.takes_encoded else None
    else:
        from nas_runner.worker.backends.tensorflow import deployed  # on which these formats' jobs run

        rows = calibration_rows(task, network) if task.quantize == "all" else None
        inputs = deployed.write(model, path, task.card, rows, quantize=bool(task.quantize))
    if task.format == KERAS and predictor.space:
        custom = custom_objects(path, predictor.space)
        move_code_out(path, Expressions(predictor.space, custom), custom)
    if task.format == KERAS:
        add_notes(path, {CARD: task.card})
    supervisor.send(Written(examples.given))  # so that its check begins at once
    call = plain_call(network, predictor.data)
    outputs, is_random = call(examples.encoded), False
    if any(may_answer_at_random(member.model) for member in predictor.members):
        pairs = zip(outputs, call(examples.encoded), strict=True)
        is_random = not all(np.allclose(*pair, atol=1e-6, equal_nan=True) for pair in pairs)
    return Exported(outputs, is_random, inputs, None if examples.y is None else leaves(examples.y))


def _code(task: ExportTask, members: list[keras.Model]) -> str:
    predictor, space = task.predictor, task.predictor.space
    assert space is not None
    custom: dict[str, object] = {}
    for path in filter(None, [task.trained, *(member.model for member in predictor.members)]):
        custom |= custom_objects(path, space)
    keras.config.enable_unsafe_deserialization()  # for the lambdas of the user's own model
    with keras.saving.custom_object_scope(custom):
        trained = keras.saving.load_model(task.trained) if task.trained else None
        model = members[0] if predictor.is_its_first_model else assemble(predictor, members, shares=False)
        batch_size = int((task.trained and read_note(task.trained, BATCH_SIZE)) or 0)
        return program_for(model, trained, batch_size, Expressions(space, custom))
