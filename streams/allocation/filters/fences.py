"""Keeps pods off what is fenced: a device type, or a whole node, of which we cannot tell how much is in use."""

from collections.abc import Iterator

from streams.allocation.cache.room import ALL_DEVICES, WHOLE_NODE, Room
from streams.allocation.filters.cause import Cause, Hint
from streams.allocation.filters.room_check import RoomCheck
from streams.model import Demand
from streams.model.device import DEVICE_TYPES

UNREADABLE_DEVICE = Cause("unreadable Device object", Hint.NODE_CHANGE)
FENCE_CAUSES = {fence: Cause(f"{fence} fenced", Hint.NODE_CHANGE) for fence in (WHOLE_NODE, *DEVICE_TYPES)}
FENCE_CAUSES[ALL_DEVICES] = UNREADABLE_DEVICE


def _is_open(room: Room, fence: str) -> int:
    return fence not in room.fences


def checks(demand: Demand) -> Iterator[RoomCheck]:
    device_fences = (ALL_DEVICES, *(ask.type for ask in demand.devices.asks)) if demand.devices else ()
    return (RoomCheck(FENCE_CAUSES[fence], _is_open, fence) for fence in (WHOLE_NODE, *device_fences))


def fence_against(room: Room, demand: Demand) -> Cause | None:
    return next((check.cause for check in checks(demand) if check.subject in room.fences), None)
