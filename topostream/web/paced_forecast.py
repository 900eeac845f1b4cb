"""The costly answers of a live page, which asks again at each change of the cluster."""

from collections.abc import Callable, Collection
from time import monotonic
from typing import Generic, TypeVar

from streams.allocation import Engine
from streams.inspection.estimates.estimate import TOO_NEW, Estimate
from streams.inspection.estimates.forecast import forecast
from streams.inspection.estimates.wording import without_start

_REST = 9  # times as long as the last answer took
_FREE_SECONDS = 0.05  # one that takes less costs no more than any other

_Answer = TypeVar("_Answer")


class Paced(Generic[_Answer]):
    """One answer serves all viewers for a while, so that making them takes about a tenth of the time."""

    def __init__(self) -> None:
        self._answer: _Answer
        self._due = monotonic()

    def __call__(self, make: Callable[[], _Answer]) -> _Answer:
        if (began := monotonic()) >= self._due:
            self._answer = make()
            self._due = monotonic() + _REST * (monotonic() - began - _FREE_SECONDS)
        return self._answer


class PacedForecast:
    def __init__(self) -> None:
        self._paced = Paced[dict[str, Estimate]]()

    def __call__(self, engines: Collection[Engine], now: int, uids: Collection[str]) -> dict[str, Estimate]:
        """`engines` are those of all partitions."""
        known = self._paced(lambda: {uid: each for engine in engines for uid, each in forecast(engine, now).items()})
        return {uid: known.get(uid) or without_start(TOO_NEW) for uid in uids}
