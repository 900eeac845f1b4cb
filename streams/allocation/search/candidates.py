"""The devices of a node that could serve one ask."""

from collections.abc import Iterable
from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.room import DeviceState
from streams.model.device import GPU, Amounts, Unit, with_both_memory_forms
from streams.model.device_request import Ask
from streams.model.selectors import selects

FULL = 10_000


class Candidate(NamedTuple):
    """Candidates sort from the best to pack into to the worst, then by minor."""

    cost: int
    minor: int
    numa: int | None
    pcie: str | None
    free: int  # out of FULL
    position: int  # among the layout's units
    charge: Amounts


class Taste(NamedTuple):
    """Which devices the packing policy would rather give. By default the fullest."""

    spread: bool = False
    waste: tuple[int, ...] = ()  # of a GPU, by the per cent that is free; the one that gains least is taken
    spares_nics: bool = False  # GPUs beside a free NIC are taken last

    def cost(self, free: int, share: int, beside_nic: bool) -> int:
        if not self.waste:
            return -free if self.spread else free
        level = min(100, 100 * free // FULL)
        gain = self.waste[max(0, level - share)] - self.waste[level]
        return (gain * 2 + (self.spares_nics and beside_nic)) * 2 * FULL + free


class Supply(NamedTuple):
    ask: Ask
    number: int  # how many devices are asked
    candidates: list[Candidate]
    shortage: str | None  # the cause, if there are too few


def groups_of(devices: Iterable[Candidate]) -> set[str | None]:
    return {device.pcie for device in devices}


def numas_of(devices: Iterable[Candidate]) -> set[int | None]:
    return {device.numa for device in devices}


def supply_for(ask: Ask, state: DeviceState, taste: Taste) -> Supply:
    of_kind = [(position, unit) for position, unit in enumerate(state.layout.units) if unit.kind == ask.kind]
    selected = [pair for pair in of_kind if not ask.selector or selects(ask.selector, dict(pair[1].labels))]
    healthy = [pair for pair in selected if pair[1].healthy]
    asked = Amounts(ask.share, ask.core or 0, ask.memory)
    taste = taste if ask.kind == GPU else Taste(taste.spread)
    with_room = []
    for position, unit in healthy:
        charge, left = with_both_memory_forms(asked, unit), state.free[position]
        if charge.fit_in(left):
            free = _free_fraction(unit, left)
            cost = taste.cost(free, charge.share, position in state.beside_nics)
            with_room.append(Candidate(cost, unit.minor, unit.numa, unit.pcie, free, position, charge))
    candidates = sorted(each for each in with_room if _has_vf(ask, state, each.position))

    number = ask.number or max(1, len(healthy))
    shortage = None
    if len(candidates) < number:
        stages = (("installed", of_kind), ("matching", selected), ("healthy", healthy), ("free", with_room))
        stage = next((name for name, passed in stages if len(passed) < number), None)
        shortage = causes.too_few(ask.kind, stage) if stage else causes.no_free_vf(ask.kind)
    return Supply(ask, number, candidates, shortage)


def _free_fraction(unit: Unit, left: Amounts) -> int:
    """By bytes too, since a small share of a large GPU rounds to a ratio of 0."""
    by_share = FULL * left.share // unit.capacity.share if unit.capacity.share else 0
    return min(by_share, FULL * left.memory // unit.capacity.memory) if unit.capacity.memory else by_share


def _has_vf(ask: Ask, state: DeviceState, position: int) -> bool:
    if ask.vf_selector is None:
        return True
    groups = zip(state.layout.units[position].vf_groups, state.has_free_vf[position], strict=True)
    return any(has_free and selects(ask.vf_selector, dict(labels)) for labels, has_free in groups)
