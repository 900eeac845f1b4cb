"""Reads one topic of the file."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from connectors.sqlite.database import Database
from connectors.topics.messages import Incoming
from connectors.topics.store import Place, Reader

_POLL_SECONDS = 0.05


def offset_fact(group: str, place: Place) -> str:
    return f"offset of {group} in {place[0]}-{place[1]}"


class SqliteReader(Reader):
    def __init__(
        self,
        database: Database,
        topic: str,
        partitions: Iterable[int],
        group: str | None,
        ends: Mapping[Place, int] | None,
        check_files: Callable[[], None],
    ) -> None:
        """In the process that writes, `ends` is always up to date and `written` is set. Other processes poll."""
        self._database, self.topic, self._group = database, topic, group
        self._ends, self._check_files = ends, check_files
        self.offsets = {each: (group and database.fact(offset_fact(group, (topic, each)))) or 0 for each in partitions}
        self.written = asyncio.Event()

    def seek(self, offsets: Mapping[int, int]) -> None:
        self.offsets |= offsets

    async def seek_time(self, seconds: float) -> bool:
        firsts = {each: self._database.offset_at((self.topic, each), seconds) for each in self.offsets}
        self.seek(found := {partition: offset for partition, offset in firsts.items() if offset is not None})
        return bool(found)

    async def positions(self) -> dict[int, int]:
        return dict(self.offsets)

    def behind(self, offsets: Mapping[int, int]) -> int:
        ends = self._current_ends()
        return sum(max(0, ends[self.topic, partition] - offset) for partition, offset in offsets.items())

    async def commit(self, offsets: Mapping[int, int]) -> None:
        assert self._group, "only a reader with a group commits"
        self._database.set_facts({offset_fact(self._group, (self.topic, each)): at for each, at in offsets.items()})

    async def batch(self, wait_ms: int = 1000) -> list[Incoming]:
        if self.behind(self.offsets) or not wait_ms:
            await asyncio.sleep(0)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_ms / 1000):
                    await self._wait()
        batch, ends = [], self._current_ends()
        for partition, offset in self.offsets.items():
            if offset < (end := ends[self.topic, partition]):
                batch += (found := self._database.read((self.topic, partition), offset))
                self.offsets[partition] = found[-1].offset + 1 if found else end
        return batch

    async def _wait(self) -> None:
        while not self.behind(self.offsets):
            if self._ends is None:
                await asyncio.sleep(_POLL_SECONDS)
                self._check_files()
            else:
                self.written.clear()
                await self.written.wait()

    def _current_ends(self) -> Mapping[Place, int]:
        return self._ends or {place: span.stop for place, span in self._database.spans().items()}
