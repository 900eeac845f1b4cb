"""Pod affinity and anti-affinity, as in kube-scheduler's InterPodAffinity.

Held room repels other pods just as its pod will, but it attracts none until the pod is really there.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import product

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.pod_counts import Counted
from streams.allocation.cache.resident import Resident
from streams.allocation.filters.cause import Cause
from streams.allocation.filters.plugin import FilterResult, PodPlugin, normalized
from streams.allocation.filters.relation_causes import POD_AFFINITY, POD_ANTI_AFFINITY, REPELLED
from streams.model import Pod
from streams.model.relations import AffinityTerm
from streams.model.wording import some_of


class InterPodAffinity(PodPlugin):
    def signature(self, pod: Pod) -> Hashable:
        own, of_others = pod.relations, self.counts.terms_about(pod)
        if not of_others and not (own and (own.affinity or own.anti_affinity or own.preferred)):
            return None
        return own, own and own.affinity and self.counts.is_wanted_by(pod, pod), frozenset(of_others)

    def filter(self, pod: Pod, result: FilterResult) -> None:
        counts, own = self.counts, pod.relations
        if own and own.affinity:
            result.rejected.append((POD_AFFINITY, ~self._near_wanted_pods(pod, own.affinity)))
        for term in own.anti_affinity if own else ():
            unwanted = counts.count((term.pods,), Counted.PODS) + counts.count((term.pods,), Counted.HELD)
            result.rejected.append((POD_ANTI_AFFINITY, self._in_domain(term, unwanted) > 0))
        for term in self._repelling(pod):
            result.rejected.append((REPELLED, self._in_domain(term, counts.with_term[term].by_slot()) > 0))

    def score(self, pod: Pod) -> Integers | None:
        counts = self.counts
        found = [(term, counts.with_term[term].by_slot()) for term in counts.terms_about(pod) if term.weight]
        if pod.relations:
            found += [(term, counts.count((term.pods,), Counted.PODS)) for term in pod.relations.preferred]
        weighed = [term.weight * self._in_domain(term, pods) for term, pods in found]
        return normalized(np.add.reduce(weighed), self.match(pod.shape).mask) if weighed else None

    def conflicts(self, pod: Pod, other: Pod) -> bool:
        pairs = ((one.relations.anti_affinity, two) for one, two in ((pod, other), (other, pod)) if one.relations)
        return any(self.counts.is_in(term.pods, target) for terms, target in pairs for term in terms)

    def blockers(self, pod: Pod, cause: Cause, slot: int) -> list[Resident]:
        found: Iterable[tuple[AffinityTerm, Resident]] = ()
        if cause == REPELLED:
            found = self._repelling_pods(pod)
        elif cause == POD_ANTI_AFFINITY and pod.relations:
            pairs = product(pod.relations.anti_affinity, self.state.ledger.residents.values())
            found = ((term, each) for term, each in pairs if self.counts.is_in(term.pods, each.pod))
        return [each for term, each in found if self._share_a_domain(term, slot, each.node)]

    def describe(self, pod: Pod, cause: Cause) -> str:
        owners = {each.pod.full_name for _, each in self._repelling_pods(pod)} if cause == REPELLED else ()
        return f" (that of {some_of(sorted(owners))})" if owners else ""

    def _repelling_pods(self, pod: Pod) -> Iterator[tuple[AffinityTerm, Resident]]:
        return ((term, each) for term in self._repelling(pod) for each in self.counts.with_term[term].pods.values())

    def _repelling(self, pod: Pod) -> list[AffinityTerm]:
        """The required anti-affinity terms of other pods that select this one."""
        return [term for term in self.counts.terms_about(pod) if not term.weight]

    def _in_domain(self, term: AffinityTerm, pods_by_slot: Integers) -> Integers:
        return self.table.domains(term.key).around(pods_by_slot)

    def _share_a_domain(self, term: AffinityTerm, slot: int, node: str) -> bool:
        domains, other = self.table.domains(term.key).of_slot, self.table.slots.get(node)
        return other is not None and bool(domains[slot] and domains[slot] == domains[other])

    def _near_wanted_pods(self, pod: Pod, terms: tuple[AffinityTerm, ...]) -> Mask:
        """As in kube-scheduler, another pod counts only if it matches all of the terms."""
        wanted = self.counts.count(tuple(term.pods for term in terms), Counted.PODS)
        near = np.array([self._in_domain(term, wanted) > 0 for term in terms])
        # Where pods want each other, the first may start on any node that has the topology labels.
        if not near.any() and self.counts.is_wanted_by(pod, pod):
            near = np.array([self.table.domains(term.key).covered for term in terms])
        near_all: Mask = np.logical_and.reduce(near)
        return near_all
