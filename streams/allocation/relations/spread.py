"""Topology spread, as kube-scheduler's PodTopologySpread reads it."""

from collections.abc import Iterator

import numpy as np

from streams.allocation import causes
from streams.allocation.admission import Admission
from streams.allocation.capacity import Integers, Mask
from streams.allocation.node_table import NodeTable
from streams.allocation.relations.neighbours import Counted, Neighbours
from streams.model.pod import Pod
from streams.model.relations import Spread


def spread_refusals(
    pod: Pod, admission: Admission, neighbours: Neighbours, table: NodeTable
) -> Iterator[tuple[str, Mask]]:
    if not (constraints := _constraints(pod, required=True)):
        return
    labelled = _labelled(constraints, table)
    yield causes.SPREAD_LABEL, ~labelled
    for each in constraints:
        domains, eligible = table.domains(each.key), _eligible(each, labelled, admission)
        counts = domains.totals(_count(each, Counted.STAYING, eligible, neighbours))
        present = counts[domains.totals(eligible) > 0]
        least = present.min() if len(present) >= max(1, each.min_domains) else 0
        # Held room fills its own domain, but it does not yet raise the least.
        counts += domains.totals(_count(each, Counted.HELD, eligible, neighbours))
        yield causes.SPREAD_SKEW, (counts + neighbours.is_in(each.pods, pod) - least > each.max_skew)[domains.of_slot]


def spread_liking(pod: Pod, admission: Admission, neighbours: Neighbours, table: NodeTable) -> Integers | None:
    """The fewer pods in its domains the better, and a node without the labels is worst."""
    if not (constraints := _constraints(pod, required=False)):
        return None
    labelled = _labelled(constraints, table)
    counts = (_count(each, Counted.STAYING, _eligible(each, labelled, admission), neighbours) for each in constraints)
    crowd = np.add.reduce(
        [table.domains(each.key).around(count) for each, count in zip(constraints, counts, strict=True)]
    )
    liking: Integers = np.where(labelled, -crowd, -crowd.max(initial=0) - 1)
    return liking


def _constraints(pod: Pod, required: bool) -> list[Spread]:
    return [each for each in pod.relations.spread if each.required == required] if pod.relations else []


def _labelled(constraints: list[Spread], table: NodeTable) -> Mask:
    labelled: Mask = np.logical_and.reduce([table.domains(each.key).covered for each in constraints])
    return labelled


def _eligible(constraint: Spread, labelled: Mask, admission: Admission) -> Mask:
    eligible = labelled & admission.selected if constraint.honours_affinity else labelled
    return eligible & admission.tolerated if constraint.honours_taints else eligible


def _count(constraint: Spread, counted: Counted, eligible: Mask, neighbours: Neighbours) -> Integers:
    """Here an empty selector counts no pod, though it matches the new one."""
    if not constraint.pods.selector:
        return np.zeros(len(eligible), np.int64)
    return neighbours.count((constraint.pods,), counted) * eligible
