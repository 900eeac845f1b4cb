"""Whether a node in some state has room for a demand, and how good a place it is."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.packing import node_score
from streams.allocation.room import ALL, DeviceState, Room
from streams.allocation.search.alignment import Alignment
from streams.allocation.search.candidates import FULL
from streams.allocation.search.search import Search
from streams.model import names
from streams.model.device_request import DeviceRequest
from streams.model.pod import Demand


@dataclass(slots=True)
class Counters:
    """Work done. It depends on what is cached, so it is no part of the engine's state."""

    node_states_checked: int = 0
    secondary_checks_run: int = 0
    secondary_checks_skipped: int = 0
    well_planned_broken: int = 0


class Fit(NamedTuple):
    alignment: Alignment
    packing: int


class _Offer(NamedTuple):
    alignment: Alignment = Alignment.PCIE
    least_free_gpu: int = FULL


def has_secondary(request: DeviceRequest) -> bool:
    return request.asks[-1].kind != names.GPU


class Filter:
    def __init__(self, spread: bool, counters: Counters) -> None:
        self._spread, self._counters = spread, counters
        self.verdict = lru_cache(maxsize=2**17)(self._verdict)
        self._offer = lru_cache(maxsize=2**16)(self._find_offer)

    def _verdict(self, room: Room, demand: Demand) -> Fit | str:
        """The fit, or the cause of the refusal."""
        self._counters.node_states_checked += 1
        if cause := objection_before_devices(room, demand):
            return cause
        offer: _Offer | str = _Offer()
        if demand.devices and room.devices:
            offer = self._offer(room.devices, demand.devices)
        elif demand.devices and demand.devices.needs_device_object:
            offer = causes.NO_DEVICE_OBJECT
        elif demand.devices and demand.devices.gpu and has_secondary(demand.devices):
            offer = _Offer(Alignment.UNKNOWN)
        if isinstance(offer, str):
            return offer
        return Fit(offer.alignment, node_score(room, demand, offer.least_free_gpu, self._spread))

    def _find_offer(self, state: DeviceState, request: DeviceRequest) -> _Offer | str:
        search = Search(state, request, self._spread)
        least_free_gpu = FULL
        if request.gpu:
            if cause := search.anchor_objection():
                return cause
            least_free_gpu = min(candidate.free for candidate in search.anchors)
        if not has_secondary(request):
            return _Offer(Alignment.PCIE, least_free_gpu)
        if state.layout.well_planned and request.joint and request.gpu and request.gpu.whole:
            self._counters.secondary_checks_skipped += 1
            return _Offer(Alignment.PCIE, least_free_gpu)
        self._counters.secondary_checks_run += 1
        found = search.best_alignment()
        return found if isinstance(found, str) else _Offer(found, least_free_gpu)


def objection_before_devices(room: Room, demand: Demand) -> str | None:
    return _fence(room, demand) or _shortage(room, demand)


def _fence(room: Room, demand: Demand) -> str | None:
    if not room.fences:
        return None
    kinds = (ALL, *(ask.kind for ask in demand.devices.asks)) if demand.devices else (ALL,)
    return next(filter(None, map(room.fences.get, kinds)), None)


def _shortage(room: Room, demand: Demand) -> str | None:
    allocatable, used = room.allocatable, room.used
    for name, amount in demand.totals:
        if used.get(name, 0) + amount > allocatable.get(name, 0):
            left_to_the_device_check = room.devices and name in names.TYPE_OF_RESOURCE and name not in allocatable
            if not left_to_the_device_check:
                return causes.insufficient(name)
    if demand.ports and any(port.collides_with(taken) for port in demand.ports for taken in room.ports):
        return causes.HOST_PORT
    return None
