"""Reading and writing the file."""

import asyncio
import sqlite3
from contextlib import closing
from zlib import crc32

import pytest

from connectors.topics.messages import DECISIONS, JOURNAL, PODS, STATE, TOPICS, Outgoing
from connectors.topics.store import BATCH
from tests.support.sqlite_file import contents


async def test_records_come_back_as_they_were_written(store):
    keys = ["é'\"\\", None, "12", "gone", "empty"]
    values = ['{"a":"\\u0000 \u2028 🚀 \\n"}'.encode(), b"12", b"1e3", None, b""]
    ends = await store.send([Outgoing(PODS, *each) for each in zip(keys, values, strict=True)])

    assert ends == {PODS: 5}
    assert await contents(store, PODS) == [(key or "", value) for key, value in zip(keys, values, strict=True)]


async def test_a_commit_that_fails_leaves_nothing(store):
    with pytest.raises(TypeError):
        await store.commit([Outgoing(DECISIONS, "a", b"{}"), Outgoing(STATE, "b", "not bytes")], 0)

    assert await store.spans_in(0, [DECISIONS, STATE]) == {DECISIONS: range(0), STATE: range(0)}
    assert await contents(store, DECISIONS) == []


async def test_a_batch_is_bounded_in_records_and_in_bytes(store):
    await store.send([Outgoing(DECISIONS, None, b"1")] * (BATCH + 1) + [Outgoing(JOURNAL, None, b"1" * 2**22)] * 5)

    for topic, sizes in (DECISIONS, [BATCH, 1, 0]), (JOURNAL, [4, 1, 0]):
        async with store.reader(topic) as reader:
            assert [len(await reader.batch(wait_ms=0)) for _ in sizes] == sizes


async def test_a_waiting_reader_is_woken_in_this_process_and_in_another(store, opened):
    await (other := opened()).require(PODS)
    async with store.reader(PODS) as near, other.reader(PODS) as far:
        waiting = asyncio.gather(near.batch(wait_ms=600_000), far.batch(wait_ms=600_000))
        await asyncio.sleep(0.01)
        await store.send([Outgoing(PODS, "a", b"1")])

        assert [[each.key for each in batch] for batch in await asyncio.wait_for(waiting, 60)] == [["a"], ["a"]]


async def test_offsets_partitions_and_a_groups_place_outlast_the_process(opened, clock):
    with (first := opened()).in_use():
        await first.prepare(2)
        for key in "abc":
            clock.now += 10
            await first.send([Outgoing(DECISIONS, key, b"1")], 1)
        async with first.reader(DECISIONS, group="binder") as reader:
            await reader.commit({1: 1})

    await (second := opened()).prepare(8)

    assert await second.spans_of(DECISIONS) == {0: range(0), 1: range(3)}
    async with second.reader(DECISIONS, group="binder") as reader:
        assert (await reader.positions(), reader.behind(await reader.positions())) == ({0: 0, 1: 1}, 2)
        assert await reader.seek_time(clock.now - 5)
        assert [each.key for each in await reader.batch()] == ["c"]
        assert not await reader.seek_time(clock.now + 1)


async def test_a_reader_is_told_when_no_scheduler_is_active(store, opened, clock, clean):
    await (other := opened()).require(STATE)
    assert "no scheduler has been active" in other.why_stale()

    await clean(store)
    assert other.why_stale() is None

    clock.now += 60
    assert "since 2027-01-15T08:00:00Z" in other.why_stale()


async def test_format_1_opens(opened, file):
    """This spells the format out again, so that it cannot change unnoticed."""
    file.parent.mkdir()
    with closing(sqlite3.connect(file, isolation_level=None)) as old:
        old.executescript("""
            PRAGMA application_id = 1953460335; PRAGMA user_version = 1;
            CREATE TABLE partitions (topic, number, start, stop, purged, snapshot);
            CREATE TABLE facts (name PRIMARY KEY, value);
            INSERT INTO facts VALUES ('offset of binder in decisions-0', 8);
        """)
        for topic in TOPICS:
            old.execute(f'CREATE TABLE "{topic}-0" (offset INTEGER PRIMARY KEY, time, crc, size, key, value)')
            old.execute("INSERT INTO partitions VALUES (?, 0, 7, 8, 0, NULL)", [topic])
            old.execute(f"""INSERT INTO "{topic}-0" VALUES (7, 1.5, ?, 2, 'k', '{{}}')""", [crc32(b"7 k {}")])

    await (store := opened()).prepare(1)
    await store.send([Outgoing(DECISIONS, None, b"[]")])

    assert await contents(store, DECISIONS) == [("k", b"{}"), ("", b"[]")]
    async with store.reader(DECISIONS, group="binder") as reader:
        assert await reader.positions() == {0: 8}
