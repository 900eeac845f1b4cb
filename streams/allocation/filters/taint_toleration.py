"""Taints and tolerations, as in kube-scheduler's TaintToleration. A cordon and a node that is not ready are taints."""

from collections.abc import Iterator

import numpy as np

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.filters.cause import Cause, Rejection
from streams.allocation.filters.node_affinity import WEIGHT_BITS
from streams.allocation.scoring.packing import PREFERENCE_BITS
from streams.model import NodeRules
from streams.model.node import Taint

_MOST_SOFT_TAINTS = 2 ** (PREFERENCE_BITS - WEIGHT_BITS) - 1


def untolerated(taint: Taint) -> Cause:
    return Cause(taint.node_condition or f"untolerated taint {taint.key}")


def filter_nodes(rules: NodeRules, table: NodeTable) -> Iterator[Rejection]:
    for taints, slots in table.by_taints.items():
        if hard := next((taint for taint in rules.untolerated(taints) if taint.is_hard), None):
            yield untolerated(hard), table.mask(slots)


def score_nodes(rules: NodeRules, table: NodeTable) -> Integers:
    """Prefers nodes with few PreferNoSchedule taints. As in kube-scheduler, that outweighs a preferred affinity."""
    scores = np.full(table.size, _MOST_SOFT_TAINTS << WEIGHT_BITS)
    for taints, slots in table.by_taints.items():
        if against := rules.untolerated(taints):
            scores[list(slots)] = max(0, _MOST_SOFT_TAINTS - len(against)) << WEIGHT_BITS
    return scores
