"""Keeps all pods off a node whose Node object could not be parsed."""

from collections.abc import Iterator

from streams.allocation.cache.node_table import NodeTable
from streams.allocation.filters.cause import Cause, Hint, Rejection
from streams.model import NodeRules

UNREADABLE_NODE = Cause("unreadable Node object", Hint.NODE_CHANGE)


def filter_nodes(_: NodeRules, table: NodeTable) -> Iterator[Rejection]:
    if table.unreadable:
        yield UNREADABLE_NODE, table.mask(table.unreadable)
