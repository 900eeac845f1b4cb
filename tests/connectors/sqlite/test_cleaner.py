"""Compaction and retention."""

import asyncio
import json
from random import Random

import orjson
import pytest

from connectors.sqlite.cleaner import KEPT_AT_LEAST_SECONDS, TOMBSTONE_SECONDS
from connectors.topics.messages import DECISIONS, HISTORY_SECONDS, JOURNAL, PODS, STATE, Outgoing
from connectors.topics.store import BATCH
from streams.journal.entries import ROW, SNAPSHOT, entry
from tests.support.sqlite_file import contents

MIB = 2**20


async def test_compaction_keeps_the_latest_of_each_key_and_a_tombstone_for_a_while(store, clock, clean):
    written = [("a", b"1"), ("b", b"1"), ("a", b"2"), ("b", None), ("c", None)]
    await store.send([Outgoing(PODS, *each) for each in written])
    await clean(store)
    assert await contents(store, PODS) == written

    clock.now += KEPT_AT_LEAST_SECONDS
    await clean(store)
    assert await contents(store, PODS) == written[2:]
    assert store.purged_before(0, [PODS]) == {PODS: 0}

    clock.now += TOMBSTONE_SECONDS
    await clean(store)
    assert await contents(store, PODS) == [("a", b"2"), ("c", None)], "the last record stays"
    assert store.purged_before(0, [PODS, STATE]) == {PODS: 4, STATE: 0}


@pytest.mark.parametrize("seed", range(5))
async def test_cleaning_never_changes_the_table_that_a_reader_builds(seed, store, clock, clean):
    """One reader follows all along, at its own pace. Others start at any time."""
    rng, expected, followed = Random(seed), {}, {}
    async with store.reader(PODS) as follower:
        for number in range(150):
            records = [(f"k{rng.randrange(12)}", rng.choice((None, b"%d" % number))) for _ in range(rng.randrange(40))]
            await store.send([Outgoing(PODS, *each) for each in records])
            expected |= records
            clock.now += rng.choice((0, 1, 20, 400))
            await clean(store)
            while rng.random() < 0.3:
                followed |= {each.key: each.value for each in await follower.batch(wait_ms=0)}
            table = {key: each.value for key, each in (await store.latest_by_key(PODS))[0].items()}
            assert table == {key: value for key, value in expected.items() if value}
        followed |= {each.key: each.value async for each in follower.until(await store.spans_of(PODS))}

    assert followed == expected
    assert len(await contents(store, PODS)) < 500


async def test_history_expires_but_not_a_decision_that_the_binder_has_yet_to_carry_out(store, clock, clean):
    await store.send([Outgoing(topic, key, b"1") for topic in (JOURNAL, DECISIONS) for key in "abc"])
    async with store.reader(DECISIONS, group="binder") as reader:
        await reader.commit({0: 1})
    clock.now += HISTORY_SECONDS - 1
    await store.send([Outgoing(JOURNAL, "d", b"1")])
    await clean(store)
    assert await store.spans_in(0, [JOURNAL, DECISIONS]) == {JOURNAL: range(4), DECISIONS: range(3)}

    clock.now += 2
    await clean(store)

    assert await store.spans_in(0, [JOURNAL, DECISIONS]) == {JOURNAL: range(3, 4), DECISIONS: range(1, 3)}
    assert await contents(store, JOURNAL) == [("d", b"1")]


async def test_a_quiet_partition_keeps_its_latest_snapshot_however_busy_another_is(opened, clock, clean):
    await (store := opened(limit=MIB)).prepare(2)
    snapshot, row = (Outgoing(JOURNAL, None, orjson.dumps(entry(each, "time"))) for each in (SNAPSHOT, ROW))
    await store.send([snapshot, row, snapshot, row], 1)
    await churn(store, clock, clean, range(10))
    clock.now += HISTORY_SECONDS
    await clean(store)

    assert await store.spans_of(JOURNAL) == {0: range(1000, 1000), 1: range(2, 4)}


async def churn(store, clock, clean, waves):
    """Each wave is a minute, in which 100 pods come and the last 100 go."""
    value = json.dumps({"padding": "x" * 1000}).encode()
    for wave in waves:
        new, old = ([f"uid-{each}-{number}" for number in range(100)] for each in (wave, wave - 1))
        await store.send([Outgoing(topic, key, value) for topic in (PODS, STATE, JOURNAL, DECISIONS) for key in new])
        await store.send([Outgoing(topic, key, None) for topic in (PODS, STATE) for key in old])
        clock.now += 60
        await clean(store)


async def test_the_file_stays_at_its_limit_and_keeps_the_newest_history(opened, file, clock, clean):
    with (store := opened(limit=4 * MIB)).in_use():
        await store.prepare(1)
        await churn(store, clock, clean, range(100))
        spans = await store.spans_in(0, [JOURNAL, DECISIONS])
        assert len((await store.latest_by_key(PODS))[0]) == 100
    assert 3.5 * MIB < file.stat().st_size < 4.2 * MIB
    assert all(span.stop == 10_000 and 1000 < len(span) < 2000 for span in spans.values())

    with (store := opened(limit=2 * MIB)).in_use():
        await store.prepare(1)
        await churn(store, clock, clean, range(100, 103))
    assert file.stat().st_size < 2.2 * MIB, "it shrinks when the limit is lowered"


async def test_it_keeps_up_with_a_writer_that_never_rests(store, clock, monkeypatch):
    """In each turn of the event loop the writer adds several batches, and the cleaner gets one turn too."""
    monkeypatch.setattr("connectors.sqlite.store.WATCH_SECONDS", 0)
    cleaning = asyncio.create_task(store.maintain())
    for _ in range(40):
        await store.send([Outgoing(PODS, "key", b"1")] * 3 * BATCH)
        clock.now += KEPT_AT_LEAST_SECONDS
    cleaning.cancel()

    assert len(await contents(store, PODS)) < 15 * BATCH
