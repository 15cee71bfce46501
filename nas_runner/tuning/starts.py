"""Decide which configurations a study tries first, and keep that list so that a resumed study goes on with it."""

from dataclasses import dataclass
from pathlib import Path

from nas_runner.api.results import Params
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import FAMILY
from nas_runner.store.study import StoredStudy
from nas_runner.utils.stored import from_stored, to_stored

_BEST_TAKEN = 3


@dataclass(frozen=True)
class StartList:
    params: list[Params]
    first: int = 0  # the trial that gets the first of them
    study: str | None = None  # that --warm-start named


def best_params_of(other: StoredStudy) -> StartList:
    """Read another study's best parameters, by names that serve for one space and for a list alike."""
    best = [other.params(number) for number in other.ranked()[:_BEST_TAKEN]]
    if not best:
        raise UsageError(f"--warm-start '{other.name}' has no complete trial to start from. Name another study.")
    if other.key and other.settings.families:
        best = [{name.partition(".")[2] or name: value for name, value in params.items()} for params in best]
    elif other.key:
        best = [{FAMILY: Path(other.settings.space).stem} | params for params in best]
    return StartList(best, study=other.name)


def settle_starts(stored: StoredStudy, portfolio: tuple[Params, ...], warm: StartList | None) -> None:
    with stored.turn():
        earlier, count = stored_starts(stored), sum(stored.optuna.state_counts().values())
        params = [] if count else list(portfolio)
        if warm and warm.study != earlier.study:
            stored.set_result("starts", to_stored(StartList([*warm.params, *params], count, warm.study)))
        elif params and not earlier.params:
            stored.set_result("starts", to_stored(StartList(params)))


def stored_starts(stored: StoredStudy) -> StartList:
    return from_stored(StartList, stored.result("starts") or {"params": []})
