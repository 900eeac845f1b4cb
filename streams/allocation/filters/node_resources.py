"""The node must have enough of each resource that the pod requests, as in kube-scheduler's NodeResourcesFit."""

from collections.abc import Iterator
from functools import lru_cache

from streams.allocation.cache.room import Room
from streams.allocation.filters.cause import Cause, Hint
from streams.allocation.filters.room_check import RoomCheck
from streams.model import Demand

TOO_MANY_PODS = Cause("too many pods", Hint.NODE_CHANGE)


@lru_cache(maxsize=1024)
def insufficient(resource: str) -> Cause:
    return TOO_MANY_PODS if resource == "pods" else Cause(f"insufficient {resource}")


def checks(demand: Demand) -> Iterator[RoomCheck]:
    return (RoomCheck(insufficient(name), Room.free, name, amount) for name, amount in demand.totals)
