"""Words why a pod waits."""

from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.ledger import Ledger
from streams.allocation.placer import Placer
from streams.allocation.room import ALL
from streams.model.device import DEVICE_TYPES
from streams.model.pod import Shape
from streams.model.pools import pool_asked
from streams.model.quantity import format_amount

_NAMED_PODS = 3


class Refusal(NamedTuple):
    message: str
    rejections: dict[str, int]


def shape_objection(shape: Shape) -> tuple[str, str] | None:
    """The cause and the message, if no node can take the shape however much room it has."""
    if shape.unsupported:
        needs = " and ".join(shape.unsupported)
        return causes.UNSUPPORTED, f"The pod needs {needs}, which topostream does not support yet."
    if shape.invalid:
        return causes.INVALID_REQUEST, f"Fix the pod's device request: {shape.invalid}."
    return None


def no_room(
    shape: Shape,
    rejections: dict[str, int],
    culprits: dict[str, str],
    placer: Placer,
    ledger: Ledger,
    pool_label: str | None,
) -> Refusal:
    """For a shape that the placer has just refused. `culprits` are words to add to some of the causes."""
    if pool_label and rejections.keys() <= {causes.OTHER_POOL}:
        pool = pool_asked(shape.rules, pool_label)
        return Refusal(
            f"No node is in the pool {pool}; set {pool_label} in the pod's nodeSelector to one that has nodes.",
            rejections,
        )
    if not rejections:
        return Refusal("No node is known, so there is nowhere to place the pod.", rejections)
    parts = [
        f"{cause} on {_nodes(count)}{culprits.get(cause) or _fencers(shape, cause, placer, ledger)}"
        for cause, count in rejections.items()
    ]
    asked = [f"{name} {format_amount(name, amount)}" for name, amount in shape.demand.totals if name != "pods"]
    return Refusal(f"No node can take {', '.join(asked) or 'the pod'}: {'; '.join(parts)}.", rejections)


def held_until_the_end_of(pods: list[str], where: str, nodes: int) -> Refusal:
    message = f"Room is held for the pod on {where}, and is free after the end of {some_of(pods)}."
    return Refusal(message, {causes.HELD_ROOM: nodes})


def lowered(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def some_of(pods: list[str]) -> str:
    return ", ".join(pods[:_NAMED_PODS]) + (" and others" if len(pods) > _NAMED_PODS else "")


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _fencers(shape: Shape, cause: str, placer: Placer, ledger: Ledger) -> str:
    kind = next((kind for kind in (ALL, *DEVICE_TYPES) if causes.fenced(kind) == cause), None)
    if kind is None:
        return ""
    nodes = placer.nodes_refusing(shape, cause)
    pods = [
        name
        for node in nodes[: _NAMED_PODS + 1]
        for name in sorted(pod.full_name for fence, pod in ledger.accounts[node].fencers() if fence == kind)
    ]
    return f" (by {some_of(pods)}, whose {'manifest' if kind == ALL else 'device allocation'} cannot be read)"
