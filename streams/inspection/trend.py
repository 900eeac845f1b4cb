"""A few figures over time, in bounded memory."""

from collections.abc import Sequence
from itertools import pairwise

from streams.allocation import Engine

GPU_USED, GPU_TOTAL, WAITING, FREE_NODES = range(4)

_MOST_POINTS = 480


def figures_of(engine: Engine) -> tuple[int, ...]:
    return *engine.gpu_percent(), engine.state.count_waiting(), engine.free_gpu_nodes()


class Trend:
    """Stores integrals over time, so that dropping points loses detail but never changes a mean."""

    def __init__(self) -> None:
        self.latest: Sequence[int] = ()
        self._now, self._sums = 0, list[int]()
        self._points: list[tuple[int, list[int]]] = []
        self._gap = 1

    @property
    def span(self) -> tuple[int, int] | None:
        return (self._points[0][0], self._now) if self._points else None

    def add(self, now: int, figures: Sequence[int]) -> None:
        if self._points:
            passed = now - self._now
            self._sums = [total + each * passed for total, each in zip(self._sums, self.latest, strict=True)]
        else:
            self._sums = [0] * len(figures)
        self._now, self.latest = now, figures
        if not self._points or now - self._points[-1][0] >= self._gap:
            self._points.append((now, self._sums))
            if len(self._points) > _MOST_POINTS:
                self._thin()

    def mean(self, figure: int) -> float:
        """The time-weighted mean, or the last value if no time has passed."""
        start, end = self.span or (0, 0)
        return self._sums[figure] / (end - start) if end > start else self.latest[figure] if self.latest else 0

    def series(self) -> list[tuple[int, list[float]]]:
        """Each time, with the means from then until the next time. The last point has the final values."""
        steps = (pair for pair in pairwise([*self._points, (self._now, self._sums)]) if pair[1][0] > pair[0][0])
        means = [
            (start, [(high - low) / (end - start) for low, high in zip(before, after, strict=True)])
            for (start, before), (end, after) in steps
        ]
        return [*means, (self._now, list(self.latest))] if self._points else []

    def _thin(self) -> None:
        self._gap = 2 * (self._now - self._points[0][0]) // _MOST_POINTS + 1
        kept = self._points[:1]
        for point in self._points:
            if point[0] - kept[-1][0] >= self._gap:
                kept.append(point)
        self._points = kept


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 0.0
