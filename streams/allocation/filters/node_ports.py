"""The pod's host ports must be free on the node, as in kube-scheduler's NodePorts."""

from collections.abc import Iterator

from streams.allocation.cache.room import Room
from streams.allocation.filters.cause import Cause, Hint
from streams.allocation.filters.room_check import RoomCheck
from streams.model import Demand
from streams.model.resources import HostPort, any_collide

HOST_PORT = Cause("host port in use", Hint.NODE_CHANGE)


def _are_free(room: Room, ports: tuple[HostPort, ...]) -> int:
    return not (room.ports and any_collide(ports, room.ports))


def checks(demand: Demand) -> Iterator[RoomCheck]:
    if demand.ports:
        yield RoomCheck(HOST_PORT, _are_free, demand.ports)
