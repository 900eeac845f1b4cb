"""A Faust table of raw rows with text keys, kept apart by partition."""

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

    def put(self, partition: int, key: str, row: bytes | None) -> None:
        if row is None:
            self.rows[partition].pop(key, None)
        else:
            self.rows[partition][key] = row

    def apply_changelog_batch(self, batch: Iterable[Any], to_key: object, to_value: object) -> None:
        for message in (event.message for event in batch if event.message.key):
            self.put(message.partition, message.key.decode(errors="replace"), message.value)

    async def on_rebalance(self, assigned: set[TP], revoked: set[TP], *_: object, **__: object) -> None:
        """Forgets revoked partitions, since Faust rereads a partition's changelog from the start if it comes back."""
        for each in revoked:
            self.rows.pop(each.partition, None)


class FaustTable:
    def __init__(self, app: Any, name: str, changelog_topic: str) -> None:
        changelog = app.topic(changelog_topic, key_type=bytes, value_type=bytes, acks=False, allow_empty=True)
        self._table = app.Table(name, key_type=bytes, value_type=bytes, changelog_topic=changelog)
        self._store = self._table._data = _Store("memory://", app, self._table, table_name=name)

    def rows(self, partition: int) -> Mapping[str, bytes]:
        return self._store.rows[partition]

    async def write(self, partition: int, name: str, row: bytes | None) -> None:
        """Writes to the changelog and waits for the answer. Assigning to the table would only log a failed write."""
        await self._table.send_changelog(partition, name.encode(), row)
        self._store.put(partition, name, row)
