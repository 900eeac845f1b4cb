"""Lists the devices of a node that could serve a pod's request for one device type."""

from typing import NamedTuple

from streams.allocation.cache.room import DeviceState
from streams.allocation.devices.causes import no_free_vf, too_few
from streams.allocation.filters.cause import Cause
from streams.model import Amounts, DeviceAsk, DeviceInfo
from streams.model.device import GPU, with_both_memory_forms
from streams.model.selectors import selects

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


def supply_for(ask: DeviceAsk, state: DeviceState, preference: DevicePreference = FULLEST_FIRST) -> Supply:
    of_type = [(position, info) for position, info in enumerate(state.layout.infos) if info.type == ask.type]
    selected = [pair for pair in of_type if not ask.selector or selects(ask.selector, dict(pair[1].labels))]
    healthy = [pair for pair in selected if pair[1].healthy]
    asked = Amounts(ask.share, ask.core or 0, ask.memory)
    preference = preference if ask.type == GPU else DevicePreference(preference.spread)
    with_room = []
    for position, info in healthy:
        charge, left = with_both_memory_forms(asked, info), state.free[position]
        if charge.fit_in(left):
            free = _free_fraction(info, left)
            cost = preference.cost(free, charge.share, position in state.beside_nics)
            with_room.append(DeviceCandidate(cost, info.minor, info.numa, info.pcie, free, position, charge))
    candidates = sorted(each for each in with_room if _has_vf(ask, state, each.position))

    number = ask.number or max(1, len(healthy))
    shortage = None
    if len(candidates) < number:
        stages = (("installed", of_type), ("matching", selected), ("healthy", healthy), ("free", with_room))
        stage = next((name for name, passed in stages if len(passed) < number), None)
        shortage = too_few(ask.type, stage) if stage else no_free_vf(ask.type)
    return Supply(ask, number, candidates, shortage)


def _free_fraction(info: DeviceInfo, left: Amounts) -> int:
    """Memory in bytes counts too, since a small share of a large GPU rounds to a ratio of 0."""
    by_share = FULL * left.share // info.capacity.share if info.capacity.share else 0
    return min(by_share, FULL * left.memory // info.capacity.memory) if info.capacity.memory else by_share


def _has_vf(ask: DeviceAsk, state: DeviceState, position: int) -> bool:
    if ask.vf_selector is None:
        return True
    groups = zip(state.layout.infos[position].vf_groups, state.has_free_vf[position], strict=True)
    return any(has_free and selects(ask.vf_selector, dict(labels)) for labels, has_free in groups)
