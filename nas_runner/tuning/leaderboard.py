"""Know the values of the complete trials, and which of them lead, without asking the database each time."""

from nas_runner.options.settings.settings import Settings
from nas_runner.store.ranking import ranked
from nas_runner.store.study import StoredStudy

_TOP = 3


class Leaderboard:
    def __init__(self, stored: StoredStudy, settings: Settings) -> None:
        self.values: dict[int, list[float]] = {}
        self.order: list[int] = []
        self._stored, self._directions = stored, settings.direction
        self.refresh()

    @property
    def top(self) -> list[tuple[int, float]]:
        return [(number, self.values[number][0]) for number in self.order[:_TOP]]

    def refresh(self) -> None:
        """Read the values again, since other runners may have finished trials."""
        self.values = self._stored.optuna.values()
        self.order = ranked(self.values, self._directions)

    def add(self, trial: int, values: list[float]) -> None:
        self.values[trial] = values
        self.order = ranked(self.values, self._directions)
