"""Topology spread, as kube-scheduler's PodTopologySpread reads it."""

from collections.abc import Iterator

import numpy as np

from streams.allocation import causes
from streams.allocation.account import Resident
from streams.allocation.admission import Admission
from streams.allocation.capacity import Integers, Mask
from streams.allocation.node_table import NodeTable
from streams.allocation.placer import Placer
from streams.allocation.relations.neighbours import Counted, Neighbours, required_spreads
from streams.model.pod import Pod
from streams.model.relations import Spread


def spread_refusals(
    pod: Pod, admission: Admission, neighbours: Neighbours, table: NodeTable
) -> Iterator[tuple[str, Mask]]:
    if not (constraints := required_spreads(pod)):
        return
    labelled = _labelled(constraints, table)
    yield causes.SPREAD_LABEL, ~labelled
    for each in constraints:
        skews = _skews(each, _eligible(each, labelled, admission), neighbours, table)
        yield (
            causes.SPREAD_SKEW,
            (skews + neighbours.is_in(each.pods, pod) > each.max_skew)[table.domains(each.key).of_slot],
        )


def held_spread_refusals(
    spreads: list[tuple[Resident, Spread]], placer: Placer, neighbours: Neighbours, table: NodeTable
) -> Iterator[tuple[str, Mask]]:
    """One more pod in its domain could keep a pod out of the room that is held for it."""
    alike = {
        (each, held.pod.shape.rules, held.pod.relations, table.domains(each.key).of_slot[table.slots[held.node]]): held
        for held, each in spreads
        if held.node in table.slots
    }
    for (each, _, _, domain), held in alike.items():
        labelled = _labelled(required_spreads(held.pod), table)
        eligible = _eligible(each, labelled, placer.admission(held.pod.shape))
        if _skews(each, eligible, neighbours, table, one_more_in=domain)[domain] > each.max_skew:
            yield causes.HELD_SPREAD, eligible & (table.domains(each.key).of_slot == domain)


def _skews(
    constraint: Spread, eligible: Mask, neighbours: Neighbours, table: NodeTable, one_more_in: int = 0
) -> Integers:
    """By domain. Held room fills its own domain, but it does not yet raise the least."""
    domains = table.domains(constraint.key)
    counts = domains.totals(_count(constraint, Counted.STAYING, eligible, neighbours))
    counts[one_more_in] += bool(one_more_in)
    present = counts[domains.totals(eligible) > 0]
    least = present.min() if len(present) >= max(1, constraint.min_domains) else 0
    skews: Integers = counts + domains.totals(_count(constraint, Counted.HELD, eligible, neighbours)) - least
    return skews


def spread_liking(pod: Pod, admission: Admission, neighbours: Neighbours, table: NodeTable) -> Integers | None:
    """The fewer pods in its domains the better, and a node without the labels is worst."""
    if not pod.relations or not (constraints := [each for each in pod.relations.spread if not each.required]):
        return None
    labelled = _labelled(constraints, table)
    counts = (_count(each, Counted.STAYING, _eligible(each, labelled, admission), neighbours) for each in constraints)
    crowd = np.add.reduce(
        [table.domains(each.key).around(count) for each, count in zip(constraints, counts, strict=True)]
    )
    liking: Integers = np.where(labelled, -crowd, -crowd.max(initial=0) - 1)
    return liking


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
