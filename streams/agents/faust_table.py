"""A Faust table of raw rows with text keys, kept apart by partition."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from faust.stores import memory
from faust.types import TP


class _Store(memory.Store[bytes, bytes]):
    """Keeps a dict for each partition. Faust's store has one for all, but a node that changes pool is in two."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rows: dict[int, dict[str, bytes]] = defaultdict(dict)
        self._offsets: dict[int, int] = {}  # by partition: the rows have all of the changelog up to here
        self.recovered: set[int] = set()  # the partitions in which the changelog had records that were new to us

    def put(self, partition: int, key: str, row: bytes | None) -> None:
        if row is None:
            self.rows[partition].pop(key, None)
        else:
            self.rows[partition][key] = row

    def apply_changelog_batch(self, batch: Iterable[Any], to_key: object, to_value: object) -> None:
        for message in (event.message for event in batch):
            if message.offset > self._offsets.get(message.partition, -1):
                self._offsets[message.partition] = message.offset
                self.recovered.add(message.partition)
                if message.key:
                    self.put(message.partition, message.key.decode(errors="replace"), message.value)

    def persisted_offset(self, tp: TP) -> int | None:
        """Recovery reads on from here, so a standby that takes over does not read the changelog again."""
        return self._offsets.get(tp.partition)

    def set_persisted_offset(self, tp: TP, offset: int) -> None:
        """Faust calls this for each of our writes. After a gap, the next recovery must read what another wrote."""
        if offset == self._offsets.get(tp.partition, -1) + 1:
            self._offsets[tp.partition] = offset

    async def on_rebalance(self, assigned: set[TP], revoked: set[TP], *_: object, **__: object) -> None:
        for partition in {each.partition for each in revoked} - {each.partition for each in assigned}:
            self.rows.pop(partition, None)
            self._offsets.pop(partition, None)


class FaustTable:
    def __init__(self, app: Any, name: str, changelog_topic: str) -> None:
        changelog = app.topic(changelog_topic, key_type=bytes, value_type=bytes, acks=False, allow_empty=True)
        self._table = app.Table(name, key_type=bytes, value_type=bytes, changelog_topic=changelog)
        self._store = self._table._data = _Store("memory://", app, self._table, table_name=name)

    def rows(self, partition: int) -> Mapping[str, bytes]:
        return self._store.rows[partition]

    def take_recovered(self) -> set[int]:
        """The partitions in which we have found another worker's writes since the last call."""
        recovered, self._store.recovered = self._store.recovered, set()
        return recovered

    async def write(self, partition: int, name: str, row: bytes | None) -> None:
        """Writes to the changelog and waits for the answer. Assigning to the table would only log a failed write."""
        # Faust moves the offset even if we are cancelled meanwhile, so the row must follow.
        await asyncio.shield(self._write(partition, name, row))

    async def _write(self, partition: int, name: str, row: bytes | None) -> None:
        await self._table.send_changelog(partition, name.encode(), row)
        self._store.put(partition, name, row)
