"""Write a study's answer in one of the formats, and hand it over once it has been checked."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nas_runner.answer.choosing import choose
from nas_runner.answer.current import require_answer
from nas_runner.answer.export.card import Card, card_text
from nas_runner.answer.export.checking import write_and_check
from nas_runner.answer.export.code_files import require_not_the_users, signed
from nas_runner.answer.export.steps import description_of, steps_outside
from nas_runner.answer.files import data_of, predictor_for
from nas_runner.answer.intervals import with_intervals
from nas_runner.answer.jobs import model_jobs
from nas_runner.answer.record import Answer
from nas_runner.api.results import Export, ModelOrigin
from nas_runner.data.splits import Split
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.protocol import ExportTask, Predictor, TrainerKind
from nas_runner.options.backends import BACKENDS, TENSORFLOW, holds_text, installed_backend
from nas_runner.options.formats import CODE, KERAS, PICTURE, Format, format_for
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import output_file
from nas_runner.utils.model_notes import NO_CONFIG, code_file_of, foreign_parts, read_config, read_note

_log = logging.getLogger("nas_runner")


def export_model(
    study: StoredStudy,
    output: Path,
    trial: int | None,
    format_name: str | None = None,
    *,
    quantize: bool = False,
    backend: str | None = None,
) -> Export:
    kind = format_for(output, format_name, quantize=quantize)
    if kind.needs_tensorflow and backend not in (None, TENSORFLOW):
        raise UsageError(
            f"Only TensorFlow writes {kind.suffix}, whatever the model was trained on. Leave out --backend."
        )
    backend = TENSORFLOW if kind.needs_tensorflow else backend or installed_backend(study.settings.backend)
    answer = require_answer(study, trial)
    if quantize:
        networks = _without_trees(study, answer, may_choose=trial is None and not answer.later_data)
        answer, quantize = networks or answer, networks is not None
    if kind is CODE:
        require_not_the_users(output)
    predictor = predictor_for(study, answer if kind is PICTURE else with_intervals(study, answer))
    origin, manifest = _origin_of(study, answer), predictor.data
    # An ensemble's members are saved without their optimizer, but its best trials are kept whole too.
    trained = study.folder.model(answer.ensemble["best_trial"]) if answer.ensemble else predictor.members[0].model
    study.files.fetch(trained)
    is_table = bool(manifest and manifest.recipe and manifest.recipe.features)
    lacks_text = bool(manifest and manifest.takes_text and not holds_text(backend) and kind is not PICTURE)
    takes_encoded = quantize or (is_table and not kind.holds_text) or lacks_text
    predictor = replace(predictor, takes_encoded=takes_encoded)
    description = output.with_name(f"{output.name}.json") if lacks_text or not kind.holds_text else None
    if lacks_text:
        _log.warning(
            f"On {BACKENDS[backend].title} a model cannot look up text, so this one takes encoded inputs. `predict` "
            "and `evaluate` encode them for you. For one that takes raw columns, export with --backend tensorflow."
        )
    steps = steps_outside(
        manifest, description.name if description and takes_encoded else None, can_resize=kind.holds_text
    )
    export: Export = {**origin, "path": str(output), "format": kind.name, "files": [], "steps": steps, "check": None}
    with _explaining_own_code(study, predictor, kind, backend), model_jobs(backend) as jobs:
        model = jobs.scratch / f"{output.stem}{kind.suffix}"
        has_test = manifest and isinstance(manifest.splits.get("test"), Split)
        has_seen_validation = answer.saw_validation or any(member.latest for member in answer.members)
        unseen = "validation" if not has_seen_validation else "test" if has_test else None
        card, trained_model = Card(manifest, backend, takes_encoded), trained if trained.exists() else None
        task = ExportTask(predictor, model, kind, card_text(origin, card), trained_model, predictor.data_folder, unseen)
        exported, export["check"] = write_and_check(jobs, task, card, quantize=quantize)
        beside = (
            {code_file_of(output): signed(code.read_text("utf-8"))} if (code := code_file_of(model)).exists() else {}
        )
        if description:
            lacking = manifest.recipe if manifest and takes_encoded else None
            beside[description] = description_of(origin, lacking, exported and exported.inputs, steps)
        if kind is CODE:
            model.write_text(signed(model.read_text("utf-8")), "utf-8")
        _hand_over(model, output, beside)
    return export | {"files": [*map(str, beside)]}


def _without_trees(study: StoredStudy, answer: Answer, *, may_choose: bool) -> Answer | None:
    """A tree holds the numbers of its columns and leaves as weights, which rounding to 8 bits would garble."""
    trees = {row.trial for row in study.rows(TrialRow, ["architecture"], trainer=TrainerKind.LEARNER.value)}
    if trees.isdisjoint(answer.trials):
        return answer
    networks = choose(study, leave_out=trees) if may_choose else None
    outcome = "chosen from the study's networks alone" if networks else "written with floats"
    _log.warning(f"Boosted trees and other learners cannot be quantized, so this model is {outcome}.")
    return networks


@contextmanager
def _explaining_own_code(study: StoredStudy, predictor: Predictor, kind: Format, backend: str) -> Iterator[None]:
    configs, own = [read_config(member.model) for member in predictor.members], study.settings.backend
    if kind is KERAS and any("'class_name': 'TorchModuleWrapper'" in str(config) for config in configs):
        raise UsageError(
            "Keras saves a TorchModuleWrapper as a pickle, which cannot be loaded safely. `predict` can use the study "
            "itself. To export the model, hold the module as an attribute of a keras.Layer of your own, and retrain."
        )
    if kind in (KERAS, CODE) and (reason := read_note(predictor.members[0].model, NO_CONFIG)):
        raise UsageError(
            f"Keras cannot write this model's architecture ({reason}). `predict` can use the study itself, and .onnx, "
            ".tflite and .savedmodel can be exported. For this format, give it a get_config(), and retrain."
        )
    try:
        yield
    except SearchError as error:
        if backend == own or not any(any(foreign_parts(config)) for config in configs):
            raise
        raise UsageError(
            f"This export runs on {BACKENDS[backend].title}, but the model has code of your own that was trained on "
            f"{BACKENDS[own].title}. Write that code in keras.ops, or export a .keras file with --backend {own}. "
            f"It failed with: {str(error).splitlines()[-1]}"
        ) from None


def _origin_of(study: StoredStudy, answer: Answer) -> ModelOrigin:
    manifest, _ = data_of(study, answer)
    return {
        "study": study.name,
        "trial": answer.trial,
        "retrained": bool(answer.retrained),
        "ensemble": len(answer.members),
        "trials": answer.trials,
        "threshold": answer.threshold,
        "metric": answer.metric,
        "value": answer.value,
        "metrics": answer.metrics,
        "classes": manifest and manifest.classes,
    }


def _hand_over(model: Path, output: Path, beside: dict[Path, str]) -> None:
    if code_file_of(output) in beside:
        require_not_the_users(code_file_of(output))
    for path, text in beside.items():
        with output_file(path) as draft:
            draft.write_text(text, "utf-8")
    with output_file(output) as draft:
        (shutil.copytree if model.is_dir() else shutil.copyfile)(model, draft)
