"""Makes records fit their topics. A broker refuses one that is too large, however often it is sent."""

from itertools import islice
from typing import Any, NamedTuple

import orjson

from connectors.kubernetes.oversize import stand_in
from connectors.kubernetes.trimming import Json
from connectors.topics import messages
from connectors.topics.messages import Outgoing

MAX_RECORD_BYTES = 8 * 2**20  # what we ask of `max.message.bytes`; etcd allows an object 1.5 MiB
LEAST_RECORD_BYTES = 2**14

_OF_OBJECTS = frozenset(messages.TOPIC_OF_KIND.values())
_OF_REPORTS = (messages.DECISIONS, messages.OUTCOMES, messages.DEAD_LETTERS)
_ENTRIES_KEPT = 4


class Limits(NamedTuple):
    record: int  # bytes of key and value
    item: int  # bytes of one object's watch event

    @staticmethod
    def of(max_message_bytes: int) -> "Limits":
        """A batch has a header, and compression may add a little. A row holds two objects, or a pod and its grant."""
        return Limits(max_message_bytes - max_message_bytes // 32, max_message_bytes * 2 // 5)

    def admit(self, record: Outgoing) -> bool:
        return len((record.key or "").encode()) + len(record.value or b"") <= self.record

    def fit_item(self, item: Json, size: int) -> Json:
        return item if size <= self.item else stand_in(item, size, self.item)

    def fit(self, record: Outgoing) -> Outgoing | None:
        """The record, or a smaller one that can take its place. None if there is no such record."""
        topic, key, value = record
        if value and len(value) > self.item and topic in _OF_OBJECTS:
            event = orjson.loads(value)
            record = Outgoing(topic, key, orjson.dumps(event | {"object": self.fit_item(event["object"], len(value))}))
        if self.admit(record):
            return record
        if value and topic in _OF_REPORTS:
            record = Outgoing(topic, key, orjson.dumps(self.shortened(orjson.loads(value))))
        return record if self.admit(record) else None

    def shortened(self, report: Json) -> Json:
        """Cuts the long texts of a decision, outcome or dead letter. Devices are left out, as a part misleads."""
        return {key: self._cut(value) for key, value in report.items() if key not in ("devices", "volumes")}

    def _cut(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._cut(key): each for key, each in islice(value.items(), _ENTRIES_KEPT)}
        if isinstance(value, list):
            return value[:_ENTRIES_KEPT]
        length = min(self.record // 48, 4096)  # A character may take six bytes in JSON, and there are several texts.
        return value[:length] + "..." if isinstance(value, str) and len(value) > length else value


USUAL_LIMITS = Limits.of(MAX_RECORD_BYTES)
