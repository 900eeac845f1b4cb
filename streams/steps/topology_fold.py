"""One step of the topology agent, with no I/O: Node, Device and ResourceSlice events in, changed rows out."""

from collections.abc import Mapping, Sequence

import orjson

from connectors.topics import messages
from connectors.topics.messages import BadMessage, Incoming, Mark, Outgoing
from connectors.topics.sizes import USUAL_LIMITS, Limits
from streams.journal.complaints import complaint
from streams.model import Json
from streams.model.objects import stub
from streams.model.pod import metadata_text
from streams.steps import heartbeats
from streams.steps.row_slices import SLICES_KEY, SliceTable
from streams.topology.join import joined
from streams.topology.row import NodeRow

INPUTS = (messages.NODES, messages.DEVICES, messages.SLICES)

_KIND_ON = {messages.NODES: "Node", messages.DEVICES: "Device"}


class TopologyFold:
    """Reads its topics from their start, and publishes nothing until it has reached their end.

    So repeated input never makes a row go back to an older value, and a deletion that was compacted away is
    noticed.
    """

    def __init__(
        self, published: Mapping[str, bytes], spans: Mapping[str, range], limits: Limits = USUAL_LIMITS
    ) -> None:
        """`published` is the table, which the caller keeps up to date with the rows that it sends."""
        self.offsets = {topic: span.start for topic, span in spans.items()}
        self._limits = limits
        self._rows: dict[str, NodeRow] = {}
        self._names: dict[tuple[str, str], str] = {}  # by topic and UID, for tombstones
        self._slices = SliceTable(limits)
        self._slices_term = ""  # the term in which the slices are synced, if they are
        self._changed: set[str] = set()
        self._digests: dict[str, int] = {}  # of each row, while it follows
        self._letters: dict[tuple[str, str], Outgoing] = {}  # likewise: the dead letters, by topic and key
        self._marks: tuple[dict[str, Mark], dict[str, Mark]] = {}, {}  # the latest SYNCING and SYNCED marks, by kind
        self.take_over(published, spans)

    @property
    def caught_up(self) -> bool:
        return all(self.offsets[topic] >= end for topic, end in self._ends.items())

    def follow(self, batch: Sequence[Incoming], time: str) -> None:
        """Takes the place of `step` on a standby."""
        for message in batch:
            self._letters.pop(place := (message.topic, message.key), None)
            for letter in self._take_all([message], time):
                self._letters[place] = letter
        while self._changed:
            if _is_empty(row := self._rows.get(name := self._changed.pop(), NodeRow(""))):
                self._rows.pop(name, None)
                self._digests.pop(name, None)
            else:
                self._digests[name] = hash(self._encoded(row))

    def take_over(self, published: Mapping[str, bytes], spans: Mapping[str, range]) -> None:
        """The next step looks at each row that differs from the table."""
        self._published, self._ends = published, {topic: span.stop for topic, span in spans.items()}
        self._changed |= {name for name, digest in self._digests.items() if digest != hash(published.get(name))}
        self._changed |= {key for key in published.keys() - self._digests.keys() if not messages.is_mark(key)}
        self._digests = {}

    def step(self, batch: Sequence[Incoming], time: str) -> list[list[Outgoing]]:
        """The records to send, in stages.

        Send each stage after the last has arrived, so that marks enclose their rows.
        """
        records, self._letters = [*self._letters.values(), *self._take_all(batch, time)], {}
        if not self.caught_up:
            return [records]
        records += filter(None, map(self._update, sorted(self._changed)))
        # The marks of the slices are not passed on. That of the Nodes waits for them, and then stands for both.
        syncing, synced = self._marks
        held = {kind: mark for kind, mark in synced.items() if mark.after and mark.term != self._slices_term}
        due = (mark._replace(after="") for kind, mark in synced.items() if kind not in held)
        opening, closing = ([mark.to(messages.TOPOLOGY, time) for mark in marks] for marks in (syncing.values(), due))
        self._changed, self._marks = set(), ({}, held)
        closing += [heartbeats.FROM_TOPOLOGY] * any(map(heartbeats.is_heartbeat, batch))
        return [opening, records, closing]

    def _take_all(self, batch: Sequence[Incoming], time: str) -> list[Outgoing]:
        """Returns the dead letters."""
        letters = []
        for message in batch:
            self.offsets[message.topic] = message.offset + 1
            try:
                self._take(message)
            except BadMessage as error:
                letters.append(messages.dead_letter(message, str(error), time))
        return letters

    def _take(self, message: Incoming) -> None:
        if messages.is_mark(message.key):
            self._take_mark(messages.read_mark(message))
        elif message.topic == messages.SLICES:
            self._changed |= self._slices.take(message)
        else:
            self._join(message)

    def _take_mark(self, mark: Mark) -> None:
        if mark.kind == messages.LOCAL_SLICE:
            self._slices_term = mark.term if mark.synced else ""
        else:
            self._marks[True].pop(mark.kind, None)
            self._marks[mark.synced][mark.kind] = mark

    def _join(self, message: Incoming) -> None:
        kind, place = _KIND_ON[message.topic], (message.topic, message.key)
        if message.value is not None:
            record = messages.watch_event(message)
            item, deleted = self._limits.fit_item(record.item, len(message.value)), record.type == "DELETED"
        elif place in self._names:
            item, deleted = stub(kind, self._names[place], uid=message.key), True
        else:
            return
        name = self._names[place] = metadata_text(item, "name")
        if deleted:
            del self._names[place]
        row = self._rows[name] = joined(self._rows.get(name, NodeRow(name)), item, deleted)
        self._changed.add(name)
        if (part := row.node if kind == "Node" else row.device) and part.error and not deleted:
            raise BadMessage(complaint(item, part.error))

    def _update(self, name: str) -> Outgoing | None:
        """The row to publish. None if the published row already leads to the same decisions."""
        row = self._rows.get(name, NodeRow(name))
        if (value := self._encoded(row)) == self._published.get(name):
            return None
        published, slices = self._read(name)
        if row.device is None and published and published.device is not None:
            row = row.with_device({})  # It had a Device, whose events were compacted away.
            value = self._encoded(row)
        if _is_empty(row):
            self._rows.pop(name, None)
            return Outgoing(messages.TOPOLOGY, name, None) if name in self._published else None
        is_same = row == published and slices == orjson.loads(value).get(SLICES_KEY)
        return None if is_same else Outgoing(messages.TOPOLOGY, name, value)

    def _read(self, name: str) -> tuple[NodeRow | None, object]:
        """The published row, and its slices."""
        try:
            saved = orjson.loads(self._published[name])
            return NodeRow.from_dict(saved), saved.get(SLICES_KEY)
        except (KeyError, TypeError, AttributeError, ValueError):
            return None, None  # The row is absent or unreadable. Either way it is overwritten.

    def _encoded(self, row: NodeRow) -> bytes:
        fields: Json = {"v": 1} | row.to_dict()
        return orjson.dumps(self._slices.added_to(fields) if row.node else fields)


def _is_empty(row: NodeRow) -> bool:
    return not row.node and not (row.device and row.device.infos)
