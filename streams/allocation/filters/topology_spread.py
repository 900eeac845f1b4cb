"""Topology spread constraints, as in kube-scheduler's PodTopologySpread."""

from collections.abc import Hashable, Iterator

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.pod_counts import Counted
from streams.allocation.filters import node_affinity, pool, taint_toleration
from streams.allocation.filters.cause import Rejection
from streams.allocation.filters.plugin import FilterResult, PodPlugin, normalized
from streams.allocation.filters.relation_causes import HELD_SPREAD, SPREAD_LABEL, SPREAD_SKEW
from streams.model import Pod
from streams.model.relations import SpreadConstraint


class TopologySpread(PodPlugin):
    def signature(self, pod: Pod) -> Hashable:
        own, of_held = pod.relations.spread if pod.relations else (), self.counts.held_spreads_over(pod)
        if not own and not of_held:
            return None
        return own, tuple(self.counts.is_in(each.pods, pod) for each in own), frozenset(each for _, each in of_held)

    def filter(self, pod: Pod, result: FilterResult) -> None:
        if constraints := pod.required_spreads:
            labelled = self._labelled(constraints)
            result.rejected.append((SPREAD_LABEL, ~labelled))
            for each in constraints:
                skews = self._skews(each, self._eligible(each, labelled, pod)) + self.counts.is_in(each.pods, pod)
                result.rejected.append((SPREAD_SKEW, (skews > each.max_skew)[self.table.domains(each.key).of_slot]))
        result.rejected += self._protect_held_room(pod)

    def score(self, pod: Pod) -> Integers | None:
        """Prefers domains with few matching pods. A node without the topology labels comes last."""
        if not pod.relations or not (constraints := [each for each in pod.relations.spread if not each.required]):
            return None
        labelled = self._labelled(constraints)
        counts = ((c, self._count(c, Counted.STAYING, self._eligible(c, labelled, pod))) for c in constraints)
        crowd = np.add.reduce([self.table.domains(each.key).around(count) for each, count in counts])
        return normalized(np.where(labelled, -crowd, -crowd.max(initial=0) - 1), self.match(pod.shape).mask)

    def conflicts(self, pod: Pod, other: Pod) -> bool:
        return any(self.counts.is_in(each.pods, other) for each in (pod.relations.spread if pod.relations else ()))

    def _protect_held_room(self, pod: Pod) -> Iterator[Rejection]:
        """Rejects the domains where one more pod would make it impossible for another to use its held room."""
        table, distinct = self.table, {}
        for held, each in self.counts.held_spreads_over(pod):
            if held.node in table.slots:
                domain = table.domains(each.key).of_slot[table.slots[held.node]]
                distinct[each, domain, held.pod.shape.rules, held.pod.relations] = held.pod
        for (each, domain, _, _), other in distinct.items():
            eligible = self._eligible(each, self._labelled(other.required_spreads), other)
            if self._skews(each, eligible, one_more_in=domain)[domain] > each.max_skew:
                yield HELD_SPREAD, eligible & (table.domains(each.key).of_slot == domain)

    def _skews(self, constraint: SpreadConstraint, eligible: Mask, one_more_in: int = 0) -> Integers:
        """The skew of each domain. Held room adds to its own domain, but does not raise the global minimum."""
        domains = self.table.domains(constraint.key)
        counts = domains.totals(self._count(constraint, Counted.STAYING, eligible))
        counts[one_more_in] += bool(one_more_in)
        present = counts[domains.totals(eligible) > 0]
        least = present.min() if len(present) >= max(1, constraint.min_domains) else 0
        skews: Integers = counts + domains.totals(self._count(constraint, Counted.HELD, eligible)) - least
        return skews

    def _labelled(self, constraints: list[SpreadConstraint]) -> Mask:
        labelled: Mask = np.logical_and.reduce([self.table.domains(each.key).covered for each in constraints])
        return labelled

    def _eligible(self, constraint: SpreadConstraint, nodes: Mask, pod: Pod) -> Mask:
        """Applies the constraint's `nodeAffinityPolicy` and `nodeTaintsPolicy`."""
        honoured = [node_affinity.filter_nodes, pool.filter_nodes] if constraint.honours_affinity else []
        for node_filter in [*honoured, taint_toleration.filter_nodes] if constraint.honours_taints else honoured:
            for _, rejected in self.match(pod.shape).by_filter[node_filter]:
                nodes = nodes & ~rejected
        return nodes

    def _count(self, constraint: SpreadConstraint, counted: Counted, eligible: Mask) -> Integers:
        """As in kube-scheduler, an empty selector counts no existing pod, although it matches the new one."""
        if not constraint.pods.selector:
            return np.zeros(len(eligible), np.int64)
        return self.counts.count((constraint.pods,), counted) * eligible
