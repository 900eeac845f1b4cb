"""Takes the two maps of a report: one at the end of the run, and one at its busiest time."""

from collections.abc import Iterable

from streams.allocation import Engine
from streams.inspection.auditor import Finding
from streams.inspection.cluster_map import ClusterMap, noted_by_node
from streams.inspection.history import History, Rewinder
from streams.model import Json
from streams.model.instants import format_time
from streams.replay.instant import Instant


class Camera:
    def __init__(self, engine: Engine, name: str = "") -> None:
        self._name, self._history = name, History(engine)
        self._busiest = self._latest = (0, 0)  # the GPUs in use, and the time
        self._position = 0
        self._engine = engine

    def add(self, engine: Engine, instant: Instant) -> None:
        self._history.note(engine, instant.changed)
        self._engine, self._latest = engine, (engine.gpu_percent()[0], instant.time)
        if self._latest[0] > self._busiest[0]:
            self._busiest, self._position = self._latest, self._history.move_mark(needed=0)

    def maps(self, one: bool = False, findings: Iterable[Finding] = ()) -> list[Json]:
        """With `one`, gives the final map, or the busiest if the cluster has largely drained by the end.

        The `findings` of an audit are marked on the final map.
        """
        (most, then), (used, end) = self._busiest, self._latest
        has_drained = 2 * used < most
        found = [] if one and has_drained else [self._map("at the end", end, self._engine, findings)]
        if has_drained or (used < most and not one):
            found.append(self._map("at its busiest", then, Rewinder(self._history).to(self._position)))
        return found

    def _map(self, when: str, time: int, engine: Engine, findings: Iterable[Finding] = ()) -> Json:
        drawing, noted = ClusterMap(engine), noted_by_node(findings)
        overview = drawing.overview(noted=noted)
        nodes = ((name, noted.get(name, ())) for name in overview["names"])
        return {
            "title": f"{self._name} {when} ({format_time(time)})".strip(),
            "overview": overview,
            "nodes": [drawing.node(name, noted=own) | drawing.filters(name, own) for name, own in nodes],
        }
