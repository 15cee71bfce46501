"""Run one trial where a debugger can reach it."""

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, cast

from nas_runner.api.common import DataLike, Several, SpaceLike, StudyLike, opened, quiet_optuna, study_name_for
from nas_runner.api.results import Debugged, Params
from nas_runner.errors import UsageError
from nas_runner.options.calls import overrides_among, public
from nas_runner.options.defaults import STORAGE
from nas_runner.options.option import flag
from nas_runner.views.notebook import shown

if TYPE_CHECKING:
    from nas_runner.store.study import StoredStudy


@public
def debug(
    study: StudyLike | SpaceLike,
    *,
    trial: int | None = None,
    params: str | Params | None = None,
    epochs: int | None = None,
    pdb: bool = False,
    data: DataLike = None,
    target: Several[str] | None = None,
    task: str | None = None,
    drop: Several[str] | None = None,
    na_value: Several[str | float] | None = None,
    type: Several[str] | dict[str, str] | None = None,
    scale: str | None = None,
    group: Several[str] | None = None,
    forecast: int | None = None,
    known: Several[str] | None = None,
    window: int | None = None,
    horizon: int | None = None,
    backend: str | None = None,
    seed: int | None = None,
    storage: str = STORAGE,
) -> Debugged:
    """Run one trial in this process, where print, pdb and an IDE work. Nothing is stored."""
    of_a_space = overrides_among(locals() | dict.fromkeys(("trial", "params", "epochs", "pdb")))
    from nas_runner.api.debug_trial import DebugTrial
    from nas_runner.jobs.given import as_files
    from nas_runner.views.live import live_view
    from nas_runner.views.trial import print_debugged

    if trial is not None and of_a_space:
        raise UsageError(f"A study's trial runs with its own data and seed. Leave out {flag(next(iter(of_a_space)))}.")
    changes = {name: value for entry in cast(list[Params], params or []) for name, value in entry.items()}
    with quiet_optuna(), live_view(quiet=False), ExitStack() as stack:
        stored = None if of_a_space else _study_of(study, storage, stack, is_needed=trial is not None)
        if stored:
            wanted = DebugTrial.of_study(stored, trial, epochs)
        else:
            given = of_a_space | {"space": study} | ({"epochs": epochs} if epochs else {})
            wanted = DebugTrial.of_space(stack.enter_context(as_files(given)))
        return shown(wanted.run(changes, post_mortem=pdb), print_debugged)


def _study_of(name: object, storage: str, stack: ExitStack, *, is_needed: bool) -> "StoredStudy | None":
    if is_needed:  # then a space stands for the study that is named after it
        database = stack.enter_context(opened(storage))
        return database.find(str(name)) or database.get(study_name_for(name, None))
    with suppress(UsageError):  # there may be no database yet
        return stack.enter_context(opened(storage)).find(str(name))
    return None
