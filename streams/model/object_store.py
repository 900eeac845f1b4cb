"""The objects of the `cluster` topic, indexed for lookup, like a client-go store."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar

from streams.model.cluster_object import ClusterObject
from streams.model.volumes import Claim, StorageClass

_Type = TypeVar("_Type", bound=ClusterObject)


class ObjectStore:
    def __init__(self) -> None:
        self.by_uid: dict[str, ClusterObject] = {}
        self.changes: Counter[type[ClusterObject]] = Counter()  # lets a cache tell that it is stale
        self.version = 0  # goes up with a change of any type
        self._by_key: dict[type[ClusterObject], dict[str, dict[str, Any]]] = defaultdict(dict)  # and then by UID

    def add(self, item: ClusterObject) -> None:
        self.discard(item.uid)
        self.by_uid[item.uid] = item
        self._by_key[type(item)].setdefault(item.key, {})[item.uid] = item
        self.changes[type(item)] += 1
        self.version += 1

    def discard(self, uid: str) -> None:
        if item := self.by_uid.pop(uid, None):
            index = self._by_key[type(item)]
            del index[item.key][uid]
            if not index[item.key]:
                del index[item.key]
            self.changes[type(item)] += 1
            self.version += 1

    def find(self, wanted: type[_Type], key: str) -> _Type | None:
        """If several objects have the key, the lowest UID wins, so that the order of arrival does not matter."""
        found: dict[str, _Type] | None = self._by_key[wanted].get(key)
        return found[min(found)] if found else None

    def find_all(self, wanted: type[_Type], key: str) -> list[_Type]:
        """The objects with this key, in no particular order."""
        return list(self._by_key[wanted].get(key, {}).values())

    def every(self, wanted: type[_Type]) -> Iterator[_Type]:
        """All objects of the type, in no particular order."""
        return (item for found in self._by_key[wanted].values() for item in found.values())

    def class_of(self, claim: Claim) -> StorageClass | None:
        """The class that the claim names, or else the newest default class."""
        if claim.class_name is not None:
            return self.find(StorageClass, claim.class_name)
        defaults = (each for each in self.every(StorageClass) if each.default_since is not None)
        by_name = sorted(defaults, key=lambda each: each.name)
        return max(by_name, key=lambda each: each.default_since or "", default=None)
