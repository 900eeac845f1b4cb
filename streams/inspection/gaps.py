"""Where the map has nothing to draw, because a Node or its Device is gone."""

from collections.abc import Iterator

from streams.allocation import NodeInfo
from streams.inspection.flaws import DELETED_DEVICE, UNKNOWN_NODE, Flaw
from streams.inspection.words import holders_of, some


def gaps_on(node: NodeInfo) -> Iterator[Flaw]:
    if node.row.node:
        if node.row.device_source == b"{}":
            message = "Until its Device is back, none of the devices that it listed is granted."
            yield Flaw(DELETED_DEVICE, "", (), (), message)
    elif node.name and (pods := holders_of(each for each in node.residents.values() if not each.held)):
        message = f"There is no Node {node.name}, so nothing can be checked for {some(pods)}."
        yield Flaw(UNKNOWN_NODE, "", pods, (), message)
