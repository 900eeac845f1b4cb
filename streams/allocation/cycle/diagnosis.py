"""Builds the message that tells a user why a pod is unschedulable."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Mask
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.room import ALL_DEVICES, WHOLE_NODE
from streams.allocation.devices.causes import NO_DEVICE_OBJECT
from streams.allocation.filters.cause import Cause, Rejection, Unresolvable
from streams.allocation.filters.fences import FENCE_CAUSES
from streams.allocation.filters.pool import OTHER_POOL
from streams.allocation.filters.unreadable_node import UNREADABLE_NODE
from streams.allocation.holds.hold import HELD_ROOM
from streams.model import Shape
from streams.model.dra.extended import EXTENDED
from streams.model.pools import pool_asked
from streams.model.quantity import format_amount
from streams.model.wording import NAMES_SHOWN, some_of

_FENCE_OF = {cause: fence for fence, cause in FENCE_CAUSES.items() if fence != ALL_DEVICES}


class Diagnosis(NamedTuple):
    message: str
    rejections: Mapping[Cause, int]  # how many nodes have each cause, from the commonest
    hold: str = ""  # the key of the hold that the message names as keeping the pod out
    reason: str = ""  # as in `Unresolvable`
    hides_more: bool = False  # it needs more than room, although its causes do not show that
    member: str = ""  # for a gang: the UID of the member whose causes these are

    @property
    def needs_more_than_room(self) -> bool:
        return self.hides_more or any(cause.needs_more_than_room for cause in self.rejections)

    def counts(self) -> dict[str, int]:
        """The rejections with plain text keys, for the results that users get."""
        return {str(cause): count for cause, count in self.rejections.items()}


def everywhere(unresolvable: Unresolvable, table: NodeTable) -> Diagnosis:
    return Diagnosis(unresolvable.message, {unresolvable.cause: table.count()}, reason=unresolvable.reason)


def waits_for_held_room(pods: list[str], where: str, table: NodeTable) -> Diagnosis:
    message = f"Room is held for the pod on {where}, and is free after the end of {some_of(pods)}."
    return Diagnosis(message, {HELD_ROOM: table.count()})


def waits_for_devices(where: str, table: NodeTable) -> Diagnosis:
    message = f"Room is held for the pod on {where}, where a pool is incomplete or a pod's claim has not been seen."
    return Diagnosis(message, {HELD_ROOM: table.count()})


def no_node_fits(
    shape: Shape, rejected: list[Rejection], describe: Callable[[Cause], str], table: NodeTable
) -> Diagnosis:
    """`rejected` has each node once. `describe` gives the words to add after a cause."""
    counts: dict[Cause, int] = {}
    for cause, nodes in rejected:
        if count := int(np.count_nonzero(nodes)):
            counts[cause] = counts.get(cause, 0) + count
    counts = dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
    if (label := table.pool_label) and counts.keys() <= {OTHER_POOL}:
        advice = f"set {label} in the pod's nodeSelector to one that has nodes"
        return Diagnosis(f"No node is in the pool {pool_asked(shape.rules, label)}; {advice}.", counts)
    if not counts:
        return Diagnosis("No node is known, so there is nowhere to place the pod.", counts)
    fenced = {cause: _fenced_by(cause, nodes, table) for cause, nodes in rejected if cause in _FENCE_OF}
    parts = (f"{cause} on {_nodes(n)}{fenced.get(cause) or describe(cause)}" for cause, n in counts.items())
    asked = [f"{name} {format_amount(name, amount)}" for name, amount in shape.demand.totals if name != "pods"]
    asked += (f"the claim {each.name}" for each in shape.demand.claims if each.name != EXTENDED)
    return Diagnosis(f"No node can take {', '.join(asked) or 'the pod'}: {'; '.join(parts)}.", counts)


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _fenced_by(cause: Cause, nodes: Mask, table: NodeTable) -> str:
    fence, pods, is_by_claims = _FENCE_OF[cause], [], True
    for node in (table.nodes[table.slots[name]] for name in table.names_in(nodes)[: NAMES_SHOWN + 1]):
        fencing = [pod for each, pod in node.fencing_pods() if each == fence]
        pods += sorted(pod.full_name for pod in fencing)
        is_by_claims &= all(fence in node.residents[pod.uid].claimed_types() for pod in fencing)
    if pods and is_by_claims:
        return f" (by {some_of(pods)}, with such devices from a resource claim)"
    return f" (by {some_of(pods)}, whose {'manifest' if fence == WHOLE_NODE else 'device allocation'} cannot be read)"


def node_conditions(info: NodeInfo) -> list[str]:
    """What may keep any pod off this node, whatever room it has."""
    node, room = info.row.node, info.room
    assert node
    found = [taint.node_condition or f"taint {taint.key}" for taint in node.taints if taint.is_hard]
    found += [FENCE_CAUSES[fence] for fence in room.fences] + [UNREADABLE_NODE] * bool(node.error)
    # Where a device plugin alone serves the GPUs, no pod that could use them misses a Device.
    found += [NO_DEVICE_OBJECT] if room.gpu_percent and not (room.devices or room.offer.by_plugin_alone) else []
    return list(dict.fromkeys(map(str, found)))
