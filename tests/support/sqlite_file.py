"""Reads the file of topics with plain SQL, as docs/topics.md describes it."""

import sqlite3
from contextlib import closing
from typing import NamedTuple


class Row(NamedTuple):
    partition: int
    offset: int
    timestamp: float
    key: str | None
    value: bytes | None


def query(file, sql, *values):
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(sql, values).fetchall()


def records_in(file, topic, partition):
    rows = query(file, f'SELECT offset, time, key, CAST(value AS BLOB) FROM "{topic}-{partition}" ORDER BY offset')
    return [Row(partition, *each) for each in rows]


def partitions_in(file):
    return [number for (number,) in query(file, "SELECT number FROM partitions WHERE topic = 'state'")]


async def contents(store, topic):
    """The keys and values, through the store's own reader."""
    async with store.reader(topic) as reader:
        return [(each.key, each.value) async for each in reader.until(await store.spans_of(topic))]
