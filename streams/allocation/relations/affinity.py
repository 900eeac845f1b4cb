"""Pod affinity and anti-affinity, as kube-scheduler's InterPodAffinity reads them."""

from collections.abc import Iterator

import numpy as np

from streams.allocation import causes
from streams.allocation.capacity import Integers, Mask
from streams.allocation.node_table import NodeTable
from streams.allocation.relations.neighbours import Counted, Neighbours
from streams.model.pod import Pod
from streams.model.relations import Term


def affinity_refusals(
    pod: Pod, about_it: list[Term], neighbours: Neighbours, table: NodeTable
) -> Iterator[tuple[str, Mask]]:
    """Held room repels as its pod will, but it does not yet attract."""
    if pod.relations and pod.relations.affinity:
        yield causes.POD_AFFINITY, ~_beside_all(pod, pod.relations.affinity, neighbours, table)
    for term in pod.relations.anti_affinity if pod.relations else ():
        shunned = neighbours.count((term.pods,), Counted.PODS) + neighbours.count((term.pods,), Counted.HELD)
        yield causes.POD_ANTI_AFFINITY, table.domains(term.key).around(shunned) > 0
    for term in about_it:
        if not term.weight:
            yield causes.REPELLED, table.domains(term.key).around(neighbours.count_owners(term)) > 0


def affinity_liking(pod: Pod, about_it: list[Term], neighbours: Neighbours, table: NodeTable) -> Integers | None:
    counts = [(term, neighbours.count_owners(term)) for term in about_it if term.weight]
    if pod.relations:
        counts += [(term, neighbours.count((term.pods,), Counted.PODS)) for term in pod.relations.preferred]
    weighed = [term.weight * table.domains(term.key).around(count) for term, count in counts]
    return np.add.reduce(weighed) if weighed else None


def _beside_all(pod: Pod, terms: tuple[Term, ...], neighbours: Neighbours, table: NodeTable) -> Mask:
    """Only a pod that matches all the terms counts for any of them."""
    wanted = neighbours.count(tuple(term.pods for term in terms), Counted.PODS)
    near = np.array([table.domains(term.key).around(wanted) > 0 for term in terms])
    # The first of pods that want each other may start wherever the labels are.
    if not near.any() and all(neighbours.is_in(term.pods, pod) for term in terms):
        near = np.array([table.domains(term.key).covered for term in terms])
    beside: Mask = np.logical_and.reduce(near)
    return beside
