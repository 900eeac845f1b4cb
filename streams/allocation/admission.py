"""Selectors, affinity and taints, applied to all nodes at once."""

from typing import NamedTuple

import numpy as np

from streams.allocation import causes
from streams.allocation.capacity import Integers, Mask
from streams.allocation.node_table import NodeTable
from streams.model.node_rules import NodeRules
from streams.model.pools import pool_asked

PREFERENCE_BITS = 24

_WEIGHT_BITS = 18
_MOST_SOFT_TAINTS = 2 ** (PREFERENCE_BITS - _WEIGHT_BITS) - 1


class Admission(NamedTuple):
    slots: Integers  # the nodes that admit the pod, by name
    preferences: Integers | None  # for each of those, unless they are all alike; higher is better
    admits: Mask
    refused: dict[str, Mask]  # each other node, under its first cause
    selected: Mask  # by the node selector and affinity alone
    tolerated: Mask  # by the taints alone


def admit(rules: NodeRules, table: NodeTable) -> Admission:
    admits = table.mask(table.slots.values())
    refused: dict[str, Mask] = {}

    def refuse(cause: str, nodes: Mask) -> None:
        if (newly := admits & nodes).any():
            refused[cause] = refused[cause] | newly if cause in refused else newly
            admits[newly] = False

    refuse(causes.UNREADABLE_NODE, table.mask(table.unreadable))
    selected, tolerated = table.matching(rules.selector), admits.copy()
    refuse(causes.NODE_SELECTOR, ~selected)
    if rules.required is not None:
        selected &= table.matching_any(rules.required)
        refuse(causes.NODE_AFFINITY, ~selected)
    if table.pool_label:
        selected &= table.in_pool(pool_asked(rules, table.pool_label))
        refuse(causes.OTHER_POOL, ~selected)
    refuse(causes.NO_ISOLATION, ~table.matching(rules.isolation))

    preferences = np.zeros(len(admits), np.int64)
    for weight, term in rules.preferred:
        preferences[table.matching(term)] += weight
    preferences = preferences.clip(max=2**_WEIGHT_BITS - 1)
    for taints, slots in table.by_taints.items():
        against = [taint for taint in taints if not any(each.tolerates(taint) for each in rules.tolerations)]
        if hard := next((taint for taint in against if taint.effect != "PreferNoSchedule"), None):
            refuse(causes.untolerated(hard), table.mask(slots))
            tolerated[list(slots)] = False
        else:
            # As in kube-scheduler's default weights, a soft taint outweighs a preferred affinity.
            preferences[list(slots)] += max(0, _MOST_SOFT_TAINTS - len(against)) << _WEIGHT_BITS

    admitted = table.by_name[admits[table.by_name]]
    preferences = preferences[admitted]
    differing = preferences if (preferences != preferences[:1]).any() else None
    return Admission(admitted, differing, admits, refused, selected, tolerated)
