"""Run the code that follows a script's own search, once ours has taken its place."""

import codecs
import logging
import sys
from pathlib import Path

import optuna

from nas_runner.answer.jobs import model_jobs
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.inputs import stored_inputs
from nas_runner.jobs.protocol import RestOfScriptTask
from nas_runner.jobs.slots import side_slot
from nas_runner.store.study import StoredStudy

_log = logging.getLogger("nas_runner")


def run_rest_of_script(study: StoredStudy, new: set[int]) -> None:
    """Pass on what it prints. Its failure is only a warning, since the study is whole."""
    settings, space, origin = stored_inputs(study)
    trials = optuna.load_study(study_name=study.name, storage=study.storage).trials
    models = {number: study.folder.model(number) for number in study.kept_models()}
    for path in models.values():
        study.files.fetch(path)
    _log.info(f"Running the code that follows the search in {space.source.path.name}.")
    with (
        model_jobs(settings.backend, Path(origin.directory)) as jobs,
        (output := jobs.scratch / "output").open("w+b") as printed,
    ):
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def pass_on(*_: object) -> None:
            print(decoder.decode(printed.read()), end="", file=sys.stdout, flush=True)

        task = RestOfScriptTask(space.source, trials, study.ranked(), models, new, output)
        try:
            jobs.run("The code after the script's search", task, side_slot(settings), pass_on)
        except (UsageError, SearchError) as error:
            _log.warning(f"{error}\nThe study itself is not affected.")
        pass_on()
