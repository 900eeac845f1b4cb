"""The estimates of a live page, which asks again at each change of the cluster."""

from collections.abc import Collection
from time import monotonic

from streams.allocation import Engine
from streams.inspection.estimates.estimate import TOO_NEW, Estimate
from streams.inspection.estimates.forecast import forecast
from streams.inspection.estimates.wording import without_start

_REST = 9  # times as long as the last forecast took
_FREE_SECONDS = 0.05  # a forecast that takes less costs no more than any other answer


class PacedForecast:
    """One forecast serves all pods and viewers for a while, so that forecasts take about a tenth of the time."""

    def __init__(self) -> None:
        self._estimates: dict[str, Estimate] = {}
        self._due = monotonic()

    def __call__(self, engine: Engine, now: int, uids: Collection[str]) -> dict[str, Estimate]:
        if (began := monotonic()) >= self._due:
            self._estimates = forecast(engine, now)
            self._due = monotonic() + _REST * (monotonic() - began - _FREE_SECONDS)
        return {uid: self._estimates.get(uid) or without_start(TOO_NEW) for uid in uids}
