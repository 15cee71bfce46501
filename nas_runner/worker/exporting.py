"""Write a predictor as a Keras file, as code or as a picture."""

from collections.abc import Callable

import keras

from nas_runner.protocol import ExportTask
from nas_runner.utils.model_notes import BATCH_SIZE, read_note
from nas_runner.worker.code.program import program_for
from nas_runner.worker.code.values import Expressions
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.picture import picture_of
from nas_runner.worker.serving import assemble, load_member, own_definitions


def export(task: ExportTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("saving")
    _WRITERS[task.output.suffix](task)


def _keras_file(task: ExportTask) -> None:
    assemble(task.predictor).save(task.output)


def _code(task: ExportTask) -> None:
    predictor, space = task.predictor, task.predictor.space
    assert space is not None
    custom = own_definitions(space)
    keras.config.enable_unsafe_deserialization()  # for the lambdas of the user's own model
    with keras.saving.custom_object_scope(custom):
        trained = keras.saving.load_model(task.trained) if task.trained else None
        model = load_member(predictor.members[0].model, space) if predictor.is_its_first_model else assemble(predictor)
        batch_size = int((task.trained and read_note(task.trained, BATCH_SIZE)) or 0)
        task.output.write_text(program_for(model, trained, batch_size, Expressions(space, custom)), "utf-8")


def _picture(task: ExportTask) -> None:
    task.output.write_text(picture_of(load_member(task.predictor.members[0].model, task.predictor.space)), "utf-8")


_WRITERS: dict[str, Callable[[ExportTask], None]] = {".keras": _keras_file, ".py": _code, ".svg": _picture}
