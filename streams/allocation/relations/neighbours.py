"""How many pods of a set are on each node, and which placed pods have terms about others."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streams.allocation.account import Resident
from streams.allocation.capacity import Integers
from streams.allocation.catalog import Catalog
from streams.allocation.ledger import Ledger
from streams.allocation.node_table import NodeTable
from streams.model.pod import Pod
from streams.model.relations import Namespace, PodSet, Spread, Term
from streams.model.selector_index import SelectorIndex

_MOST_COUNTS = 1024
_NAME_LABEL = "kubernetes.io/metadata.name"


class Counted(Enum):
    PODS = auto()
    STAYING = auto()  # pods that are not terminating
    HELD = auto()  # room that is held for a pod

    def takes(self, resident: Resident) -> bool:
        if self is Counted.HELD:
            return resident.held
        return not resident.held and (self is Counted.PODS or not resident.pod.terminating)


class _Query(NamedTuple):
    sets: tuple[PodSet, ...]  # a pod must be in all of them
    counted: Counted


class _Tally:
    def __init__(self, table: NodeTable) -> None:
        self.pods: dict[str, Resident] = {}
        self._table = table
        self._by_slot: Integers = np.zeros(0, np.int64)
        self._generation = -1

    def note(self, resident: Resident, sign: int) -> None:
        if sign > 0:
            self.pods[resident.pod.uid] = resident
        elif not self.pods.pop(resident.pod.uid, None):
            return
        if self._generation == self._table.generation and resident.node in self._table.slots:
            self._by_slot[self._table.slots[resident.node]] += sign

    def by_slot(self) -> Integers:
        table = self._table
        if self._generation != table.generation:
            self._generation, self._by_slot = table.generation, np.zeros(len(table.versions), np.int64)
            for node, count in Counter(each.node for each in self.pods.values()).items():
                if node in table.slots:
                    self._by_slot[table.slots[node]] = count
        return self._by_slot


def required_spreads(pod: Pod) -> list[Spread]:
    return [each for each in pod.relations.spread if each.required] if pod.relations else []


class Neighbours:
    """A set is counted from when it is first asked for, so that pods with no relations cost nothing."""

    def __init__(self, ledger: Ledger, table: NodeTable, catalog: Catalog) -> None:
        self._ledger, self._table, self._catalog = ledger, table, catalog
        self._owners: dict[Term, _Tally] = {}  # the placed pods that have each term
        self._held_spreaders: dict[str, Resident] = {}  # by UID
        self._terms: SelectorIndex[Term] = SelectorIndex()
        self._forget_counts()
        for resident in ledger.residents.values():
            self._note(resident, 1)
        ledger.on_change = self._note

    def count(self, sets: tuple[PodSet, ...], counted: Counted) -> Integers:
        """By slot."""
        query = _Query(sets, counted)
        if self._namespaces_seen != self._catalog.changes[Namespace] or len(self._counts) > _MOST_COUNTS:
            self._forget_counts()
        if (tally := self._counts.get(query)) is None:
            tally = self._counts[query] = _Tally(self._table)
            self._queries.add(query, sets[0].selector)
            for resident in self._ledger.residents.values():
                if self._answers(query, resident):
                    tally.note(resident, 1)
        return tally.by_slot()

    def terms_about(self, pod: Pod) -> list[Term]:
        """Those of placed pods, in no order. One without a weight is a required anti-affinity."""
        if not self._owners:
            return []
        return [term for term in self._terms.likely(pod.labels) if self.is_in(term.pods, pod)]

    def held_spreads_over(self, pod: Pod) -> list[tuple[Resident, Spread]]:
        """The required spreads, of pods for which room is held, that would count this one. In no order."""
        if not self._held_spreaders:
            return []
        pairs = ((held, each) for held in self._held_spreaders.values() for each in required_spreads(held.pod))
        return [(held, each) for held, each in pairs if each.pods.selector and self.is_in(each.pods, pod)]

    def count_owners(self, term: Term) -> Integers:
        return self._owners[term].by_slot()

    def owners(self, term: Term) -> Iterator[Pod]:
        return (each.pod for each in self._owners[term].pods.values())

    def is_in(self, pods: PodSet, pod: Pod) -> bool:
        labels = {}
        if pods.namespace_selector:
            namespace = self._catalog.find(Namespace, pod.namespace)
            labels = (namespace.labels if namespace else {}) | {_NAME_LABEL: pod.namespace}
        return pods.has(pod.namespace, pod.labels, labels)

    def _forget_counts(self) -> None:
        self._counts: dict[_Query, _Tally] = {}
        self._queries: SelectorIndex[_Query] = SelectorIndex()
        self._namespaces_seen = self._catalog.changes[Namespace]

    def _answers(self, query: _Query, resident: Resident) -> bool:
        return query.counted.takes(resident) and all(self.is_in(each, resident.pod) for each in query.sets)

    def _note(self, resident: Resident, sign: int) -> None:
        if self._counts:
            for query in self._queries.likely(resident.pod.labels):
                if self._answers(query, resident):
                    self._counts[query].note(resident, sign)
        if relations := resident.pod.relations:
            if resident.held and relations.spread:
                self._held_spreaders.pop(resident.pod.uid, None)
                self._held_spreaders |= {resident.pod.uid: resident} if sign > 0 else {}
            # As in kube-scheduler, a required affinity draws the pods that it names, with the least weight.
            drawing = (
                () if resident.held else (*relations.preferred, *(t._replace(weight=1) for t in relations.affinity))
            )
            for term in {*relations.anti_affinity, *drawing}:
                self._note_owner(term, resident, sign)

    def _note_owner(self, term: Term, resident: Resident, sign: int) -> None:
        if term not in self._owners:
            self._owners[term] = _Tally(self._table)
            self._terms.add(term, term.pods.selector)
        self._owners[term].note(resident, sign)
        if not self._owners[term].pods:
            del self._owners[term]
            self._terms.remove(term)
