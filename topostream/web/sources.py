"""What the page shows: a log at any of its times, or a running pipeline."""

from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

from streams.allocation import Engine
from streams.inspection.cluster_map import ClusterMap
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.estimates.forecast import forecast
from streams.inspection.explanation import Explanation
from streams.inspection.trend import GPU_TOTAL, GPU_USED, WAITING, Trend, figures_of, percent
from streams.model import Decision, Json
from streams.model.instants import format_time
from streams.replay.instant import Instant
from topostream import runs
from topostream.archiving import archived
from topostream.inputs import Inputs
from topostream.text.terminal import printable

Listed = tuple[str, bytes]  # a decision: the text that a search matches, and its JSON


class NotReady(Exception):
    """Its message says what the page waits for."""


class Source(Protocol):
    """`catch_up` runs on the event loop and the rest in a thread, but no two of them at once."""

    async def catch_up(self) -> None: ...

    def about(self) -> Json: ...

    def at(self, time: int | None) -> tuple[Engine, int]: ...

    def drawing(self, time: int | None) -> ClusterMap: ...

    def explain(self, pod: str, time: int | None, estimates: bool) -> Explanation: ...

    def estimates(self, uids: Collection[str], time: int | None) -> dict[str, Estimate]: ...

    def decisions(self, time: int | None) -> Iterable[Listed]:
        """The latest first."""

    def timeline(self) -> list[Json]: ...


def map_of(engine: Engine, last: ClusterMap | None) -> ClusterMap:
    return last if last and last.engine is engine else ClusterMap(engine)


def listed(decision: Decision, line: bytes) -> Listed:
    words = (decision.type, decision.pod, decision.node, decision.reason, decision.gang, decision.for_pod)
    return "\n".join(str(each) for each in words if each).lower(), line


class LogSource:
    def __init__(self, inputs: Inputs, recorded: bool) -> None:
        self._inputs, self._recorded, self._trend = inputs, recorded, Trend()
        self._decisions: list[Listed] = []
        self._decided_at = array("q")
        self._map: ClusterMap | None = None
        self._run: runs.Run
        self._run, instants = runs.recorded(inputs) if recorded else runs.replayed(inputs)
        self._archive = archived(self._run, map(self._note, instants))

    async def catch_up(self) -> None:
        """Does nothing, since a log is read whole before it is served."""

    def about(self) -> Json:
        times = self._archive.times
        return {
            "mode": "recorded" if self._recorded else "replay",
            "source": printable(self._inputs.name),
            "start": format_time(times[0]),
            "end": format_time(times[-1]),
            "version": 0,
            "warning": None,
        }

    def at(self, time: int | None) -> tuple[Engine, int]:
        return self._archive.at(now := self._within(time)), now

    def drawing(self, time: int | None) -> ClusterMap:
        self._map = map_of(self.at(time)[0], self._map)
        return self._map

    def explain(self, pod: str, time: int | None, estimates: bool) -> Explanation:
        return self._archive.explain(pod, self._within(time), estimates)

    def estimates(self, uids: Collection[str], time: int | None) -> dict[str, Estimate]:
        return forecast(*self.at(time), uids)

    def decisions(self, time: int | None) -> Iterator[Listed]:
        return (self._decisions[index] for index in reversed(range(bisect_right(self._decided_at, self._within(time)))))

    def timeline(self) -> list[Json]:
        return [
            {
                "time": format_time(time),
                "gpu_percent": percent(each[GPU_USED], each[GPU_TOTAL]),
                "waiting": round(each[WAITING], 2),
            }
            for time, each in self._trend.series()
        ]

    def _within(self, time: int | None) -> int:
        times = self._archive.times
        return times[-1] if time is None else min(max(time, times[0]), times[-1])

    def _note(self, instant: Instant) -> Instant:
        self._trend.add(instant.time, figures_of(self._run.engine))
        # The copy drops the working buffer that orjson's result keeps.
        self._decisions += (listed(each, bytes(memoryview(each.to_json()))) for each in instant.decisions)
        self._decided_at.extend([instant.time] * len(instant.decisions))
        return instant
