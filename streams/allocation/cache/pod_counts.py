"""Counts the pods that match a selector on each node, for pod affinity and topology spread."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.ledger import Ledger
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.resident import Resident
from streams.model import ObjectStore, Pod
from streams.model.relations import AffinityTerm, Namespace, PodSet, SpreadConstraint
from streams.model.selector_index import SelectorIndex
from streams.model.selectors import Selector

_MOST_COUNTS = 1024
_NAME_LABEL = "kubernetes.io/metadata.name"


class Counted(Enum):
    """Which residents a count includes."""

    PODS = auto()
    STAYING = auto()  # pods that are not terminating
    HELD = auto()  # room that is held for a pod

    def includes(self, resident: Resident) -> bool:
        if self is Counted.HELD:
            return resident.held
        return not resident.held and (self is Counted.PODS or not resident.pod.terminating)


class _Query(NamedTuple):
    sets: tuple[PodSet, ...]  # a pod must be in all of them
    counted: Counted


class _PodsByNode:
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
            self._generation, self._by_slot = table.generation, np.zeros(table.size, np.int64)
            for node, count in Counter(each.node for each in self.pods.values()).items():
                if node in table.slots:
                    self._by_slot[table.slots[node]] = count
        return self._by_slot


class _MatchingPods(_PodsByNode):
    def __init__(self, table: NodeTable, query: _Query) -> None:
        super().__init__(table)
        self.query = query


class _ResidentsByLabel:
    """Finds the residents that a selector may match. A label is indexed from the first time that one requires it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._index: dict[str, dict[str, set[str]]] = {}  # UIDs, by the label's key and then by its value

    def likely(self, selector: Selector) -> Iterable[Resident]:
        residents = self._ledger.residents
        choices = [self._having(each.key, each.values) for each in selector if each.operator == "In"]
        if not choices:
            return residents.values()
        return (residents[uid] for uids in min(choices, key=lambda sets: sum(map(len, sets))) for uid in uids)

    def note(self, pod: Pod, sign: int) -> None:
        for key in self._index.keys() & pod.labels.keys():
            by_value, value = self._index[key], pod.labels[key]
            if sign > 0:
                by_value.setdefault(value, set()).add(pod.uid)
            else:
                by_value[value].remove(pod.uid)
                if not by_value[value]:
                    del by_value[value]

    def _having(self, key: str, values: Iterable[str]) -> list[set[str]]:
        if (by_value := self._index.get(key)) is None:
            by_value = self._index[key] = {}
            for uid, resident in self._ledger.residents.items():
                if key in resident.pod.labels:
                    by_value.setdefault(resident.pod.labels[key], set()).add(uid)
        return [by_value[value] for value in set(values) if value in by_value]


class PodCounts:
    """A selector is counted only from the first time it is asked for, so a cluster that uses none pays nothing."""

    def __init__(self, ledger: Ledger, table: NodeTable, objects: ObjectStore) -> None:
        self._ledger, self._table, self._objects = ledger, table, objects
        self.with_term: dict[AffinityTerm, _PodsByNode] = {}  # for each affinity term, the residents that have it
        self._terms: SelectorIndex[AffinityTerm] = SelectorIndex()
        self._held_with_spread: dict[str, Resident] = {}  # by UID
        self.held = 0  # how many residents are held room
        self._forget_counts()
        for resident in ledger.residents.values():
            self._note(resident, 1)
        ledger.on_change = self._note

    def count(self, sets: tuple[PodSet, ...], counted: Counted) -> Integers:
        """How many residents of each node are in all of these sets."""
        query = _Query(sets, counted)
        if self._namespaces_seen != self._objects.changes[Namespace] or len(self._counts) > _MOST_COUNTS:
            self._forget_counts()
        if (found := self._counts.get(query)) is None:
            found = self._counts[query] = _MatchingPods(self._table, query)
            self._queries.add(found, sets[0].selector)
            for resident in self._residents.likely(sets[0].selector):
                if self._matches(query, resident):
                    found.note(resident, 1)
        return found.by_slot()

    def terms_about(self, pod: Pod) -> list[AffinityTerm]:
        """The affinity terms of residents that select this pod. A term with no weight is a required anti-affinity."""
        if not self.with_term:
            return []
        return [term for term in self._terms.likely(pod.labels) if self.is_in(term.pods, pod)]

    def held_spreads_over(self, pod: Pod) -> list[tuple[Resident, SpreadConstraint]]:
        """The required spread constraints that would count this pod, among those of pods for which room is held."""
        if not self._held_with_spread:
            return []
        pairs = ((held, each) for held in self._held_with_spread.values() for each in held.pod.required_spreads)
        return [(held, each) for held, each in pairs if each.pods.selector and self.is_in(each.pods, pod)]

    def is_wanted_by(self, pod: Pod, other: Pod) -> bool:
        """Whether `other` matches every term of the pod's required affinity. It is True if there is no term."""
        return all(self.is_in(term.pods, other) for term in (pod.relations.affinity if pod.relations else ()))

    def is_in(self, pods: PodSet, pod: Pod) -> bool:
        labels = {}
        if pods.namespace_selector:
            namespace = self._objects.find(Namespace, pod.namespace)
            labels = (namespace.labels if namespace else {}) | {_NAME_LABEL: pod.namespace}
        return pods.has(pod.namespace, pod.labels, labels)

    def _forget_counts(self) -> None:
        self._counts: dict[_Query, _MatchingPods] = {}
        self._queries: SelectorIndex[_MatchingPods] = SelectorIndex()
        self._residents = _ResidentsByLabel(self._ledger)
        self._namespaces_seen = self._objects.changes[Namespace]

    def _matches(self, query: _Query, resident: Resident) -> bool:
        return query.counted.includes(resident) and all(self.is_in(each, resident.pod) for each in query.sets)

    def _note(self, resident: Resident, sign: int) -> None:
        self.held += sign * resident.held
        if self._counts:
            self._residents.note(resident.pod, sign)
            for found in self._queries.likely(resident.pod.labels):
                if sign < 0 or self._matches(found.query, resident):  # It knows which pods it has counted.
                    found.note(resident, sign)
        if not (relations := resident.pod.relations):
            return
        if resident.held and relations.spread:
            self._held_with_spread.pop(resident.pod.uid, None)
            self._held_with_spread |= {resident.pod.uid: resident} if sign > 0 else {}
        if relations.affinity or relations.anti_affinity or relations.preferred:
            # As in kube-scheduler, a required affinity also attracts the pods that it selects, with the least weight.
            attracting = *relations.preferred, *(term._replace(weight=1) for term in relations.affinity)
            for term in {*relations.anti_affinity, *(() if resident.held else attracting)}:
                self._note_term(term, resident, sign)

    def _note_term(self, term: AffinityTerm, resident: Resident, sign: int) -> None:
        if term not in self.with_term:
            self.with_term[term] = _PodsByNode(self._table)
            self._terms.add(term, term.pods.selector)
        self.with_term[term].note(resident, sign)
        if not self.with_term[term].pods:
            del self.with_term[term]
            self._terms.remove(term)
