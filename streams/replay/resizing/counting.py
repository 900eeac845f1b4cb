"""What counting alone says of how many nodes a log's pods need. No pod is scheduled here."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from streams.allocation import Engine, Mask, Room
from streams.model import Pod, Policy, Shape
from streams.model.pod import read_pod
from streams.replay.recorded import Recorded
from streams.replay.resizing.census import NodeCensus
from streams.replay.running_times import RunningTime, is_about_a_pod, is_leaving, pod_uid
from streams.replay.timeline import EndOfInstant, Step
from streams.replay.unbinding import belongs_to_its_node

_GPUS = "GPUs"  # in per cent, under whichever name they are asked for


class _PodNeed(NamedTuple):
    amounts: dict[str, int]
    fits_here: bool  # on an empty node of the fleet
    fits_elsewhere: bool


class _Arrival(NamedTuple):
    time: int
    need: _PodNeed
    running_time: int | None  # None if it never ends


class FloorCount:
    def __init__(
        self,
        timeline: Iterable[Step],
        running_times: Mapping[str, RunningTime],
        census: NodeCensus,
        fleet: Collection[str],
        policy: Policy,
    ) -> None:
        self._engine = engine = _empty_cluster(census, policy)
        self._here = engine.table.named(fleet)
        self._others = engine.table.in_use() & ~self._here
        self._shared = engine.table.mask()  # the other nodes that a pod of the fleet could use
        self._needs: dict[tuple[Shape, bool], _PodNeed] = {}
        self._arrivals: dict[str, _Arrival] = {}
        self._read(timeline, running_times, set(fleet))

    def pods_of_other_nodes(self) -> set[str]:
        """The UIDs of the pods that cannot run on a node of the fleet, but can on another."""
        return {uid for uid, (_, need, _) in self._arrivals.items() if need.fits_elsewhere and not need.fits_here}

    def floor(self, max_wait: int, end: int, must_start: bool, left_out: Collection[str]) -> int:
        """Fewer nodes cannot do, unless pods are evicted. With `must_start`, no pod may be waiting at the `end`.

        A pod is sure to be running from the latest start that it is allowed until the earliest end that it can have.
        """
        changes: list[tuple[int, int, _PodNeed]] = []
        for uid, (time, need, length) in self._arrivals.items():
            start = min(time + max_wait, end) if must_start else time + max_wait
            is_sure = (must_start or start < end) and (length is None or start < time + length)
            if is_sure and need.fits_here and uid not in left_out:
                changes += [(start, 1, need)] + ([] if length is None else [(time + length, -1, need)])
        changes.sort(key=lambda change: change[:2])
        bound_to_fleet = _peaks(change for change in changes if not change[2].fits_elsewhere)
        here, shared, floors = self._rooms(self._here), self._rooms(self._shared), [0]
        for name, peak in _peaks(changes).items():
            needed = max(bound_to_fleet[name], peak - sum(_free(room, name) for room in shared))
            if each := max(_free(room, name) for room in here):
                floors.append(-(-needed // each))
        return max(floors)

    def _read(self, timeline: Iterable[Step], running_times: Mapping[str, RunningTime], fleet: set[str]) -> None:
        seen, arriving = set[str](), dict[str, Pod]()
        for step in timeline:
            if isinstance(step, EndOfInstant):
                for uid, pod in arriving.items():
                    length = running_times[uid].length if uid in running_times else None
                    self._arrivals[uid] = _Arrival(step.time, self._need_of(pod), length)
                arriving.clear()
            elif is_about_a_pod(step):
                if is_leaving(step) and (uid := pod_uid(step.item)) not in running_times:
                    # It ends when the log says, so it need never start.
                    arriving.pop(uid, None)
                    self._arrivals.pop(uid, None)
                elif (uid := pod_uid(step.item)) not in seen and not (pod := read_pod(step.item)).gated:
                    seen.add(uid)
                    if (not pod.node or pod.node in fleet) and not (pod.error or belongs_to_its_node(pod)):
                        arriving[uid] = pod

    def _need_of(self, pod: Pod) -> _PodNeed:
        if (need := self._needs.get(key := (pod.shape, bool(pod.claim_refs)))) is None:
            demand = pod.shape.demand
            gpus = demand.gpu_percent if demand.gpu else self._engine.state.plugins.percent_in(demand)
            fits = self._fits(pod, self._here), self._fits(pod, self._others)
            need = self._needs[key] = _PodNeed(dict(demand.totals) | {_GPUS: gpus}, *fits)
            if all(fits):
                self._shared |= self._engine.shape_placer.match(pod.shape).mask & self._others
        return need

    def _fits(self, pod: Pod, among: Mask) -> bool:
        """What a resource claim asks for is not looked at."""
        placer = self._engine.shape_placer
        if pod.shape.invalid or pod.shape.unsupported:
            return False
        return bool((placer.match(pod.shape).mask & among).any() if pod.claim_refs else placer.place(pod.shape, among))

    def _rooms(self, nodes: Mask) -> list[Room]:
        return [self._engine.state.ledger.nodes[name].room for name in self._engine.table.names_in(nodes)]


def _empty_cluster(census: NodeCensus, policy: Policy) -> Engine:
    """Every node of the log, with only its daemons on it."""
    records = (
        record._replace(type="ADDED")
        for machine in census.machines()
        for record in (machine.record, *machine.parts.values(), *machine.daemons.values())
        if record
    )
    run = Recorded(policy, lambda problem: None)  # The replays report whatever is wrong with them.
    list(run.follow([*records, EndOfInstant(0)]))
    run.engine.table.refresh()
    return run.engine


def _peaks(changes: Iterable[tuple[int, int, _PodNeed]]) -> Counter[str]:
    now, peaks = Counter[str](), Counter[str]()
    for _, sign, need in changes:
        for name, amount in need.amounts.items():
            now[name] += sign * amount
            peaks[name] = max(peaks[name], now[name])
    return peaks


def _free(room: Room, name: str) -> int:
    return max(room.gpu_percent_free, room.physical_percent_free) if name == _GPUS else room.free(name)
