"""The pod's `nodeSelector` and node affinity, as in kube-scheduler's NodeAffinity."""

from collections.abc import Iterator

import numpy as np

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.filters.cause import Cause, Hint, Rejection
from streams.model import NodeRules

NODE_SELECTOR = Cause("node selector not matched", Hint.NODE_CHANGE)
NODE_AFFINITY = Cause("node affinity not matched", Hint.NODE_CHANGE)
WEIGHT_BITS = 18


def filter_nodes(rules: NodeRules, table: NodeTable) -> Iterator[Rejection]:
    yield NODE_SELECTOR, ~table.matching(rules.selector)
    if rules.required is not None:
        yield NODE_AFFINITY, ~table.matching_any(rules.required)


def score_nodes(rules: NodeRules, table: NodeTable) -> Integers:
    """The sum of the weights of the preferred terms that the node matches."""
    weights = np.zeros(table.size, np.int64)
    for weight, term in rules.preferred:
        weights[table.matching(term)] += weight
    return weights.clip(max=2**WEIGHT_BITS - 1)
