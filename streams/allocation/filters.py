"""Whether the devices of a node in some state can serve a request, and how well aligned."""

from dataclasses import dataclass
from functools import lru_cache

from streams.allocation import causes
from streams.allocation.room import DeviceState
from streams.allocation.search.alignment import Alignment
from streams.allocation.search.candidates import Taste
from streams.allocation.search.search import Search
from streams.model.device import GPU
from streams.model.device_request import DeviceRequest


@dataclass(slots=True)
class Counters:
    """Work done. It depends on what is cached, so it is no part of the engine's state."""

    nodes_scored: int = 0
    device_states_checked: int = 0
    secondary_checks_run: int = 0
    secondary_checks_skipped: int = 0
    well_planned_broken: int = 0


def has_secondary(request: DeviceRequest) -> bool:
    return request.asks[-1].kind != GPU


def is_plain(request: DeviceRequest) -> bool:
    """Any GPUs with room will do, so counting them is the whole check."""
    return not has_secondary(request) and not request.needs_device_object


def is_trusted(state: DeviceState, request: DeviceRequest) -> bool:
    """Whether a well-planned label stands in for the check of NICs and VFs."""
    return state.layout.well_planned and bool(request.joint and request.gpu and request.gpu.whole)


class Filter:
    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self.offer = lru_cache(maxsize=2**16)(self._offer)

    def _offer(self, state: DeviceState | None, request: DeviceRequest | None) -> Alignment | str:
        """The best alignment, or the cause of the refusal."""
        if not request:
            return Alignment.PCIE
        if not state:
            if request.needs_device_object:
                return causes.NO_DEVICE_OBJECT
            return Alignment.UNKNOWN if request.gpu and has_secondary(request) else Alignment.PCIE
        self.counters.device_states_checked += 1
        search = Search(state, request, Taste())
        if request.gpu and (cause := search.anchor_objection()):
            return cause
        if not has_secondary(request):
            return Alignment.PCIE
        if is_trusted(state, request):
            self.counters.secondary_checks_skipped += 1
            return Alignment.PCIE
        self.counters.secondary_checks_run += 1
        return search.best_alignment()
