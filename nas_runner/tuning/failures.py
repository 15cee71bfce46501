"""Tell a space that is broken from one that is merely part invalid."""

from dataclasses import dataclass

from nas_runner.jobs.protocol import Finished

_TYPOS = (
    "NameError",
    "AttributeError",
    "TypeError",
    "ImportError",
    "ModuleNotFoundError",
    "UnboundLocalError",
    "KeyError",
)
# Failures in a row that stop a search. If half a space is invalid, ten come by chance once in 1,000.
_BEFORE_ANY_PARAMETER = 3
_SAME_TYPO = 5
_ANY_FAILURES = 10
_AFTER_A_SUCCESS = 40
_ALL_OF_A_RESUME = 3  # fewer may all have failed by chance


@dataclass(frozen=True)
class Failure:
    trial: int
    result: Finished
    had_parameters: bool


class FailureStreak:
    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.any_success = False

    def add(self, trial: int, result: Finished, *, had_parameters: bool) -> None:
        if result.ending.is_failure:
            self.failures.append(Failure(trial, result, had_parameters))
        else:
            self.failures.clear()
            self.any_success = True

    def is_hopeless(self) -> bool:
        count = len(self.failures)
        if self.any_success:
            return count >= _AFTER_A_SUCCESS
        if not any(failure.had_parameters for failure in self.failures):
            return count >= _BEFORE_ANY_PARAMETER
        reasons = {failure.result.reason or "" for failure in self.failures}
        return count >= (_SAME_TYPO if len(reasons) == 1 and reasons.pop().startswith(_TYPOS) else _ANY_FAILURES)

    def has_failed(self, *, has_earlier_results: bool) -> bool:
        """Say whether a run that has ended gave nothing but failures."""
        return not self.any_success and len(self.failures) >= (_ALL_OF_A_RESUME if has_earlier_results else 1)

    def describe(self) -> str:
        last = self.failures[-1]
        details = f"\n{last.result.traceback}" if last.result.traceback else f" {last.result.reason}."
        count = f"{len(self.failures)} trials in a row" if len(self.failures) > 1 else "The only trial"
        return f"{count} failed, so the search has stopped. Trial {last.trial} ({last.result.ending}):{details}"
