"""A Faust table of raw rows, typed, and with text keys."""

from collections.abc import Iterator, Mapping
from typing import Any


class FaustTable(Mapping[str, bytes]):
    def __init__(self, app: Any, name: str, changelog_topic: str) -> None:
        changelog = app.topic(changelog_topic, key_type=bytes, value_type=bytes, acks=False, allow_empty=True)
        self._table = app.Table(name, key_type=bytes, value_type=bytes, partitions=1, changelog_topic=changelog)

    def __getitem__(self, name: str) -> bytes:
        return bytes(self._table.data[name.encode()])

    def __iter__(self) -> Iterator[str]:
        return (key.decode(errors="replace") for key in self._table.data if key)

    def __len__(self) -> int:
        return len(self._table.data)

    async def write(self, name: str, row: bytes | None) -> None:
        """Assigning to the table would only log a write that fails."""
        await self._table.send_changelog(0, name.encode(), row)
        if row is None:
            self._table.data.pop(name.encode(), None)
        else:
            self._table.data[name.encode()] = row
