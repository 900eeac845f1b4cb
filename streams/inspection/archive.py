"""Keeps a run's history, so that it can be inspected at any time and just before each reserve."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from streams.allocation import Engine, PodInfo, pods_among
from streams.inspection.all_partitions import engine_with
from streams.inspection.choice import as_decided
from streams.inspection.dump_hints import with_dump_hint
from streams.inspection.explainer import NoSuchPod, explain, full_name_of, with_estimate
from streams.inspection.explanation import Explanation
from streams.inspection.history import History, PartitionsOf, Rewinder
from streams.model.instants import format_time


@dataclass(slots=True)
class _Life:
    uid: str
    began: int
    ended: int | None = None
    last_seen: int = 0  # the last position in the history at which the pod existed


class Archive:
    def __init__(
        self,
        current: Callable[[], Engine],
        only: str | None = None,
        *,
        partitions_of: PartitionsOf | None = None,
        is_live: bool = False,
        is_dump: bool = False,
    ) -> None:
        """`current` returns the running engine. With `only`, history is kept just to explain that pod at the end."""
        self.is_live, self._is_dump = is_live, is_dump
        self._apart: tuple[int, list[Engine]] = -1, []  # the partitions' engines at one position
        self.times: list[int] = []
        self._current, self._only = current, only and only.rpartition("/")[2]
        self._history = History(current(), partitions_of)
        self._present, self._past = Rewinder(self._history), Rewinder(self._history)
        self._positions: list[int] = []  # one for each time
        self._lives: dict[str, list[_Life]] = {}  # by name
        self._living: dict[str, _Life] = {}  # by UID
        self._reserves: dict[str, int] = {}  # by decision id: the position just before it
        self._needed = 0  # the latest position that a life or a reserve refers to
        self._arrivals = list(current().state.pods)  # the UIDs of pods that may be new
        current().watch_reserves(self._before_reserve)

    def add(self, now: int, changed: Collection[str], ended: Iterable[str]) -> None:
        """To be called after each instant."""
        engine = self._current()
        self._note(engine, changed)
        for uid in ended:
            if life := self._living.pop(uid, None):
                life.ended, life.last_seen = now, self._positions[-1]
                self._needed = max(self._needed, life.last_seen)
        for uid in sorted(self._arrivals):
            if uid not in self._living and (pod_info := engine.state.pods.get(uid)):
                # Other pods' names are kept for suggestions.
                lives = self._lives.setdefault(pod_info.pod.full_name, [])
                if self._is_kept(pod_info):
                    self._living[uid] = _Life(uid, now)
                    lives.append(self._living[uid])
        self._arrivals = []
        if self._only:
            self.times, self._positions = [now], [self._history.move_mark(self._needed)]
        else:
            self.times.append(now)
            self._positions.append(self._history.mark())

    def at(self, time: int) -> Engine:
        """An engine in the state of that time. It is valid until the next call."""
        return self._present.to(self._position_at(time))

    def engines_at(self, time: int) -> list[Engine]:
        """Likewise, for each partition."""
        return self._engines(self._present, self._position_at(time))

    def explain(self, asked: str, time: int, estimates: bool = True) -> Explanation:
        """Explains the latest pod of that name that had arrived by then. Raises NoSuchPod."""
        known = {name for name, lives in self._lives.items() if not lives or lives[0].began <= time}
        if asked not in known and (later := self._lives.get(asked)):
            raise NoSuchPod(f"{asked} is first seen later, at {format_time(later[0].began)}")
        life = [each for each in self._lives[full_name_of(asked, known)] if each.began <= time][-1]
        ended = life.ended if life.ended is not None and life.ended <= time else None
        rewinder, position = (self._present, self._position_at(time)) if ended is None else (self._past, life.last_seen)
        info, placement = engine_with(self._engines(rewinder, position), life.uid).state.pods[life.uid], None
        if info.grant and (before := self._reserves.get(info.decision)) is not None:
            placement = as_decided(engine_with(self._engines(self._past, before), life.uid), info)
        engine, now = engine_with(self._engines(rewinder, position), life.uid), time if ended is None else ended
        found = explain(engine, info, now, placement, is_live=self.is_live, cluster=rewinder.to(position))
        found = with_dump_hint(found) if self._is_dump else found
        if ended is not None:
            return replace(found, ended=format_time(ended))
        return with_estimate(found, engine, now) if estimates else found

    def _position_at(self, time: int) -> int:
        return self._positions[max(0, bisect_right(self.times, time) - 1)]

    def _engines(self, rewinder: Rewinder, position: int) -> list[Engine]:
        if self._apart[0] != position:
            self._apart = position, self._history.engines_at(position)
        return self._apart[1] or [rewinder.to(position)]

    def _is_kept(self, pod_info: PodInfo) -> bool:
        return not self._only or pod_info.pod.name == self._only

    def _note(self, engine: Engine, keys: Collection[str]) -> None:
        self._history.note(engine, keys)
        self._arrivals += pods_among(keys)

    def _before_reserve(self, pod_info: PodInfo, decision: str) -> None:
        if self._is_kept(pod_info):
            engine = self._current()
            self._note(engine, engine.rows.take_changed_keys())
            self._needed = self._reserves[decision] = self._history.mark()
