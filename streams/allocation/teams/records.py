"""What the engine stores about teams. All else follows from the quotas and the ledger."""

import math
from typing import NamedTuple

_LN_2 = 0.6931471805599453


class PastUse(NamedTuple):
    """What a team has borrowed of its pool's main resource, as an average in which older use counts for less."""

    average: int = 0  # up to `since`
    since: int = 0
    borrowed: int = 0  # from then on

    def until(self, now: int, half_life: int, decay_from: int | None = None) -> "PastUse":
        """The older part decays only with `decay_from`. All teams' does so at once, so that their order stays put."""
        older = self.average if decay_from is None else self.average * _left_after(now - decay_from, half_life)
        newer = self.borrowed * (1 - _left_after(now - self.since, half_life))
        return PastUse(int(older + newer) if half_life else 0, now, self.borrowed)


class QuotaHold(NamedTuple):
    """A part of a team's limit that smaller pods may not take, since a larger pod or gang has waited long for it."""

    team: str  # the key of the one whose limit it is
    resource: str
    amount: int
    needed_at: int  # the latest review at which the limit was in its way


class TeamClock(NamedTuple):
    decayed_at: int = 0
    wants_reclaim: bool = False  # a pod within its guarantee has found no victims
    reclaim_at: int | None = None  # when such pods try again
    review_at: int | None = None  # when the held quota is looked at again


def _left_after(time: int, half_life: int) -> float:
    """2 to the power of -time/half_life. It is a Padé approximant, since machines differ in the last bit of `pow`."""
    if not half_life:
        return 0.0
    halvings, rest = divmod(max(0, time), half_life)
    x = _LN_2 * rest / half_life
    even, odd = 120 + 12 * x * x, 60 * x + x * x * x
    return math.ldexp((even - odd) / (even + odd), -min(halvings, 100))
