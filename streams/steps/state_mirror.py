"""Builds an engine from the `state` topic, for readers that follow the allocation agent. No I/O."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from zlib import crc32

import orjson

from connectors.logs.problems import MAX_DEPTH
from connectors.topics import messages
from connectors.topics.messages import BadMessage, Incoming
from streams.allocation import ENGINE_KEY, Engine, is_row_key
from streams.inspection.all_partitions import AllPartitions
from streams.journal.player import recorded_policy
from streams.model import Invalid, Json, Policy
from streams.model.fields import dig
from streams.steps import checkpoint
from streams.steps.checkpoint import POLICY_KEY, Checkpoint, read_checkpoint
from streams.steps.cues import Simulated, read_simulated
from streams.steps.heartbeats import Freshness, freshness_of

POSITION = "/position"  # the table's own row, which says how far it has read, when, and with what result

RawRows = dict[str, bytes | None]


class _Follower:
    """Reads one partition in whole transactions. Only the engine's rows show reserves in flight and held room."""

    def __init__(self) -> None:
        self.synced, self.offset = False, 0
        self.changed_at = 0  # the offset after the last transaction that was more than a heartbeat's
        self.checkpoint: Checkpoint | None = None
        self.simulated: Simulated | None = None
        self._whole: RawRows = {}  # the rows of transactions that have been read to their end
        self._partial: RawRows = {}

    def take(self, batch: Sequence[Incoming]) -> None:
        for message in batch:
            if message.key != checkpoint.KEY:
                self._partial[message.key] = message.value
                continue
            # The checkpoint is each transaction's last row.
            self._whole |= self._partial
            has_rows, simulated = bool(self._partial.keys() - {ENGINE_KEY}), self.simulated
            self._partial, self.offset = {}, message.offset + 1
            with suppress(Invalid):
                saved = self.checkpoint = read_checkpoint(_parsed(message.value))
                self.synced, self.simulated = saved.all_synced, saved.simulated
            if has_rows or simulated != self.simulated:
                self.changed_at = self.offset

    def take_rows(self) -> RawRows:
        rows, self._whole = self._whole, {}
        return rows


class StateView:
    """An engine over all partitions, with the allocation agent's policy, for answering questions."""

    def __init__(self) -> None:
        self._all = AllPartitions()
        self._followers: dict[int, _Follower] = defaultdict(_Follower)

    @property
    def engine(self) -> Engine:
        return self._all.engine

    def engines(self) -> list[Engine]:
        return self._all.engines()

    def freshness(self, partitions: int, now: int) -> Freshness:
        return freshness_of([each.checkpoint for each in self._followers.values() if each.checkpoint], partitions, now)

    @property
    def simulated(self) -> Simulated | None:
        """A simulation has only one partition."""
        return first.simulated if (first := self._followers.get(0)) else None

    @property
    def version(self) -> int:
        return sum(each.changed_at for each in self._followers.values())

    def take(self, batch: Sequence[Incoming]) -> None:
        for message in batch:
            self._followers[message.partition].take([message])

    def take_rows(self) -> dict[int, RawRows]:
        return {partition: each.take_rows() for partition, each in self._followers.items()}

    def load(self, changes: Mapping[int, RawRows]) -> None:
        """Loads the new rows. It touches only the engine, so it may run in a thread. Raises Invalid."""
        for partition, rows in changes.items():
            if row := _parsed(rows.get(POLICY_KEY)):
                self._all.set_policy(recorded_policy(row))
            self._all.update(partition, _readable(rows))


class StateMirror(_Follower):
    """The descheduler's copy of one partition, whose rows are kept in a table."""

    def __init__(
        self, policy: Policy, table: Mapping[str, bytes], span: range, now: int, retention: float, purged: int = 0
    ) -> None:
        """Tombstones may be gone after `retention`, or before the offset `purged`.

        The caller keeps `table` up to date with what `take_changes` gives.
        """
        super().__init__()
        self.engine, self._table = Engine(policy), table
        self._unloaded = set(table) - {POSITION}
        self._checksum = sum(_checksum(key, table[key]) for key in self._unloaded)
        position = _parsed(table.get(POSITION))
        offset, time = dig(position, "offset"), dig(position, "time")
        is_ours = type(offset) is int and type(time) is int and dig(position, "checksum") == self._checksum
        if is_ours and purged <= offset <= span.stop and now - time < retention:
            self.offset, self.synced = max(offset, span.start), bool(dig(position, "synced"))
            self.simulated = read_simulated(dig(position, "simulated"))
        else:
            # Deletions may have been compacted away unread, or a deposed owner may have written old rows late.
            self.offset, self._whole = span.start, dict.fromkeys(self._unloaded)

    def take_changes(self, now: int) -> list[RawRows]:
        """The writes for the table, in stages, so that the stored position is never ahead of the rows."""
        changes = {key: row for key, row in self.take_rows().items() if row != self._table.get(key) and key != POSITION}
        self._unloaded |= changes.keys()
        self._checksum += sum(
            _checksum(key, row) - _checksum(key, self._table.get(key)) for key, row in changes.items()
        )
        position = {"offset": self.offset, "time": now, "synced": self.synced, "checksum": self._checksum}
        return [changes, {POSITION: orjson.dumps(position | ({"simulated": self.simulated} if self.simulated else {}))}]

    def take_unloaded(self) -> RawRows:
        rows = {key: self._table.get(key) for key in (*sorted(self._unloaded), ENGINE_KEY)}
        self._unloaded = set()
        return rows

    def load(self, rows: RawRows) -> None:
        """Loads the new rows, and may run in a thread. If it raises Invalid, the next call tries them again."""
        try:
            self.engine.rows.load(_readable(rows), skip_damaged=True)
        except Invalid:
            self._unloaded |= rows.keys()
            raise


def _checksum(key: str, row: bytes | None) -> int:
    return crc32(row, crc32(key.encode())) if row else 0


def _readable(rows: RawRows) -> dict[str, Json | None]:
    """Skips damaged rows. The next allocation agent finds them and rebuilds the state."""
    parsed = {key: _parsed(row) for key, row in rows.items() if is_row_key(key)}
    return {key: row for key, row in parsed.items() if row or rows[key] is None}


def _parsed(row: bytes | None) -> Json | None:
    with suppress(BadMessage):
        return messages.json_object(Incoming(messages.STATE, 0, "", row), MAX_DEPTH)
    return None
