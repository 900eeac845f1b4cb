"""The devices of ResourceSlices as the map draws them."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from streams.allocation import ClaimRoom, Resident
from streams.inspection.claimed import devices_in, percent_of, where_is
from streams.inspection.device_ids import published_ids
from streams.model import Json
from streams.model.device import DEVICE_TYPES
from streams.model.dra.drivers import DevicePlace
from streams.model.dra.slices import DeviceId

_OTHER = "other"


def published_tiles(
    room: ClaimRoom, residents: Sequence[Resident], granted_twice: Collection[str]
) -> Iterator[tuple[DevicePlace, Json, list[str], list[str]]]:
    """One for each physical device, with all its partitions. A holder's `pod` is an index into `residents`.

    Each comes with its own ids, and the names and ids of its partitions.
    Devices that are network-attached, of no known type or no longer published are drawn only while a pod there has one.
    """
    published, holders = room.published, dict[DeviceId, list[Json]]()
    for index, resident in enumerate(residents):
        for claim, allocation in resident.claims:
            for use in allocation.devices:
                holder = {"pod": index, "share": percent_of(use, room), "vfs": 0, "claim": claim}
                holders.setdefault(use.device, []).append(holder | {"device": use.device.name})
    cards = [devices_in(card, room) for card in published.wiring.cards]
    on_cards = {device for card in cards for device in card}
    singles = dict.fromkeys((*published.positions, *sorted(holders)))
    minors: Counter[str] = Counter()
    units = [*cards, *([each] for each in singles if each not in on_cards)]
    for unit in sorted(units, key=lambda unit: (*DEVICE_TYPES, "").index(where_is(unit[0], room).type)):
        listed = [published.devices[published.positions[each]] for each in unit if each in published.positions]
        place, held = where_is(unit[0], room), [holder for each in unit for holder in holders.get(each, ())]
        if held or (place.type and any(each.reach.node for each in listed)):
            held.sort(key=lambda holder: holder["pod"])
            is_healthy = not any(each.taints for each in listed)
            is_over = any(str(each) in granted_twice for each in unit)
            tile = {"type": place.type or _OTHER, "minor": minors[place.type], "name": _name_of(unit, room)}
            minors[place.type] += 1
            own = [each for device in listed if device.id.name == tile["name"] for each in published_ids(device)]
            parts = [each for device in listed for each in (device.id.name, *published_ids(device)) if each not in own]
            yield place, tile | {"healthy": is_healthy, "granted_twice": is_over, "holders": held}, own, parts


def _name_of(unit: list[DeviceId], room: ClaimRoom) -> str:
    """A GPU that is listed only in partitions goes by the part of their names that they share."""
    if len(unit) == 1:
        return unit[0].name
    percents = room.published.wiring.percents
    largest = max(unit, key=lambda each: percents[room.published.positions[each]])
    parts = largest.name.split("-")
    while parts and not all(each.name.split("-")[: len(parts)] == parts for each in unit):
        parts.pop()
    return "-".join(parts) or largest.name
