"""The pods that wait because of an affinity or a spread, and which other pods' coming or going concerns them."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from streams.model import Pod, Shape
from streams.model.relations import Relations
from streams.model.selector_index import SelectorIndex
from streams.model.selectors import Selector, selects

# Stored rows name a selector by a checksum. This stands for any pod with an anti-affinity, which may repel them all.
REPELLING = 0


class Related(NamedTuple):
    """All of a pod that its own rules about other pods depend on."""

    relations: Relations | None
    namespace: str
    labels: frozenset[tuple[str, str]]  # only those that its own selectors look at

    @staticmethod
    def of(pod: Pod) -> "Related":
        keys = {requirement.key for selector in _selectors(pod.relations) for requirement in selector}
        return Related(pod.relations, pod.namespace, frozenset(each for each in pod.labels.items() if each[0] in keys))

    def stand_in(self, shape: Shape) -> Pod:
        return Pod("", self.namespace, "", "", b"", shape, labels=dict(self.labels), relations=self.relations)

    def goes_by(self, checksums: set[int]) -> bool:
        return REPELLING in checksums or any(_checksum(each) in checksums for each in _selectors(self.relations))


class WaitingSelectors:
    """The selectors in the required rules of those pods. Namespaces are left out, which only wakes a few more."""

    def __init__(self) -> None:
        self.pods = 0
        self._users = Counter[Selector]()
        self._index = SelectorIndex[Selector]()

    def count(self, related: Related, sign: int) -> None:
        self.pods += sign
        for selector in _selectors(related.relations):
            if selector not in self._users:
                self._index.add(selector, selector)
            self._users[selector] += sign
            if not self._users[selector]:
                del self._users[selector]
                self._index.remove(selector)

    def selecting(self, pod: Pod) -> set[int]:
        return {_checksum(each) for each in self._index.likely(pod.labels) if selects(each, pod.labels)}


def _selectors(relations: Relations | None) -> Iterator[Selector]:
    if relations:
        yield from (term.pods.selector for term in (*relations.affinity, *relations.anti_affinity))
        yield from (each.pods.selector for each in relations.spread if each.required)


@lru_cache(maxsize=4096)
def _checksum(selector: Selector) -> int:
    return crc32(ascii([tuple(requirement) for requirement in selector]).encode())
