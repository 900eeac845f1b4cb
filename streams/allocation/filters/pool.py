"""Keeps a pod in the pool that its `nodeSelector` names. It applies only if the policy sets `poolLabel`."""

from collections.abc import Iterator

from streams.allocation.cache.node_table import NodeTable
from streams.allocation.filters.cause import Cause, Hint, Rejection
from streams.model import NodeRules
from streams.model.pools import DEFAULT_POOL, pool_asked
from streams.model.selectors import Requirement, equal_to

OTHER_POOL = Cause("in another pool", Hint.NODE_CHANGE)


def filter_nodes(rules: NodeRules, table: NodeTable) -> Iterator[Rejection]:
    if label := table.pool_label:
        if (pool := pool_asked(rules, label)) != DEFAULT_POOL:
            yield OTHER_POOL, ~table.matching(equal_to({label: pool}))
        else:  # A node without the label is in the default pool too.
            in_another = Requirement(label, "Exists", ()), Requirement(label, "NotIn", ("", pool))
            yield OTHER_POOL, table.matching(in_another)
