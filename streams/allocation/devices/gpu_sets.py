"""Proposes sets of GPUs. It searches over PCIe groups, since there are far fewer of those than sets of GPUs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from streams.allocation.devices.candidates import DeviceCandidate, Supply
from streams.allocation.devices.cover import NumaZone, smallest_covers
from streams.model import Alignment
from streams.model.alignment import groups_of

MOST_CELLS_TRIED_IN_FULL = 10
# How many equally ranked sets of GPUs are compared by what they leave free. The most promising come first.
TIES_COMPARED = 16

# The GPUs with room that share both a PCIe group and a NUMA node, best first.
Cell = list[DeviceCandidate]


class Secondary(NamedTuple):
    """A device type that is placed beside the GPUs."""

    supply: Supply
    one_per_group: bool  # joint allocation asks for at least one in each PCIe group of the GPUs
    same_pcie: bool


def cells_of(gpus: Sequence[DeviceCandidate], secondaries: Sequence[Secondary]) -> list[Cell]:
    """Groups the GPUs into cells.

    The cells of one NUMA node stay together, and the better one to pack into is first.
    """
    cells: dict[tuple[int | None, str | None], Cell] = {}
    for gpu in gpus:
        cells.setdefault((gpu.numa, gpu.pcie), []).append(gpu)
    served = [groups_of(secondary.supply.candidates) for secondary in secondaries]
    on_numa = Counter(gpu.numa for gpu in gpus)

    def preference(cell: Cell) -> tuple[int, ...]:
        best = cell[0]
        return (sum(best.pcie not in groups for groups in served), best.cost, len(cell), on_numa[best.numa], best.minor)

    by_numa: dict[int | None, list[Cell]] = {}
    for cell in sorted(cells.values(), key=preference):
        by_numa.setdefault(cell[0].numa, []).append(cell)
    return [cell for on_one in by_numa.values() for cell in on_one]


def is_tree(gpus: Sequence[DeviceCandidate], secondaries: Sequence[Secondary]) -> bool:
    """Whether each PCIe group lies on one NUMA node, as on real hardware, and each GPU on a NUMA node has a group."""
    nics = (nic for secondary in secondaries for nic in secondary.supply.candidates if nic.pcie is not None)
    places = {(device.pcie, device.numa) for device in (*gpus, *nics)}
    grouped = all(numa is None for pcie, numa in places if pcie is None)
    return grouped and len(places) == len({pcie for pcie, _ in places})


def every_set(cells: Sequence[Cell], number: int) -> Iterator[list[DeviceCandidate]]:
    """One set of GPUs for each combination of cells. This is only for small nodes that are not trees."""
    for size in range(1, min(number, len(cells)) + 1):
        for chosen in combinations(cells, size):
            if sum(map(len, chosen)) >= number:
                yield _draw(chosen, number)


def narrowest_sets(
    cells: Sequence[Cell], gpus: Supply, secondaries: Sequence[Secondary], alignment: Alignment
) -> Iterator[list[DeviceCandidate]]:
    """The first few sets that reach this alignment on the fewest NUMA nodes, then in the fewest groups."""
    scope, number = gpus.ask.scope, gpus.number
    most_groups = 1 if scope == "PCIe" else number
    most_numas = 1 if scope == "NUMANode" else number
    usable = [cell for cell in cells if not (scope == "PCIe" and cell[0].pcie is None)]
    if scope == "NUMANode" or (secondaries and alignment in (Alignment.NUMA, Alignment.NODE)):
        usable = [cell for cell in usable if cell[0].numa is not None]

    # For `pcie` each PCIe group of the GPUs must get a NIC, and for `numa` each of their NUMA nodes must. No NIC may
    # come from anywhere else.
    need = [number]
    in_group: list[Counter[str | None]] = []
    on_numa: list[Counter[int | None]] = []
    for supply, one_per_group, same_pcie in secondaries:
        most = number if one_per_group else supply.number
        if same_pcie or alignment == Alignment.PCIE:
            in_group.append(Counter(nic.pcie for nic in supply.candidates if nic.pcie is not None))
            on_numa.append(Counter())
            usable = [cell for cell in usable if in_group[-1][cell[0].pcie]]
            most_groups = min(most_groups, most)
            need.append(supply.number)
        elif alignment == Alignment.NUMA:
            in_group.append(Counter())
            on_numa.append(Counter(nic.numa for nic in supply.candidates))
            usable = [cell for cell in usable if on_numa[-1][cell[0].numa]]
            most_numas = min(most_numas, most)
            need.append(supply.number)
        elif alignment == Alignment.NODE and sum(nic.numa is not None for nic in supply.candidates) < supply.number:
            return

    by_numa: dict[int | None, list[tuple[int, ...]]] = {}
    for cell in usable:
        by_numa.setdefault(cell[0].numa, []).append((len(cell), *(nics[cell[0].pcie] for nics in in_group)))
    zones = tuple(NumaZone((0, *(nics[numa] for nics in on_numa)), tuple(groups)) for numa, groups in by_numa.items())
    for cover in smallest_covers(zones, tuple(need), most_numas, most_groups, TIES_COMPARED):
        yield _draw([usable[group] for group in cover], number)


def _draw(cells: Sequence[Cell], number: int) -> list[DeviceCandidate]:
    """Takes one GPU from each cell and the rest from the smaller cells, which keeps the largest cell useful."""
    rest = sorted((gpu.cost, len(cell), gpu) for cell in cells for gpu in cell[1:])
    return [cell[0] for cell in cells] + [gpu for _, _, gpu in rest[: number - len(cells)]]
