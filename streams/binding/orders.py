"""A decision as the binder reads it."""

from typing import NamedTuple

import orjson

from streams.model import Decision, Invalid, Json
from streams.model.device import DeviceAllocation
from streams.model.fields import dig, mapping, text
from streams.model.instants import read_time
from streams.model.koordinator import names
from streams.model.koordinator.allocation import read_allocations


class Order(NamedTuple):
    decision: Decision
    time: int
    node: str
    allocations: tuple[DeviceAllocation, ...]
    volumes: dict[str, str | None]
    deadline: int = 0  # set only for an `evict`

    def annotations(self, pod: Json) -> dict[str, str]:
        """The annotations to bind with. A Binding cannot remove an old allocation, so that is overwritten as empty."""
        if self.decision.devices or dig(pod, "metadata", "annotations", names.ALLOCATED):
            return {names.ALLOCATED: orjson.dumps(self.decision.devices or {}).decode()}
        return {}


def read_order(line: bytes) -> Order:
    """Raises ValueError if the record is not a decision."""
    decision = Decision.from_json(line)
    node = text(decision.node, "node")
    if decision.type == "reserve" and not node:
        raise Invalid("a reserve needs a node")
    volumes = {
        claim: text(volume, "a volume") or None for claim, volume in mapping(decision.volumes, "volumes").items()
    }
    allocations = read_allocations(mapping(decision.devices, "devices"))
    order = Order(decision, read_time(decision.time, "time"), node, allocations, volumes)
    if decision.type != "evict":
        return order
    if not isinstance(decision.dry_run, bool) or type(decision.moves) is not int or not text(decision.plan, "plan"):
        raise Invalid("an evict needs dryRun, plan and moves")
    return order._replace(deadline=read_time(decision.deadline, "deadline"))
