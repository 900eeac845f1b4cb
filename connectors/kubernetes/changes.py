"""Turns lists and watch events into changes: no repeats, and no missed deletions."""

from collections.abc import Iterable
from typing import NamedTuple

import orjson

from connectors.kubernetes.slices import node_of_slice
from connectors.kubernetes.trimming import Json

Change = tuple[str, Json]  # ADDED, MODIFIED or DELETED, and the object


class Listed(NamedTuple):
    """All the objects of a kind."""

    items: list[Json]


Update = Listed | list[Change]  # what a watch gives


def digest_of(item: Json) -> int:
    """It leaves out the resourceVersion, which also changes with the fields that were trimmed away."""
    return _whole_digest(item | {"metadata": item["metadata"] | {"resourceVersion": ""}})


def _whole_digest(item: Json) -> int:
    return hash(orjson.dumps(item, option=orjson.OPT_SORT_KEYS))


class Known:
    """The objects of one kind that have been published so far."""

    def __init__(self, versions_matter: bool = False) -> None:
        """Unless `versions_matter`, an object whose resourceVersion alone has changed counts as unchanged."""
        self._digest_of = _whole_digest if versions_matter else digest_of
        self._objects: dict[str, tuple[int, Json]] = {}  # by UID: a digest, and a stub for its deletion

    def __contains__(self, uid: str) -> bool:
        return uid in self._objects

    def digest(self, uid: str) -> int | None:
        return known[0] if (known := self._objects.get(uid)) else None

    def changes(self, update: Update) -> list[Change]:
        return self.note(self.as_events(update) if isinstance(update, Listed) else update)

    def as_events(self, update: Listed) -> list[Change]:
        """Turns an update into events. A list adds the deletions that were missed. Repeats are not removed here."""
        present = {item["metadata"]["uid"] for item in update.items}
        missed = [("DELETED", stub) for uid, (_, stub) in self._objects.items() if uid not in present]
        # Pending pods go last, so that none is placed before the bound pods have been counted.
        listed = sorted(update.items, key=lambda item: not item.get("spec", {}).get("nodeName"))
        return [*missed, *(("ADDED", item) for item in listed)]

    def note(self, events: Iterable[Change]) -> list[Change]:
        changes = []
        for event_type, item in events:
            metadata = item["metadata"]
            before = self._objects.pop(metadata["uid"], None)
            if event_type == "DELETED":
                changes.append((event_type, item))
                continue
            digest = self._digest_of(item)
            identity = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
            kind = {key: item[key] for key in ("apiVersion", "kind") if key in item}
            place = {"spec": {"nodeName": node}} if (node := node_of_slice(item)) else {}  # It decides the topic.
            self._objects[metadata["uid"]] = digest, kind | {"metadata": identity} | place
            if not before or before[0] != digest:
                changes.append(("MODIFIED" if before else "ADDED", item))
        return changes
