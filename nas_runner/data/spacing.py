"""How far apart in time a log's rows are, and how many of them make a season. Times are days since 1970."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.utils.words import counted

_MONTH = 365.2425 / 12
_MILLISECONDS_A_DAY = 86_400_000
_UNITS = {"month": _MONTH, "week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86_400}
_LEAST_CORRELATION = 0.3  # at which changes count as repeating themselves
_MOST_ROWS_CORRELATED = 5000
_FEWEST_CYCLES, _LONGEST_CYCLE, _CHANCE = 2, 7 * 1440, 0.01  # for opening hours


@dataclass(frozen=True)
class Opening:
    """The steps of a cycle, such as a week, at which there are rows. Steps are counted from `phase` days after 1970."""

    phase: float
    cycle: int
    steps: tuple[int, ...]

    def count_before(self, steps: Array) -> Array:
        return np.asarray(steps // self.cycle * len(self.steps) + np.searchsorted(self.steps, steps % self.cycle))

    def step_after(self, counts: Array) -> Array:
        """Find the open step that has so many before it."""
        return np.asarray(counts // len(self.steps) * self.cycle + np.array(self.steps)[counts % len(self.steps)])


@dataclass(frozen=True)
class Spacing:
    days: float
    skips_weekends: bool = False
    day_offset: float = 0.0  # added to a time to find its weekday, since midnight in the east is the day before in UTC
    opening: Opening | None = None  # if some steps of each week or day never have a row

    @classmethod
    def of(cls, times: Array, series: Array) -> Self | None:
        """Find the usual step between the sorted rows of one series. None if no two have different times."""
        steps = np.diff(times)[np.diff(series) == 0]
        steps = np.sort(steps[steps > 0])
        if not len(steps):
            return None
        days = max(1, round(float(steps[(len(steps) - 1) // 2]) * _MILLISECONDS_A_DAY)) / _MILLISECONDS_A_DAY
        months = round(days / _MONTH)
        # Months differ in length, but rows that are always four weeks apart are no months.
        if months and abs(days - months * _MONTH) < 2.5 and np.isclose(steps, days).mean() < 0.9:
            return cls(months * _MONTH)
        for offset in (0.0, 0.6) if days == 1 and np.ptp(times) > 14 else ():
            if np.is_busday(_dates(times + offset)).all():
                return cls(days, skips_weekends=True, day_offset=offset)
        return cls(days)

    def with_opening(self, times: Array) -> Self:
        """Find the times of the week, or else of the day, that lack a row too steadily for that to be chance."""
        phase = float(times[0] % self.days)
        steps = np.unique(self._steps_from(phase, times))
        for period in (7, 1):
            cycle, rounds = round(period / self.days), np.ptp(times) // period
            if not (1 < cycle <= _LONGEST_CYCLE and np.isclose(cycle * self.days, period)):
                continue
            opening = Opening(phase, cycle, tuple(np.unique(steps % cycle).tolist()))
            missing = 1 - len(steps) / (np.ptp(opening.count_before(steps)) + 1)
            is_closed_at_times = len(opening.steps) < (5 if self.skips_weekends else cycle)
            if is_closed_at_times and is_no_chance(missing, rounds, cycle):
                return type(self)(self.days, opening=opening)
        return self

    def is_closed(self, times: Array) -> Array:
        if not self.opening:
            return np.zeros(len(times), bool)
        return ~np.isin(self._steps_from(self.opening.phase, times) % self.opening.cycle, self.opening.steps)

    @property
    def months(self) -> int | None:
        count = round(self.days / _MONTH)
        return count if self.days == count * _MONTH else None

    @property
    def season(self) -> int | None:
        """The rows of a day, a week or a year: whichever is the shortest that holds several."""
        if self.skips_weekends:
            return 5
        if self.opening:
            days = np.unique(np.array(self.opening.steps) // max(1, round(1 / self.days)), return_counts=True)[1]
            return int(days[0]) if days[0] > 1 and (days == days[0]).all() else len(self.opening.steps)
        for period in (1, 7, 12 * _MONTH):
            rows = period / self.days
            if rows > 1.5 and abs(rows - round(rows)) < 0.2:
                return round(rows)
        return None

    def steps_between(self, starts: Array, times: Array) -> Array:
        """Count the steps from each start to its time, rounded, since clocks are not exact."""
        if self.skips_weekends:
            return np.busday_count(_dates(starts + self.day_offset), _dates(times + self.day_offset))
        if opening := self.opening:
            first, last = (opening.count_before(self._steps_from(opening.phase, own)) for own in (starts, times))
            return np.asarray(last - first)
        return self._steps_from(starts, times)

    def after(self, times: Array, steps: Array) -> Array:
        if self.skips_weekends:
            dates = _dates(times + self.day_offset)
            return np.asarray(
                times + (np.busday_offset(dates, steps, roll="backward") - dates).astype(int) * (steps != 0)
            )
        if opening := self.opening:
            own = self._steps_from(opening.phase, times)
            steps = opening.step_after(opening.count_before(own) + steps) - own
        return np.asarray(times + steps * self.days)

    def _steps_from(self, start: Array | float, times: Array) -> Array:
        return np.asarray(np.round((times - start) / self.days), int)

    def __str__(self) -> str:
        if self.skips_weekends:
            return "1 weekday"
        for name, days in _UNITS.items():
            if round(self.days / days, 6) % 1 == 0 and self.days > days / 2:
                return counted(round(self.days / days), name)
        return f"{self.days * 86_400:.6g} seconds"


def is_no_chance(missing: Array | float, rounds: Array, cycle: int) -> Array:
    """Say whether a step that lacks a row in each of so many cycles is shut, where this share of other rows lack."""
    return np.asarray((rounds >= _FEWEST_CYCLES) & (missing**rounds * cycle < _CHANCE))


def season_in(values: Array, most: int) -> int | None:
    """Find after how many rows, up to `most`, the changes of a column repeat themselves; None if they do not."""
    changes = np.nan_to_num(np.diff(values[:_MOST_ROWS_CORRELATED]))
    lags = np.arange(1, min(most, len(changes) // 3) + 1)
    if len(lags) < 2 or not changes.std():
        return None
    changes = (changes - changes.mean()) / changes.std()
    correlations = np.array([changes[lag:] @ changes[:-lag] for lag in lags]) / len(changes)
    # A smooth curve is most like itself a row later, so look only beyond the first lag at which it is unlike.
    candidates = np.where(np.maximum.accumulate(correlations < 0), correlations, 0)
    return int(lags[candidates.argmax()]) if candidates.max() > _LEAST_CORRELATION else None


def _dates(times: Array) -> Array:
    return np.floor(times).astype(int).astype("datetime64[D]")
