"""The cluster's small objects by type and key, and the pods of each workload."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from streams.model.pod import Pod
from streams.model.stored import Stored

_Type = TypeVar("_Type", bound=Stored)


class Catalog:
    def __init__(self) -> None:
        self.objects: dict[str, Stored] = {}  # by UID
        self.changes: Counter[type[Stored]] = Counter()  # so that a cache can tell when it is stale
        self._by_key: dict[type[Stored], dict[str, dict[str, Any]]] = defaultdict(dict)  # and then by UID
        self._pods: dict[str, set[str]] = {}  # by workload

    def add(self, item: Stored) -> None:
        self.discard(item.uid)
        self.objects[item.uid] = item
        self._by_key[type(item)].setdefault(item.key, {})[item.uid] = item
        self.changes[type(item)] += 1

    def discard(self, uid: str) -> None:
        if item := self.objects.pop(uid, None):
            index = self._by_key[type(item)]
            del index[item.key][uid]
            if not index[item.key]:
                del index[item.key]
            self.changes[type(item)] += 1

    def add_pod(self, pod: Pod) -> None:
        self._pods.setdefault(pod.workload, set()).add(pod.uid)

    def remove_pod(self, pod: Pod) -> None:
        workload = pod.workload
        self._pods[workload].remove(pod.uid)
        if not self._pods[workload]:
            del self._pods[workload]

    def pods_of(self, workload: str) -> Collection[str]:
        """Their UIDs, in no order."""
        return self._pods.get(workload, ())

    def find(self, wanted: type[_Type], key: str) -> _Type | None:
        found: dict[str, _Type] | None = self._by_key[wanted].get(key)
        return found[min(found)] if found else None

    def find_all(self, wanted: type[_Type], key: str) -> list[_Type]:
        """In no order."""
        return list(self._by_key[wanted].get(key, {}).values())

    def every(self, wanted: type[_Type]) -> Iterator[_Type]:
        """In no order."""
        return (item for found in self._by_key[wanted].values() for item in found.values())
