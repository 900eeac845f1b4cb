"""Keeps all pods off a node whose label demands something of them that we do not implement, such as CPU pinning."""

from collections.abc import Iterator

from streams.allocation.cache.node_table import NodeTable
from streams.allocation.filters.cause import Cause, Hint, Rejection
from streams.model import NodeRules
from streams.model.constraints import REFUSED_NODE_LABELS
from streams.model.selectors import Requirement

UNSUPPORTED_LABEL = Cause("unsupported node label", Hint.NODE_CHANGE)


def filter_nodes(_: NodeRules, table: NodeTable) -> Iterator[Rejection]:
    for key, values in REFUSED_NODE_LABELS.items():
        if table.has_label(key):
            yield Cause(UNSUPPORTED_LABEL, detail=key), table.matching((Requirement(key, "In", values),))
