"""What SQLite's errors mean for an operator."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from connectors.topics.store import TopicsGone
from connectors.trouble import Misconfigured

# SQLITE_ERROR is a table that is missing, or a value of the wrong type.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR)
_LOCKS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_NOTHING_LOST = "All that was committed is kept"


class Damaged(TopicsGone):
    pass


class Locked(Exception):
    """Another program, such as the sqlite3 shell, has a transaction open."""


def unusable(path: Path, cause: str) -> Damaged:
    return Damaged(f"{path} is damaged ({cause})")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.ProgrammingError:
        raise TopicsGone(f"{path} has been closed") from None
    except sqlite3.DatabaseError as error:
        raise _meaning(path, error) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _disk_is_full(path) from None
        raise Misconfigured(f"{error.filename or path}: {error.strerror}; choose another folder with --data") from None


def _meaning(path: Path, error: sqlite3.DatabaseError) -> Exception:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF  # The upper bits only give detail.
    if code in _DAMAGE:
        return unusable(path, str(error))
    if code in _LOCKS:
        return Locked(f"another program has locked {path}")
    if code == sqlite3.SQLITE_FULL:
        return _disk_is_full(path)
    if code == sqlite3.SQLITE_IOERR:
        return Misconfigured(f"{path}: {error}; see whether its disk is full or failing. {_NOTHING_LOST}")
    return Misconfigured(f"{path}: {error}; this user must be able to read it, and to write to its folder")


def _disk_is_full(path: Path) -> Misconfigured:
    return Misconfigured(f"the disk of {path} is full; make room on it, and then lower --data-limit. {_NOTHING_LOST}")
