"""A node's devices as the map draws them: by NUMA node and PCIe group, each with its holders."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from streams.allocation import ClaimRoom, NodeInfo, Resident
from streams.inspection.claim_map import published_tiles
from streams.inspection.device_ids import listed_ids
from streams.inspection.flaws import DOUBLE_GRANT, Flaw
from streams.model import DeviceInfo, Json
from streams.model.device import DEVICE_TYPES, with_both_memory_forms
from streams.model.dra.drivers import DevicePlace


def numa_nodes(
    node: NodeInfo, residents: Sequence[Resident], flaws: Sequence[Flaw], terms: Sequence[str] | None
) -> list[Json]:
    """A holder's `pod` is an index into `residents`. With `terms`, a device has its ids, and those that match."""
    twice = {device for each in flaws if each.kind == DOUBLE_GRANT for device in each.devices}
    tiles = list(_listed_tiles(node, residents, twice))
    if node.room.claimable or any(each.claims for each in residents):
        tiles += published_tiles(node.room.claimable or ClaimRoom(), residents, twice)
    places: dict[int | None, dict[str | None, list[Json]]] = defaultdict(lambda: defaultdict(list))
    for place, tile, own, of_parts in tiles:
        if terms is not None:
            found = [each for each in (*own, *of_parts) if any(term in each.lower() for term in terms)]
            tile.update(ids=own, found=found)
        places[place.numa][place.pcie].append(tile)
    return [
        {"id": numa, "groups": [{"id": pcie, "devices": devices} for pcie, devices in groups.items()]}
        for numa, groups in sorted(places.items(), key=lambda item: (item[0] is None, item[0] or 0))
    ]


def _listed_tiles(
    node: NodeInfo, residents: Sequence[Resident], twice: Collection[str]
) -> Iterator[tuple[DevicePlace, Json, list[str], list[str]]]:
    """Those of the node's Device, in the form of `published_tiles`."""
    allocations, ids = defaultdict(list), listed_ids(node)
    for index, resident in enumerate(residents):
        for allocation in resident.allocations:
            allocations[allocation[:2]].append((index, allocation))
    for info in sorted(node.row.device.infos if node.row.device else (), key=_place):
        taken = allocations[info.type, info.minor]
        holders = [
            {"pod": index, "share": with_both_memory_forms(allocation.amounts, info).share, "vfs": len(allocation.vfs)}
            for index, allocation in taken
        ]
        names = f"{info.type} {info.minor}", *(f"VF {vf}" for _, allocation in taken for vf in allocation.vfs)
        tile = {"type": info.type, "minor": info.minor, "healthy": info.healthy, "holders": holders}
        tile["granted_twice"] = any(name in twice for name in names)
        yield DevicePlace(info.type, info.pcie, info.numa), tile, *ids[info.type, info.minor]


def _place(info: DeviceInfo) -> tuple[bool, int, int, int]:
    return info.numa is None, info.numa or 0, DEVICE_TYPES.index(info.type), info.minor
