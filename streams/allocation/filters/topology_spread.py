"""Topology spread constraints, as in kube-scheduler's PodTopologySpread."""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.pod_counts import Counted
from streams.allocation.filters import node_affinity, pool, taint_toleration
from streams.allocation.filters.cause import Rejection
from streams.allocation.filters.plugin import FilterResult, Handle, PodPlugin, normalized
from streams.allocation.filters.relation_causes import HELD_SPREAD, SPREAD_LABEL, SPREAD_SKEW
from streams.model import NodeRules, Pod, Shape
from streams.model.relations import SpreadConstraint


class _SpreadScope(NamedTuple):
    """The nodes over which a constraint spreads a pod. It changes only with the Node objects."""

    unlabelled: Mask  # these lack the label of one of the pod's constraints
    eligible: Mask
    domains: Integers  # the numbers of those that have an eligible node


class TopologySpread(PodPlugin):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._scopes, self._generation = lru_cache(maxsize=128)(self._find_scope), -1

    def signature(self, pod: Pod) -> Hashable:
        own, of_held = pod.relations.spread if pod.relations else (), self.counts.held_spreads_over(pod)
        if not own and not of_held:
            return None
        return own, tuple(self.counts.is_in(each.pods, pod) for each in own), frozenset(each for _, each in of_held)

    def filter(self, pod: Pod, result: FilterResult) -> None:
        if constraints := pod.required_spreads:
            scopes = [self._scope(each, constraints, pod) for each in constraints]
            result.rejected.append((SPREAD_LABEL, scopes[0].unlabelled))
            for each, scope in zip(constraints, scopes, strict=True):
                too_skewed = self._skews(each, scope) > each.max_skew - self.counts.is_in(each.pods, pod)
                result.rejected.append((SPREAD_SKEW, too_skewed.take(self.table.domains(each.key).of_slot)))
        result.rejected += self._protect_held_room(pod)

    def score(self, pod: Pod) -> Integers | None:
        """Prefers domains with few matching pods. A node without the topology labels comes last."""
        if not pod.relations or not (constraints := [each for each in pod.relations.spread if not each.required]):
            return None
        scopes = [self._scope(each, constraints, pod) for each in constraints]
        counts = ((c, self._count(c, Counted.STAYING, scope)) for c, scope in zip(constraints, scopes, strict=True))
        crowd = np.add.reduce([self.table.domains(each.key).around(count) for each, count in counts])
        scores = np.where(scopes[0].unlabelled, -crowd.max(initial=0) - 1, -crowd)
        return normalized(scores, self.match(pod.shape).mask)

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
            scope = self._scope(each, other.required_spreads, other)
            if self._skews(each, scope, one_more_in=domain)[domain] > each.max_skew:
                yield HELD_SPREAD, scope.eligible & (table.domains(each.key).of_slot == domain)

    def _skews(self, constraint: SpreadConstraint, scope: _SpreadScope, one_more_in: int = 0) -> Integers:
        """The skew of each domain. Held room adds to its own domain, but does not raise the global minimum."""
        domains = self.table.domains(constraint.key)
        skews = domains.totals(self._count(constraint, Counted.STAYING, scope))
        if one_more_in:
            skews[one_more_in] += 1
        if len(scope.domains) >= max(1, constraint.min_domains):
            skews -= skews.take(scope.domains).min()
        if self.counts.held:
            skews += domains.totals(self._count(constraint, Counted.HELD, scope))
        return skews

    def _scope(self, constraint: SpreadConstraint, among: list[SpreadConstraint], pod: Pod) -> _SpreadScope:
        if self._generation != self.table.generation:
            self._generation = self.table.generation
            self._scopes.cache_clear()
        keys = tuple(each.key for each in among)
        return self._scopes(
            constraint.key, keys, pod.shape.rules, constraint.honours_affinity, constraint.honours_taints
        )

    def _find_scope(
        self, key: str, all_keys: tuple[str, ...], rules: NodeRules, honours_affinity: bool, honours_taints: bool
    ) -> _SpreadScope:
        """Applies the constraint's `nodeAffinityPolicy` and `nodeTaintsPolicy`."""
        eligible = labelled = np.logical_and.reduce([self.table.domains(each).covered for each in all_keys])
        honoured = [node_affinity.filter_nodes, pool.filter_nodes] if honours_affinity else []
        for node_filter in [*honoured, taint_toleration.filter_nodes] if honours_taints else honoured:
            for _, rejected in self.match(Shape(rules=rules)).by_filter[node_filter]:
                eligible = eligible & ~rejected
        return _SpreadScope(~labelled, eligible, self.table.domains(key).totals(eligible).nonzero()[0])

    def _count(self, constraint: SpreadConstraint, counted: Counted, scope: _SpreadScope) -> Integers:
        """As in kube-scheduler, an empty selector counts no existing pod, although it matches the new one."""
        if not constraint.pods.selector:
            return np.zeros(self.table.size, np.int64)
        return self.counts.count((constraint.pods,), counted) * scope.eligible
