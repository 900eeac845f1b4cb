"""The records that go in and out of topics, as types that need no client library."""

from typing import Any, NamedTuple

import orjson

from connectors.kubernetes.kinds import WATCHED, qualified_kind
from connectors.kubernetes.slices import SLICE, node_of_slice
from connectors.logs.problems import MAX_DEPTH, Problem, is_deeper
from connectors.logs.records import WITH_OBJECT, Record, as_record

PODS, NODES, DEVICES, CLUSTER, TOPOLOGY = "pods", "nodes", "devices", "cluster", "topology"
SLICES, PROPOSALS, DESCHEDULER_VIEW, QUOTA_STATUS = "slices", "proposals", "descheduler-view", "quota-status"
DECISIONS, OUTCOMES, JOURNAL, STATE, DEAD_LETTERS = "decisions", "outcomes", "journal", "state", "dead-letters"
TOPICS = (
    *(DECISIONS, PODS, NODES, DEVICES, SLICES, CLUSTER, TOPOLOGY, PROPOSALS, OUTCOMES),
    *(JOURNAL, STATE, DESCHEDULER_VIEW, QUOTA_STATUS, DEAD_LETTERS),
)
# These are kept for a time. The others are compacted: they keep the latest record of each key.
HISTORIES = (DECISIONS, PROPOSALS, OUTCOMES, JOURNAL, DEAD_LETTERS)
HISTORY_SECONDS = 7 * 86_400
# On the topics, the slices that name a node count as a kind of their own. The others go with the small kinds.
LOCAL_SLICE = "LocalResourceSlice"
TOPIC_OF_KIND = {kind.name: kind.plural if kind.per_pool else CLUSTER for kind in WATCHED} | {LOCAL_SLICE: SLICES}

# Objects of any other kind go to every partition.
POOLED_KINDS = tuple(kind for kind, topic in TOPIC_OF_KIND.items() if topic != CLUSTER)

_MARK_PREFIX = "/synced/"  # No UID or name has a slash, so these keys cannot collide.
_INPUT_DEPTH = MAX_DEPTH // 2  # Rows and journal entries wrap the input, and must stay within the limit too.
ROW_DEPTH = _INPUT_DEPTH + 1  # A slice is one level deeper in a topology row than in its event.
_QUOTED_BYTES = 2**16


class Incoming(NamedTuple):
    topic: str  # without the prefix
    offset: int
    key: str
    value: bytes | None  # None for a tombstone
    timestamp: float = 0  # in seconds
    partition: int = 0


class Outgoing(NamedTuple):
    topic: str
    key: str | None
    value: bytes | None


class BadMessage(ValueError):
    """A record that cannot be read. It goes to the dead-letter topic with this message as the cause."""


class Mark(NamedTuple):
    """A record that says whether a kind's topic holds a complete list.

    `term` names one period of one connector's leadership. For the kinds that move between pools, a dot and the
    number of such moves may follow.
    """

    kind: str
    term: str
    synced: bool
    after: str = ""  # it counts only once this other kind is synced in the same term

    def to(self, topic: str, time: str) -> Outgoing:
        value = {"type": "SYNCED" if self.synced else "SYNCING", "time": time, "of": self.kind, "term": self.term}
        after = {"after": self.after} if self.after else {}
        return Outgoing(topic, _MARK_PREFIX + self.kind, orjson.dumps(value | after))


def mark_record(kind: str, term: str, synced: bool, time: str) -> Outgoing:
    """A connector's mark. That of the Nodes says that slices are coming, since an earlier release sends none."""
    return Mark(kind, term, synced, LOCAL_SLICE if kind == "Node" and synced else "").to(TOPIC_OF_KIND[kind], time)


def topic_kind(item: dict[str, Any]) -> str:
    """The object's key in TOPIC_OF_KIND."""
    return LOCAL_SLICE if (kind := qualified_kind(item)) == SLICE and node_of_slice(item) else kind


def topic_kinds(kind: str) -> tuple[str, ...]:
    """What `topic_kind` can give for the objects of a watched kind."""
    return (kind, LOCAL_SLICE) if kind == SLICE else (kind,)


def is_mark(key: str) -> bool:
    return key.startswith(_MARK_PREFIX)


def is_snapshot(entry: Outgoing) -> bool:
    """Whether a replay can start at this journal entry. We write an entry's type before anything long."""
    return (entry.value or b"").find(b'"type":"SNAPSHOT"', 0, 64) >= 0


def read_mark(message: Incoming) -> Mark:
    value, kind = json_object(message), message.key.removeprefix(_MARK_PREFIX)
    if kind not in TOPIC_OF_KIND or value.get("type") not in ("SYNCED", "SYNCING") or not value.get("term"):
        raise BadMessage("it has the key of a sync mark, but is none")
    return Mark(kind, str(value["term"]), value["type"] == "SYNCED", str(value.get("after") or ""))


def json_object(message: Incoming, max_depth: int = _INPUT_DEPTH) -> dict[str, Any]:
    raw = message.value or b""
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise BadMessage(f"not valid JSON: {error}") from None
    if raw.count(b"{") + raw.count(b"[") > max_depth and is_deeper(value, max_depth):
        raise BadMessage(f"it is nested deeper than {max_depth} levels")
    if not isinstance(value, dict):
        raise BadMessage("not a JSON object")
    return value


def watch_event(message: Incoming) -> Record:
    """Parses a record of a connector's topic. The object is trimmed again, since anyone may have written it."""
    record = as_record(message.topic, message.offset, json_object(message))
    if isinstance(record, Problem):
        raise BadMessage(record.cause)
    if not isinstance(record, Record) or record.type not in WITH_OBJECT:
        raise BadMessage("not a watch event about a kind that we use")
    if TOPIC_OF_KIND.get(topic_kind(record.item)) != message.topic:
        raise BadMessage(f"a {record.item['kind']} does not belong on this topic")
    metadata = record.item.get("metadata")
    if not isinstance(metadata, dict) or not message.key or metadata.get("uid") != message.key:
        raise BadMessage("the key is not the object's UID")
    if not metadata.get("name") or not isinstance(metadata["name"], str):
        raise BadMessage("the object has no name")
    return record


def dead_letter(message: Incoming, cause: str, time: str) -> Outgoing:
    quoted = message.value and message.value[:_QUOTED_BYTES].decode(errors="replace")
    where = {"topic": message.topic, "partition": message.partition, "offset": message.offset, "key": message.key}
    value = orjson.dumps({"v": 1, "time": time, **where, "cause": cause, "value": quoted})
    return Outgoing(DEAD_LETTERS, f"{message.topic}/{message.offset}", value)
