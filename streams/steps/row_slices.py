"""A node's ResourceSlices in its topology row: how they get there, and how they become events again."""

from collections import defaultdict
from collections.abc import Iterator

import orjson

from connectors.kubernetes.changes import Change
from connectors.kubernetes.kinds import trimmed
from connectors.kubernetes.oversize import stand_in
from connectors.kubernetes.slices import SLICE, node_of_slice
from connectors.topics import messages
from connectors.topics.messages import BadMessage, Incoming
from connectors.topics.sizes import Limits
from streams.model import ClusterObject, Json
from streams.model.dra.slices import ResourceSlice
from streams.model.fields import frozen
from streams.model.object_store import ObjectStore
from streams.model.objects import read_object, stub
from streams.model.pod import metadata_text

SLICES_KEY = "slices"


class SliceTable:
    """The topology agent's side. It parses no slice, so the allocation agent is the one to report a bad one."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._on: dict[str, dict[str, bytes]] = {}  # by node, and then by UID
        self._nodes: dict[str, str] = {}  # by UID

    def take(self, message: Incoming) -> set[str]:
        """Returns the nodes whose slices may have changed."""
        uid, record = message.key, None if message.value is None else messages.watch_event(message)
        touched = set()
        if node := self._nodes.pop(uid, None):
            touched.add(node)
            del self._on[node][uid]
            if not self._on[node]:
                del self._on[node]
        if record and record.type != "DELETED":
            node = self._nodes[uid] = node_of_slice(record.item)
            touched.add(node)
            self._on.setdefault(node, {})[uid] = frozen(self._limits.fit_item(record.item, len(message.value or b"")))
        return touched

    def added_to(self, row: Json) -> Json:
        """If the slices do not all fit, one stand-in takes their place. A part of them would pass for the whole."""
        if not (held := self._on.get(row["name"])):
            return row
        slices = [orjson.loads(held[uid]) for uid in sorted(held)]
        # The room left is not quoted, so that a change of the Node does not make a new stand-in to report.
        size, rest = sum(len(each) + 1 for each in held.values()), orjson.dumps(row | {SLICES_KEY: []})
        if size + len(rest) + len(row["name"].encode()) > self._limits.record:
            measured = f"the slices of {row['name']}, which share one row with its Node and Device,"
            slices = [trimmed(stand_in(slices[0], size, self._limits.record, measured))]
        return row | {SLICES_KEY: slices}


class SliceEvents:
    """The allocation agent's side. To the engine a slice is an object like any other."""

    def __init__(self, objects: ObjectStore, limits: Limits) -> None:
        self._limits = limits
        self._on: dict[str, set[str]] = defaultdict(set)  # UIDs by node
        for each in objects.every(ResourceSlice):
            if node := _node_of(each):
                self._on[node].add(each.uid)

    def leading_to(self, name: str, slices: dict[str, Json], objects: ObjectStore) -> Iterator[Change]:
        """The events that bring the engine's slices of a node to these."""
        for uid in sorted(self._on.pop(name, set()) - slices.keys()):
            if (known := objects.by_uid.get(uid)) and _node_of(known) == name:
                yield "DELETED", stub(SLICE, known.name, uid=uid)
        for uid, whole in slices.items():
            self._on[name].add(uid)
            # The row may be from before the limit was lowered.
            item, known = self._limits.fit_item(whole, len(orjson.dumps(whole))), objects.by_uid.get(uid)
            if not known or (frozen(item) != known.source and read_object(item) != known):
                yield "MODIFIED" if known else "ADDED", item


def slices_in(name: str, row: Json) -> dict[str, Json]:
    """By UID. Raises BadMessage unless all of them are this node's."""
    listed = row.get(SLICES_KEY, [])
    if not isinstance(listed, list) or not all(_is_slice_of(name, each) for each in listed):
        raise BadMessage(f"not the topology row of {name}")
    return {metadata_text(each, "uid"): each for each in listed}


def _is_slice_of(name: str, item: object) -> bool:
    if not isinstance(item, dict) or not name or node_of_slice(item) != name:
        return False
    return messages.topic_kind(item) == messages.LOCAL_SLICE and bool(metadata_text(item, "uid"))


def _node_of(known: ClusterObject) -> str:
    return node_of_slice(orjson.loads(known.source))
