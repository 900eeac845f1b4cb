"""The file's format, and the SQL on it.

Each partition of a topic is a table, such as "pods-0". The table `partitions` has their ranges of offsets, and
`facts` has the rest.

Python's sqlite3 gives up the interpreter at every row, and while another thread computes, getting it back takes
milliseconds. So a statement here writes many rows at once, and reads them as one JSON array and one string.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import orjson

from connectors.sqlite.failures import explained, unusable
from connectors.topics.messages import JOURNAL, TOPICS, Incoming, Outgoing, is_snapshot
from connectors.topics.store import BATCH, Place
from connectors.trouble import Misconfigured

FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"topo")
_ROWS_AT_ONCE = 128  # An old SQLite takes 999 parameters.
_BATCH_BYTES = 16 * 2**20
_WAL_BYTES = 8 * 2**20
_BUSY_SECONDS = 1
_SCHEMA = """
    CREATE TABLE partitions (
        topic TEXT, number INTEGER, start INTEGER DEFAULT 0, stop INTEGER DEFAULT 0,
        purged INTEGER DEFAULT 0,  -- tombstones have been removed before this offset
        snapshot INTEGER,  -- the offset of the journal's latest snapshot
        PRIMARY KEY (topic, number)
    ) WITHOUT ROWID;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
"""
# The value is last, so that the other columns can be read without it. Its size is NULL for a tombstone.
_COLUMNS = "offset INTEGER PRIMARY KEY, time REAL, crc INTEGER, size INTEGER, key TEXT, value TEXT"
_TIME = "ifnull(CAST(time AS REAL), 0)"  # A damaged column may hold any type.


class Header(NamedTuple):
    offset: int
    time: float
    key: str | None
    size: int | None


class Database:
    """Every method raises one of the errors of `failures` in place of SQLite's."""

    def __init__(self, path: Path, writable: bool) -> None:
        self.path = path
        with explained(path):
            uri = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'ro'}"
            self._connection = sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True)
        self._connection.text_factory = bytes

    def close(self) -> None:
        self._connection.close()

    def has_topics(self) -> bool:
        """False for an empty file. Raises Misconfigured for one of another program or format."""
        if not self._one("SELECT count(*) FROM sqlite_master"):
            return False
        check_format(self.path, self._one("PRAGMA application_id"), self._one("PRAGMA user_version"))
        return True

    def create(self, partitions: int) -> None:
        places = list(product(TOPICS, range(partitions)))
        tables = "".join(f"CREATE TABLE {_table(each)} ({_COLUMNS});" for each in places)
        rows = ",".join(f"('{topic}', {number})" for topic, number in places)
        with explained(self.path):
            self._connection.executescript(f"""
                PRAGMA auto_vacuum = INCREMENTAL;
                BEGIN; {_SCHEMA} {tables} INSERT INTO partitions (topic, number) VALUES {rows};
                PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;
            """)

    def start_writing(self) -> None:
        """A commit survives the process but waits for no disk. A power cut may undo the last ones, each as a whole."""
        if self._one("PRAGMA journal_mode = WAL") != b"wal":
            raise Misconfigured(f"{self.path}: SQLite cannot keep a write-ahead log here; use a local disk")
        for setting in ("synchronous = NORMAL", "secure_delete = OFF", f"journal_size_limit = {_WAL_BYTES}"):
            self._one(f"PRAGMA {setting}")

    def spans(self) -> dict[Place, range]:
        rows = self._array("topic, number, start, stop", "partitions")
        spans = {(row[0], row[1]): range(*row[2:]) for row in rows if type(row[2]) is type(row[3]) is int}
        if not spans or spans.keys() != set(product(TOPICS, range(len(spans) // len(TOPICS)))):
            raise unusable(self.path, "the list of partitions is incomplete")
        return spans

    def append(self, records: Iterable[Outgoing], partition: int, time: float) -> dict[str, int]:
        """In one transaction. Returns the new end of each topic."""
        by_topic, ends = defaultdict(list), {}
        for record in records:
            by_topic[record.topic].append(record)
        with self._transaction() as execute:
            for topic, added in by_topic.items():
                place = topic, partition
                if (stop := self._get(place, "stop")) is None:
                    raise unusable(self.path, f"the end of {topic} is missing")
                for first in range(0, len(added), _ROWS_AT_ONCE):
                    some, values = added[first : first + _ROWS_AT_ONCE], list[Any]()
                    for offset, (_, key, value) in enumerate(some, stop + first):
                        values += (
                            offset,
                            time,
                            _checksum(offset, key, value),
                            None if value is None else len(value),
                            key,
                            value,
                        )
                    rows = ",".join(["(?, ?, ?, ?, ?, CAST(? AS TEXT))"] * len(some))
                    execute(f"INSERT INTO {_table(place)} VALUES {rows}", values)
                ends[topic] = stop + len(added)
                self._set(place, "stop", ends[topic])
                for offset in (at for at, each in enumerate(added, stop) if topic == JOURNAL and is_snapshot(each)):
                    self._set(place, "snapshot", offset)
        return ends

    def read(self, place: Place, offset: int) -> list[Incoming]:
        """A batch of the records from this offset on."""
        sizes = f"SELECT offset, size FROM {_table(place)} WHERE offset >= ?1 ORDER BY offset LIMIT {BATCH}"
        running = f"SELECT offset, total(size) OVER (ORDER BY offset) - ifnull(size, 0) AS before FROM ({sizes})"
        last = f"SELECT max(offset) FROM ({running}) WHERE before < {_BATCH_BYTES}"
        headers = f"json_group_array(json_array(offset, {_TIME}, crc, key, length(CAST(value AS BLOB))))"
        # The values come end to end, since quoting them for JSON would cost more than all the rest.
        query = f"SELECT {headers}, group_concat(value, '') FROM {_table(place)} WHERE offset BETWEEN ?1 AND ({last})"
        (listed, values), (topic, partition), batch, end = self._row(query, offset), place, [], 0
        for offset, time, crc, key, size in self._parsed(listed):
            value = None if size is None else (values or b"")[end : (end := end + size)]
            # SQLite checks the structure of its pages, and not what they hold.
            if crc != _checksum(offset, key, value):
                raise unusable(self.path, f"offset {offset} of {topic} fails its checksum")
            batch.append(Incoming(topic, offset, key or "", value, time, partition))
        return sorted(batch, key=attrgetter("offset"))  # An aggregate promises no order.

    def headers(self, place: Place, offset: int) -> list[Header]:
        """As `read`, without the values."""
        rows = f"(SELECT offset, time, key, size FROM {_table(place)} WHERE offset >= ? ORDER BY offset LIMIT {BATCH})"
        found = self._array(f"offset, {_TIME}, key, CAST(size AS INTEGER)", rows, offset)
        return [Header(*each) for each in sorted(found, key=itemgetter(0))]

    def first_time(self, place: Place, offset: int) -> float:
        """When the first record from this offset on was written. Infinite if there is none."""
        found = self._one(f"SELECT {_TIME} FROM {_table(place)} WHERE offset >= ? ORDER BY offset LIMIT 1", offset)
        return float("inf") if found is None else float(found)

    def offset_at(self, place: Place, time: float) -> int | None:
        found: int | None = self._one(
            f"SELECT offset FROM {_table(place)} WHERE time >= ? ORDER BY offset LIMIT 1", time
        )
        return found

    def remove(self, place: Place, offsets: Sequence[int], are_tombstones: bool = False) -> None:
        with self._transaction() as execute:
            listed = orjson.dumps(offsets).decode()
            execute(f"DELETE FROM {_table(place)} WHERE offset IN (SELECT value FROM json_each(?))", (listed,))
            if are_tombstones:
                self._set(place, "purged", max(offsets) + 1)

    def remove_before(self, place: Place, offset: int) -> None:
        with self._transaction() as execute:
            execute(f"DELETE FROM {_table(place)} WHERE offset < ?", (offset,))
            self._set(place, "start", offset)

    def purged_before(self, place: Place) -> int:
        return self._get(place, "purged") or 0

    def latest_snapshot(self, place: Place) -> int | None:
        return self._get(place, "snapshot")

    def fact(self, name: str) -> Any:
        return self._one("SELECT value FROM facts WHERE name = ?", name)

    def set_facts(self, facts: dict[str, float]) -> None:
        with self._transaction() as execute:
            for fact in facts.items():
                execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", fact)

    def bytes_used(self) -> int:
        return int(
            (self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")) * self._one("PRAGMA page_size")
        )

    def shrink_toward(self, size: int) -> None:
        """Gives some unused pages back to the disk. Below this size they are kept for the next records."""
        if (excess := self._one("PRAGMA page_count") - size // self._one("PRAGMA page_size")) > 0:
            with explained(self.path):
                self._connection.executescript(f"PRAGMA incremental_vacuum({min(excess, BATCH)})")

    def _get(self, place: Place, column: str) -> int | None:
        found = self._one(f"SELECT {column} FROM partitions WHERE topic = ? AND number = ?", *place)
        return found if type(found) is int else None

    def _set(self, place: Place, column: str, offset: int) -> None:
        self._one(f"UPDATE partitions SET {column} = ? WHERE topic = ? AND number = ?", offset, *place)

    def _one(self, query: str, *values: object) -> Any:
        return row[0] if (row := self._row(query, *values)) else None

    def _row(self, query: str, *values: object) -> Sequence[Any]:
        with explained(self.path):
            rows = self._connection.execute(query, values).fetchall()
        return rows[0] if rows else ()

    def _array(self, columns: str, source: str, *values: object) -> list[list[Any]]:
        return self._parsed(self._one(f"SELECT json_group_array(json_array({columns})) FROM {source}", *values))

    def _parsed(self, text: bytes) -> list[list[Any]]:
        try:
            rows: list[list[Any]] = orjson.loads(text)
        except orjson.JSONDecodeError:
            raise unusable(self.path, "a record is not UTF-8") from None
        return rows

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        with explained(self.path), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection.execute


def check_format(path: Path, application_id: int, version: int) -> None:
    if application_id != _APPLICATION_ID:
        raise Misconfigured(f"{path} is another program's database; choose another folder with --data")
    if version != FORMAT_VERSION:
        advice = "run the release that wrote it, or move it away to start afresh"
        raise Misconfigured(f"{path} has format {version}, and this release reads {FORMAT_VERSION}; {advice}")


def _table(place: Place) -> str:
    """Topics are our own constants, so this needs no escaping."""
    return f'"{place[0]}-{place[1]}"'


def _checksum(offset: int, key: object, value: bytes | None) -> int:
    return crc32(value or b"", crc32(f"{offset} {key or ''} ".encode()))
