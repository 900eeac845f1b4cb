"""A file as a stream of text with look-ahead and line numbers."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TextIO

from connectors.logs.problems import InputError, Problem

STANDARD_INPUT = "-"
BYTE_ORDER_MARK = "\ufeff"  # Concatenated files have one at the start of each part.

OnRead = Callable[[int], object] | None

_CHUNK = 2**16
_GZIP_MAGIC = b"\x1f\x8b"
_SPACE = re.compile(rf"[ \t\n{BYTE_ORDER_MARK}]*")


class Parsed(NamedTuple):
    """A top-level value, or an item of a top-level list."""

    line: int
    value: Any


class Cursor:
    def __init__(self, name: str, stream: TextIO) -> None:
        self.name = name
        self.line = 1
        self.consumed = 0  # characters
        self.aliased = 0  # characters that expanding YAML aliases has added
        self._stream = stream
        self._buffer = ""
        self._start = 0
        self._at_end = False

    def peek(self, size: int, offset: int = 0) -> str:
        """Shorter than `size` only at the end of the file."""
        self._fill(offset + size)
        start = self._start + offset
        return self._buffer[start : start + size]

    def peek_line(self, limit: int) -> str:
        """The rest of the line with its line end, or its first `limit` characters."""
        while (end := self._buffer.find("\n", self._start, self._start + limit)) < 0:
            held = len(self._buffer) - self._start
            if held >= limit or self._at_end:
                return self.peek(min(held, limit))
            self._fill(min(4 * held + 1, limit))
        return self._buffer[self._start : end + 1]

    def after_space(self, offset: int = 0) -> int:
        """The offset of the next character that is not white space. The look-ahead is bounded."""
        self._fill(offset + _CHUNK)
        match = _SPACE.match(self._buffer, self._start + offset)
        return match.end() - self._start if match else offset

    def skip_space(self) -> str:
        """Returns the character that follows, or "" at the end of the file."""
        if " " < (following := self._buffer[self._start : self._start + 1]) < BYTE_ORDER_MARK:
            return following
        while skipped := self.after_space():
            self.advance(skipped)
        return self.peek(1)

    def advance(self, count: int) -> None:
        self.line = self.line_at(count)
        self._start += count
        self.consumed += count

    def line_at(self, offset: int) -> int:
        return self.line + self._buffer.count("\n", self._start, self._start + offset)

    def _fill(self, size: int) -> None:
        missing = size - (len(self._buffer) - self._start)
        if missing > 0 and not self._at_end:
            more = self._stream.read(max(missing, _CHUNK))
            self._buffer, self._start = self._buffer[self._start :] + more, 0
            self._at_end = len(more) < max(missing, _CHUNK)


class _Counting(io.RawIOBase):
    def __init__(self, source: Any, on_read: OnRead) -> None:
        self._source, self._on_read = source, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._source.readinto(buffer)
        if self._on_read:
            self._on_read(count)
        return count


class Fetched(str):
    """The path of a temporary file. Messages give its `name`, which says where its content came from."""

    name: str

    def __new__(cls, path: str, name: str) -> "Fetched":
        fetched = super().__new__(cls, path)
        fetched.name = name
        return fetched


def name_of(path: str) -> str:
    if isinstance(path, Fetched):
        return path.name
    return "<stdin>" if path == STANDARD_INPUT else path


@contextmanager
def open_cursor(path: str, on_read: OnRead = None, name: str = "") -> Iterator[Cursor]:
    """Opens a file, gzipped or not, or standard input. `on_read` is called with the size of each read."""
    name = name or name_of(path)
    cursor = None
    try:
        with ExitStack() as stack:
            source = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
            data: Any = io.BufferedReader(_Counting(source, on_read), _CHUNK)
            if data.peek(2).startswith(_GZIP_MAGIC):
                # Buffered again, since GzipFile's peek stops at the end of a gzip member, even inside the byte-order
                # mark.
                data = io.BufferedReader(_Counting(gzip.GzipFile(fileobj=data), None), _CHUNK)
            # Only the byte-order mark counts. A rotated log may start with NULs, which would look like UTF-32.
            encoding = json.detect_encoding(data.peek(4).replace(b"\0", b" "))
            cursor = Cursor(name, io.TextIOWrapper(data, encoding, errors="replace"))
            yield cursor
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause = f"the gzip data is cut off or damaged ({error}); to use what is left, pipe it through zcat"
        raise InputError(Problem(name, cursor.line if cursor else None, cause)) from None
    except OSError as error:
        raise InputError(Problem(name, cursor.line if cursor else None, error.strerror or str(error))) from None
