"""Make a new answer from a study's last one, by training again."""

import logging
import time
import uuid
from dataclasses import replace
from pathlib import Path

from nas_runner.answer.choosing import choose, of_trial
from nas_runner.answer.current import answer_of, newer_choice, store_answer
from nas_runner.answer.ensemble import held_out_of
from nas_runner.answer.files import predictor_for, remove_unused
from nas_runner.answer.latest import with_latest_rows
from nas_runner.answer.record import Answer
from nas_runner.answer.refit import Refit
from nas_runner.answer.retrain_ensemble import EnsembleRetraining
from nas_runner.answer.retrain_trial import TrialRetraining
from nas_runner.answer.trainings import Trainings
from nas_runner.data.fingerprint import fingerprint
from nas_runner.data.manifest import Manifest
from nas_runner.data.partitions import SMALL_ROWS
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.errors import UsageError
from nas_runner.jobs import inputs
from nas_runner.jobs.ensure_data import ensure_data
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.runner import own_isolation
from nas_runner.jobs.slots import slots_for
from nas_runner.options.calls import Overrides
from nas_runner.options.option import flag
from nas_runner.options.table import RetrainOptions
from nas_runner.store.study import StoredStudy
from nas_runner.utils.stored import from_stored

_log = logging.getLogger("nas_runner")


def retrain(stored: StoredStudy, overrides: Overrides) -> None:
    began, options, last = time.time(), from_stored(RetrainOptions, overrides), answer_of(stored)
    if last is None:
        raise UsageError(f"The study '{stored.name}' has no complete trial that nas-runner ran. Search first.")
    if options.trial is not None and options.trial not in stored.ranked():
        raise UsageError(
            f"Trial {options.trial} is not a complete trial of '{stored.name}'. See {stored.command('show')}."
        )
    settings, space, origin = inputs.stored_inputs(stored)
    if options.data and options.data == settings.data and not (last.later_data or origin.changed_sources()):
        options = replace(options, data=None)  # it is the study's own
    elif last.later_data and not options.data:
        raise UsageError(
            f"The answer of '{stored.name}' was fitted to later data than the study's own. Say with --data FILE which "
            "to train on."
        )
    in_use, last = last, _to_build_on(stored, last, options)
    kind = EnsembleRetraining if last.ensemble and options.trial is None else TrialRetraining
    for name in overrides.keys() & {"top", "seeds", "ensemble"}:
        if options.data:
            _log.warning(f"{flag(name)} has no effect beside --data, which trains the models that the answer has.")
        elif kind is EnsembleRetraining:
            _log.warning(
                f"{flag(name)} has no effect, since the whole ensemble is retrained. --trial N retrains one trial."
            )
    settings, folder = replace(settings, workers=options.workers, trials=None), stored.folder
    folder.create()
    folder.clear_drafts()
    inputs.keep_version(stored, space)
    with (
        own_isolation(space.program(settings.backend, Path(origin.directory), folder.log("template"))) as isolation,
        Gpus() as gpus,
    ):
        if not options.data:
            ensure_data(settings, space, origin, folder, isolation)
        manifest = Manifest.read(folder.data)
        rows = manifest.rows if manifest else {}
        can_join = space.kind.is_native and {"train", "validation"} <= rows.keys()
        if options.all_data and not (can_join or options.data):
            raise UsageError("--all-data needs a space with arrays that nas-runner holds, not a script or a pipeline.")
        isolation.wait_until_ready()
        slots, deadline = slots_for(settings, gpus, isolation), options.timeout and began + options.timeout
        plan = Plan(settings, space, folder, slots, deadline, origin.probe_seconds)
        is_small = can_join and rows["train"] <= SMALL_ROWS
        trainings = Trainings(stored, plan, isolation)
        parts = stored, plan, options, trainings
        retraining = Refit(*parts, in_use) if options.data else kind(*parts, is_small=is_small)
        # A folder of its own, so that the last answer stays whole until the new one is stored.
        models = folder.retrained / uuid.uuid4().hex[:8]
        models.mkdir(parents=True)
        answer = retraining.run(last.as_validated(), models)
        if settings.learns_from_latest_rows and can_join and options.all_data is None:
            answer = with_latest_rows(stored, answer, trainings, models)
    stored.files.share(models)
    store_answer(stored, answer)
    if options.data and options.data == settings.data:  # it has grown in place, and the trials keep the study's copy
        origin.sources[options.data] = fingerprint(Path(options.data))
        stored.update(stored.settings, origin)
    stored.set_result("retrained", None)  # as format 2 named the models that are removed now
    remove_unused(stored, answer)


def _to_build_on(stored: StoredStudy, last: Answer, options: RetrainOptions) -> Answer:
    if options.data and options.trial is not None:
        return replace(of_trial(stored, options.trial), chosen_from=last.chosen_from, choice=last.choice)
    if options.data:
        return newer_choice(stored, last) or last
    return (choose(stored) or last) if last.retrained and not _is_a_whole_ensemble(stored, last) else last


def _is_a_whole_ensemble(stored: StoredStudy, answer: Answer) -> bool:
    try:
        predictor_for(stored, answer)
    except UsageError:
        return False
    return held_out_of(stored, answer) is not None
