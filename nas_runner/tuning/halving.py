"""Successive halving that learns from the curves how early a trial can be judged.

A rung is a share of a trial's training. A trial stops there unless it is among the best few that have come so far (Li
et al., 2020). A rung counts only while the order at it foretells the order at the next, which it does not where
networks start slowly, or differ only by luck.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nas_runner.jobs.protocol import FIRST_RUNG

_TRUSTED_FROM = 1 / 9  # a later rung counts until the curves speak against it, an earlier one once they speak for it
_TRUST = 3  # as much as this many pairs of trials that kept their order
_KEPT_FOR_EACH_SWAPPED = 2
_NEARLY_DONE = 0.75
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Curve:
    shares: list[float]  # of its training that was done at each report
    losses: list[float]
    is_whole: bool = False  # it was not cut short, so its last loss is its final one

    def at_rung(self, share: float) -> float | None:
        """Give the first loss from this share on; None if the trial did not get there."""
        place = self.reports_before(share)
        if place < len(self.losses):
            return self.losses[place]
        return self.losses[-1] if self.is_whole else None

    def reports_before(self, share: float) -> int:
        return bisect_left(self.shares, share - _ROUNDING)

    def by(self, share: float) -> float:
        """Give the last loss up to this share."""
        return self.losses[max(0, bisect_right(self.shares, share + _ROUNDING) - 1)]


@dataclass(frozen=True)
class Halving:
    rungs: tuple[float, ...] = (FIRST_RUNG, 1 / 18, 1 / 6, 1 / 2)
    one_in: int = 4  # goes on at each
    fewest: int = 1  # that go on

    def should_stop(self, own: Curve, peers: Sequence[Curve]) -> bool:
        share = own.shares[-1]
        passed = [rung for rung in self.rungs if rung <= share + _ROUNDING]
        if not passed or share > _NEARLY_DONE:
            return False
        rung, loss = passed[-1], own.at_rung(passed[-1])
        reached = [(peer, theirs) for peer in peers if (theirs := peer.at_rung(rung)) is not None]
        room = max(self.fewest, (len(reached) + 1) // self.one_in)
        # It is asked again between two rungs, when more peers may have come. It stays if it has caught up since.
        was_behind = loss is not None and sum(theirs < loss for _, theirs in reached) >= room
        is_behind = was_behind and sum(peer.by(share) < own.losses[-1] for peer, _ in reached) >= room
        return is_behind and self._foretells(rung, peers)

    def _foretells(self, rung: float, peers: Sequence[Curve]) -> bool:
        following = next((later for later in self.rungs if later > rung), 1.0)
        # A short curve may have one report for both rungs, which shows nothing.
        telling = [peer for peer in peers if peer.reports_before(rung) < peer.reports_before(following)]
        went_on = [(peer.at_rung(rung), later) for peer in telling if (later := peer.at_rung(following)) is not None]
        early, late = (np.sign(each[:, None] - each) for each in np.array(went_on, float).reshape(-1, 2).T)
        kept, swapped = (np.count_nonzero(early * late == sign) // 2 for sign in (1, -1))
        kept += _TRUST if rung >= _TRUSTED_FROM else 0
        return bool(kept > 0 and kept >= _KEPT_FOR_EACH_SWAPPED * swapped)


# An ensemble gains from the second best too, and its members learn at unlike speeds. A fifth is one of five folds.
FOR_AN_ENSEMBLE = Halving((1 / 5, 1 / 2), one_in=2, fewest=2)
