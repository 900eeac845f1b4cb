"""What may befall the file. tests/live/test_embedded.py has the same with a cluster."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest

from connectors.sqlite.failures import Damaged
from connectors.topics.messages import PODS, STATE, TOPICS, Outgoing
from connectors.topics.store import TopicsGone
from connectors.trouble import Misconfigured
from tests.support.sqlite_file import contents

ROWS = [(f"key-{number}", b'{"minor":%d,"padding":"%s"}' % (number, b"x" * 300)) for number in range(200)]


@pytest.fixture
async def stopped(opened):
    with (store := opened()).in_use():
        await store.prepare(1)
        await store.send([Outgoing(STATE, *each) for each in ROWS])


def execute(file, sql):
    with closing(sqlite3.connect(file, isolation_level=None)) as other:
        other.executescript(sql)


async def test_a_second_writer_is_refused_and_harms_nothing(store, opened):
    with pytest.raises(Misconfigured, match=r"another topostream \(process \d+\) is running on .*data; stop it, or"):
        await opened().prepare(1)

    await store.send([Outgoing(PODS, "a", b"1")])
    assert await contents(store, PODS) == [("a", b"1")]


@pytest.mark.parametrize(
    ("change", "message"),
    [("user_version = 2", "has format 2, and this release reads 1"), ("application_id = 7", "another program's")],
)
async def test_a_file_of_another_format_is_refused_and_left_alone(change, message, stopped, opened, file):
    execute(file, f"PRAGMA {change}")
    before = file.read_bytes()

    for opening in (lambda store: store.prepare(1)), (lambda store: store.require(STATE)):
        with pytest.raises(Misconfigured, match=message), (store := opened()).in_use():
            await opening(store)
    assert file.read_bytes() == before


@pytest.mark.parametrize("seed", range(40))
async def test_damage_is_found_or_harmless_and_the_file_is_then_set_aside(seed, stopped, opened, file, caplog, clean):
    rng, content = Random(seed), bytearray(file.read_bytes())
    at, length = rng.choice((0, rng.randrange(len(content)), rng.randrange(len(content)))), rng.choice((1, 4096))
    if seed % 8:
        content[at : at + length] = rng.choice((bytes(length), rng.randbytes(length), b"7" * length))
    else:
        del content[at + 2 :]
    file.write_bytes(content)

    await (store := opened()).prepare(1)
    try:
        await store.send([Outgoing(topic, "new", b"1") for topic in TOPICS])
        await clean(store)
        found = await contents(store, STATE)
    except Damaged:
        await store.prepare(1)
        found = [*await contents(store, STATE), ("new", b"1")]

    if list(file.parent.glob("ours.db.damaged-*Z")):
        assert found == [("new", b"1")]
        assert "ours.db is damaged (" in caplog.text
    else:
        assert found == [*ROWS, ("new", b"1")]


async def test_a_command_that_only_reads_names_the_damage_and_moves_nothing(stopped, opened, file):
    file.write_bytes(file.read_bytes().replace(b'"minor":7,', b'"minor":8,'))
    await (store := opened()).require(STATE)

    with pytest.raises(Misconfigured, match=r"damaged \(offset 7 of state fails its checksum\); stop"), store.in_use():
        await contents(store, STATE)
    assert not list(file.parent.glob("*damaged*"))


@pytest.mark.parametrize("lose", [lambda file: file.unlink(), lambda file: file.write_bytes(b"")])
async def test_a_file_that_was_lost_meanwhile_is_named(lose, stopped, opened, file, caplog):
    lose(file)
    with pytest.raises(Misconfigured, match="there are no topics in"):
        await opened().require(STATE)

    await opened().prepare(1)

    assert "ours.db is missing or empty, though a scheduler has run here; starting afresh" in caplog.text


@pytest.mark.parametrize("name", ["", "ours.db", "ours.db-wal", "ours.lock"])
async def test_a_file_that_is_deleted_while_it_is_open_is_noticed(name, store, opened, file, clean):
    await store.send([Outgoing(PODS, "a", b"1")])
    (file.parent / name).unlink() if name else shutil.rmtree(file.parent)

    with pytest.raises(TopicsGone, match="has been deleted or replaced"):
        await clean(store)

    await store.prepare(1)
    await store.send([Outgoing(PODS, "b", b"1")])
    await (other := opened()).require(PODS)
    assert [key for key, _ in await contents(other, PODS)] == (["b"] if name in ("", "ours.db") else ["a", "b"])
    with pytest.raises(Misconfigured, match="another topostream"):
        await opened().prepare(1)


async def test_a_follower_does_not_wait_for_ever_on_a_deleted_file(stopped, opened, file):
    await (store := opened()).require(PODS)
    async with store.reader(PODS) as reader:
        file.unlink()
        with pytest.raises(TopicsGone):
            await asyncio.wait_for(reader.batch(wait_ms=600_000), 60)


async def test_a_full_disk_is_named_and_loses_nothing(stopped, opened):
    await (store := opened()).prepare(1)
    store._database._one("PRAGMA max_page_count = 1")  # SQLite rounds this up to the present size.

    with pytest.raises(Misconfigured, match=r"the disk of .*ours.db is full; make room"), store.in_use():
        await store.commit([Outgoing(PODS, "a", b"1"), *(Outgoing(STATE, *each) for each in ROWS)], 0)

    await (store := opened()).prepare(1)
    assert (await contents(store, PODS), await contents(store, STATE)) == ([], ROWS)


async def test_a_folder_that_cannot_be_made_is_named(opened, file):
    file.parent.write_text("a file")

    with pytest.raises(Misconfigured, match="data: File exists; choose another folder with --data"):
        await opened().prepare(1)
