"""Train a forecast's models again with the latest rows, which validation kept from them."""

import logging
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

from nas_runner.answer.current import answer_of, store_answer
from nas_runner.answer.files import remove_unused
from nas_runner.answer.record import Answer
from nas_runner.answer.trainings import Trainings
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.isolation.base import Isolation
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.protocol import MemberFiles
from nas_runner.store.study import StoredStudy
from nas_runner.utils.words import counted

TIME_SHARE = 0.3  # of a search's --timeout, which is kept back for this
_log = logging.getLogger("nas_runner")


def learn_from_latest_rows(study: StoredStudy, plan: Plan, isolation: Isolation) -> None:
    """End a search so. If that fails, the search's own models stay."""
    answer = answer_of(study)
    if answer is None or all(member.latest or member.saw_validation for member in answer.members):
        return
    folder = study.folder.retrained / uuid.uuid4().hex[:8]
    folder.mkdir(parents=True)
    try:
        answer = with_latest_rows(study, answer, Trainings(study, plan, isolation), folder)
    except (UsageError, SearchError) as error:
        _log.warning(f"The final model has not learned from the latest rows. {error}")
    study.files.share(folder)
    store_answer(study, answer)
    remove_unused(study, answer)


def with_latest_rows(study: StoredStudy, answer: Answer, trainings: Trainings, folder: Path) -> Answer:
    """The answer keeps its scores and its intervals, which are of models that had not seen those rows."""
    members, tasks = list(answer.members), {}
    for place, member in enumerate(members):
        if not (member.latest or member.saw_validation):
            task = trainings.up_to_its_best(member, f"latest {member.model}", None)
            tasks[place] = replace(task, members=MemberFiles(folder, member.trial) if answer.ensemble else None)
    if not tasks:
        return answer
    _log.info(f"Training {counted(len(tasks), 'model')} again, with the latest rows too.")
    labelled = {f"Trial {task.number}, model {place},": task for place, task in tasks.items()}
    finals, stayed = trainings.run(labelled, work=2), 0
    for place, task in tasks.items():
        if model := trainings.finished_model(task, finals):
            name = study.folder.name_of(shutil.copyfile(model, folder / f"latest-{place}.keras"))
            members[place] = replace(members[place], latest=name)
        else:
            stayed += 1
    if stayed:
        _log.info(f"{stayed} of them could not be finished, and stay as they were. {study.command('resume')} goes on.")
    return replace(answer, members=members)
