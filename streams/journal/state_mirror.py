"""Following the allocation agent, with no I/O: the `state` topic in, an engine out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import orjson

from connectors.kafka import messages
from connectors.kafka.messages import BadMessage, Incoming
from connectors.logs.problems import MAX_DEPTH
from streams.allocation.engine import Engine
from streams.allocation.rows import ENGINE_KEY, all_rows, load_rows
from streams.journal import checkpoint
from streams.journal.checkpoint import POLICY_KEY, Checkpoint
from streams.journal.player import recorded_policy
from streams.model.fields import Json, dig
from streams.model.policy import Policy

POSITION = "/position"  # the table's own row: how far it has read, and when

Rows = dict[str, bytes | None]


class _Follower:
    """Takes the topic in whole transactions. The engine's own rows are the view, since only they show grants in flight
    and held room."""

    def __init__(self, policy: Policy) -> None:
        self.engine = Engine(policy)
        self.synced, self.offset = False, 0
        self._whole: Rows = {}  # of transactions that have been read to their end
        self._partial: Rows = {}

    def take(self, batch: Sequence[Incoming]) -> None:
        for message in batch:
            if message.key != checkpoint.KEY:
                self._partial[message.key] = message.value
                continue
            # The checkpoint is each transaction's last row.
            self._whole |= self._partial
            self._partial, self.offset = {}, message.offset + 1
            with suppress(TypeError):
                self.synced = Checkpoint(**_parsed(message.value) or {}).all_synced

    def load(self, rows: Rows) -> None:
        """It touches only the engine, so it may run in a thread. Raises Invalid."""
        load_rows(self.engine.state, {key: _parsed(row) for key, row in rows.items()})


class StateView(_Follower):
    """For asking questions, under the policy that the allocation agent has."""

    def __init__(self) -> None:
        super().__init__(Policy())

    def take_rows(self) -> Rows:
        rows, self._whole = self._whole, {}
        return rows

    def load(self, rows: Rows) -> None:
        if (row := _parsed(rows.get(POLICY_KEY))) and (policy := recorded_policy(row)) != self.engine.policy:
            self.engine = Engine(policy, all_rows(self.engine.state))
        super().load(rows)


class StateMirror(_Follower):
    """For the descheduler, which keeps the rows in a table."""

    def __init__(self, policy: Policy, table: Mapping[str, bytes], span: range, now: int, tombstones_last: int) -> None:
        """The caller keeps `table` up to date with what `take_changes` gives."""
        super().__init__(policy)
        self._table = table
        self._unloaded = set(table) - {POSITION}
        position = _parsed(table.get(POSITION))
        offset, time = dig(position, "offset"), dig(position, "time")
        if type(offset) is int and type(time) is int and offset <= span.stop and now - time < tombstones_last:
            self.offset, self.synced = max(offset, span.start), bool(dig(position, "synced"))
        else:
            # Deletions may have been compacted away unread.
            self.offset, self._whole = span.start, dict.fromkeys(self._unloaded)

    def take_changes(self, now: int) -> list[Rows]:
        """In stages, so that the position never runs ahead of the rows."""
        changes = {key: row for key, row in self._whole.items() if row != self._table.get(key) and key != POSITION}
        self._whole = {}
        self._unloaded |= changes.keys()
        return [changes, {POSITION: orjson.dumps({"offset": self.offset, "time": now, "synced": self.synced})}]

    def take_unloaded(self) -> Rows:
        rows = {key: self._table.get(key) for key in (*sorted(self._unloaded), ENGINE_KEY)}
        self._unloaded = set()
        return rows


def _parsed(row: bytes | None) -> Json | None:
    """The allocation agent reports a row that is damaged, and passes over it too."""
    with suppress(BadMessage):
        return messages.json_object(Incoming(messages.STATE, 0, "", row), MAX_DEPTH)
    return None
