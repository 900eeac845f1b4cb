"""Lists the devices of a node that could serve a pod's request for one device type."""

from functools import lru_cache
from typing import NamedTuple

from streams.allocation.cache.room import DeviceState, Layout
from streams.allocation.devices.causes import no_free_vf, too_few
from streams.allocation.filters.cause import Cause
from streams.model import Amounts, DeviceAsk, DeviceInfo
from streams.model.device import GPU, with_both_memory_forms
from streams.model.selectors import Selector, selects

FULL = 10_000


class DeviceCandidate(NamedTuple):
    """Candidates sort from the best to pack into to the worst, then by minor."""

    cost: int
    minor: int
    numa: int | None
    pcie: str | None
    free: int  # out of FULL
    position: int  # its index in the layout's `infos`
    charge: Amounts


class DevicePreference(NamedTuple):
    """Which devices the packing policy would rather give. By default the fullest."""

    spread: bool = False
    # The expected waste of a GPU by its free per cent; the GPU whose waste grows least is taken.
    waste: tuple[int, ...] = ()
    spares_nics: bool = False  # take the GPUs that are beside a free NIC last

    def cost(self, free: int, share: int, beside_nic: bool) -> int:
        if not self.waste:
            return -free if self.spread else free
        level = min(100, 100 * free // FULL)
        gain = self.waste[max(0, level - share)] - self.waste[level]
        return (gain * 2 + (self.spares_nics and beside_nic)) * 2 * FULL + free


FULLEST_FIRST = DevicePreference()


class Supply(NamedTuple):
    ask: DeviceAsk
    number: int  # how many devices the pod asks for
    candidates: list[DeviceCandidate]
    shortage: Cause | None  # set if there are too few candidates


class _Suitable(NamedTuple):
    """The devices of a layout that could serve an ask if they were free."""

    devices: list[tuple[int, DeviceInfo, Amounts]]  # each with its position, and what the pod would take of it
    stages: dict[str, int]  # how many devices pass each test on the way


def supply_for(ask: DeviceAsk, state: DeviceState, preference: DevicePreference = FULLEST_FIRST) -> Supply:
    suitable, stages = _suitable(ask, state.layout)
    preference = preference if ask.type == GPU else DevicePreference(preference.spread)
    with_room = []
    for position, info, charge in suitable:
        if charge.fit_in(left := state.free[position]):
            free = _free_fraction(info, left)
            cost = preference.cost(free, charge.share, position in state.beside_nics)
            with_room.append(DeviceCandidate(cost, info.minor, info.numa, info.pcie, free, position, charge))
    candidates = sorted(with_room)
    if ask.vf_selector is not None:
        candidates = [each for each in candidates if _has_vf(ask.vf_selector, state, each.position)]

    number = ask.number or max(1, len(suitable))
    shortage = None
    if len(candidates) < number:
        stage = next((name for name, passed in (stages | {"free": len(with_room)}).items() if passed < number), None)
        shortage = too_few(ask.type, stage) if stage else no_free_vf(ask.type)
    return Supply(ask, number, candidates, shortage)


@lru_cache(maxsize=4096)
def _suitable(ask: DeviceAsk, layout: Layout) -> _Suitable:
    of_type = [(position, info) for position, info in enumerate(layout.infos) if info.type == ask.type]
    selected = [pair for pair in of_type if not ask.selector or selects(ask.selector, dict(pair[1].labels))]
    asked = Amounts(ask.share, ask.core or 0, ask.memory)
    healthy = [(position, info, with_both_memory_forms(asked, info)) for position, info in selected if info.healthy]
    return _Suitable(healthy, {"installed": len(of_type), "matching": len(selected), "healthy": len(healthy)})


def _free_fraction(info: DeviceInfo, left: Amounts) -> int:
    """Memory in bytes counts too, since a small share of a large GPU rounds to a ratio of 0."""
    by_share = FULL * left.share // info.capacity.share if info.capacity.share else 0
    return min(by_share, FULL * left.memory // info.capacity.memory) if info.capacity.memory else by_share


def _has_vf(selector: Selector, state: DeviceState, position: int) -> bool:
    groups = zip(state.layout.infos[position].vf_groups, state.has_free_vf[position], strict=True)
    return any(has_free and selects(selector, dict(labels)) for labels, has_free in groups)
