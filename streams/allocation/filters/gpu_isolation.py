"""A pod that shares a GPU and asks for HAMi-core isolation needs a node that runs it."""

from collections.abc import Iterator

from streams.allocation.cache.node_table import NodeTable
from streams.allocation.filters.cause import Cause, Hint, Rejection
from streams.model import NodeRules

NO_ISOLATION = Cause("no HAMi-core isolation", Hint.NODE_CHANGE)


def filter_nodes(rules: NodeRules, table: NodeTable) -> Iterator[Rejection]:
    if rules.isolation:
        yield NO_ISOLATION, ~table.matching(rules.isolation)
