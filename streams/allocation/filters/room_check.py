"""The form of a rule about what is free on a node, such as its resources or host ports."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from streams.allocation.cache.free_resources import Measure
from streams.allocation.filters.cause import Cause
from streams.model import Demand


class RoomCheck(NamedTuple):
    """A node passes if `measure(room, subject)` is at least `least`. It is run on one node, or on all as an array."""

    cause: Cause
    measure: Measure
    subject: Hashable
    least: int = 1


# Gives the checks on what is free on a node. A pod that fails one is tried again when that node gains room.
RoomFilter = Callable[[Demand], Iterable[RoomCheck]]
