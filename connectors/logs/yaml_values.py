"""Streams YAML: document by document, and a list item by item.

Values are built straight from the parser's events, which bounds depth and aliases before they cost
anything. Scalars stay text, apart from null: the reader of each field knows its type, so `1.10` and
`no` in a label are not mistaken for a number and a boolean.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from connectors.logs.cursor import BYTE_ORDER_MARK, Cursor, Parsed
from connectors.logs.json_values import end_of_value, json_values
from connectors.logs.lists import CONTAINER_LOG, skip_container_log, with_kinds
from connectors.logs.problems import (
    ALIAS_FACTOR,
    FREE_ALIASED_CHARACTERS,
    MAX_DEPTH,
    MAX_OBJECT_CHARACTERS,
    TOO_DEEP,
    TOO_LARGE,
    TOO_MANY_ALIASES,
    InputError,
    Malformed,
    Problem,
)

Path = tuple[str | int, ...]

_CHUNK = 2**14
_SEPARATOR = re.compile(rf"^(?:{BYTE_ORDER_MARK}?---(?=\s|\Z)|{CONTAINER_LOG})", re.MULTILINE)
_JSON_OPENING = re.compile(rf"({BYTE_ORDER_MARK}?(?:--- *\n)?)[\s\[\]]*\{{")
_LONGEST_OPENING = 256
# A directive comes before its document's `---`. A byte-order mark would be taken for indentation.
_PREAMBLE = re.compile(rf"^(?:{BYTE_ORDER_MARK}?%YAML .*|{BYTE_ORDER_MARK})", re.MULTILINE)
_MERGE: Any = object()  # the key `<<`, unless it is quoted
_CHARACTERS_PER_VALUE = 4  # an allowance for quotes and punctuation
_NULLS = ("", "~", "null", "Null", "NULL")
_UNPRINTABLE = yaml.reader.Reader.NON_PRINTABLE


def yaml_values(cursor: Cursor) -> Iterator[Parsed | Problem]:
    """What looked like YAML may be a JSON log with stray `---` lines. Its parts go to the JSON parser."""
    while cursor.peek(1):
        if skip_container_log(cursor):
            continue
        if (start := _json_document_start(cursor)) is not None:
            cursor.advance(start)
            yield from json_values(cursor, one_document=True)
            continue
        document = Document(cursor)
        try:
            yield from document.values()
        except Malformed as error:
            problem = Problem(cursor.name, error.line, error.cause)
            if document.is_list:
                # An unknown part of the cluster would be missing.
                raise InputError(problem) from None
            document.text.skip()
            yield problem


def _json_document_start(cursor: Cursor) -> int | None:
    """The offset after the document's `---`, if it starts with a JSON object but cannot be YAML."""
    opening = _JSON_OPENING.match(cursor.peek(_LONGEST_OPENING))
    if not opening or not (end := end_of_value(cursor, opening.end() - 1)):
        return None
    following = cursor.peek(3, cursor.after_space(end))
    in_yaml = (",", "]", "#", ":") if "[" in opening[0] else ("---", "...", "#", ":", "%")
    is_yaml = following.startswith(in_yaml) or not (following or "[" in opening[0])
    return None if is_yaml and "]" not in opening[0] else opening.end(1)


class _DocumentText:
    """Feeds the parser one document only, so that an error in it does not affect the others."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._started = False  # The document's own `---` does not end it.
        self._at_line_start = True
        self.allowance = MAX_OBJECT_CHARACTERS

    def read(self, _size: int = -1) -> str:
        line, at_line_start, chunk = self._cursor.line, self._at_line_start, self._next_chunk()
        if found := _UNPRINTABLE.search(chunk):
            cause = f"not valid YAML or JSON: it has the control character {found[0]!a}"
            raise Malformed(line + chunk.count("\n", 0, found.start()), cause)
        self.allowance -= len(chunk)
        if self.allowance < 0:
            raise Malformed(line, TOO_LARGE)
        return _PREAMBLE.sub(lambda found: "" if found.start() or at_line_start else found[0], chunk)

    def skip(self) -> None:
        while self._next_chunk():
            pass

    def _next_chunk(self) -> str:
        chunk = self._cursor.peek(_CHUNK)
        chunk = chunk[: chunk.rfind("\n") + 1] or chunk
        if separator := _SEPARATOR.search(chunk, 0 if self._started and self._at_line_start else 1):
            chunk = chunk[: separator.start()]
        self._started, self._at_line_start = True, not chunk or chunk.endswith("\n")
        self._cursor.advance(len(chunk))
        return chunk


class _Anchored(NamedTuple):
    value: Any
    size: int  # in characters
    depth: int


class Document:
    """Reads the document at the cursor. `key_lines`, if given, is filled with the line of each path."""

    def __init__(self, cursor: Cursor, key_lines: dict[Path, int] | None = None) -> None:
        self.text = _DocumentText(cursor)
        self.is_list = self._had_items = False
        self._cursor, self._first_line = cursor, cursor.line
        self._events: Iterator[Any] = yaml.parse(self.text, Loader=yaml.CSafeLoader)
        self._key_lines = key_lines
        self._anchors: dict[str, _Anchored] = {}
        self._built = self._deepest = 0

    def values(self, split_lists: bool = True) -> Iterator[Parsed]:
        try:
            for event in self._events:
                if split_lists and isinstance(event, yaml.SequenceStartEvent):
                    yield from self._items()
                elif split_lists and isinstance(event, yaml.MappingStartEvent):
                    yield from self._object_or_items(event)
                elif isinstance(event, yaml.NodeEvent) and (value := self._value(event, ())) is not None:
                    yield Parsed(self._line(event), value)
        except yaml.MarkedYAMLError as error:
            raise self._malformed(error) from None
        except UnicodeDecodeError:
            raise Malformed(self._first_line, "not valid YAML: the %-escapes of a tag are not UTF-8") from None

    def _object_or_items(self, start: Any) -> Iterator[Parsed]:
        found: dict[str, Any] = {}
        yield from with_kinds(self._fields_and_items(found), found)
        if not self._had_items:
            yield Parsed(self._line(start), self._merged(found, start))
        elif "apiVersion" in found and "kind" not in found:
            raise Malformed(self._cursor.line, "the dump is cut off: kubectl ends one with `kind: List`")

    def _fields_and_items(self, found: dict[str, Any]) -> Iterator[Parsed]:
        """Yields the items of a list, and puts every other field in `found`."""
        self._had_items = False
        for key, event in self._members(found, ()):
            kind = found.get("kind", "List")
            if key == "items" and isinstance(event, yaml.SequenceStartEvent) and str(kind).endswith("List"):
                self._had_items = self.is_list = True
                yield from self._items()
            else:
                found[key] = self._value(event, (key,))

    def _items(self) -> Iterator[Parsed]:
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            yield Parsed(self._line(event), self._value(event, ()))
            self.text.allowance = MAX_OBJECT_CHARACTERS
            # It counts as a list only if it holds objects. `[INFO] restarting` is just a bad document.
            self.is_list |= isinstance(event, yaml.MappingStartEvent)

    def _members(self, found: dict[str, Any], path: Path) -> Iterator[tuple[str, Any]]:
        """Each key of a mapping, with the first event of its value."""
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise Malformed(self._line(event), "a key must be plain text; is this a template, not yet rendered?")
            key = _MERGE if event.value == "<<" and (event.implicit[0] or event.tag) else event.value
            if key in found:
                hint = "" if path or self._key_lines is not None else "; is a --- line missing above it?"
                raise Malformed(self._line(event), f"the key {event.value[:60]!r} appears twice{hint}")
            if self._key_lines is not None:
                self._key_lines[(*path, event.value)] = self._line(event)
            self._built += len(event.value)
            yield key, next(self._events)

    def _value(self, event: Any, path: Path) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, len(path))
        if event.anchor is None:
            return self._literal(event, path)
        built, deepest, self._deepest = self._built, self._deepest, len(path)
        value = self._literal(event, path)
        self._anchors[event.anchor] = _Anchored(value, self._built - built, self._deepest - len(path))
        self._deepest = max(deepest, self._deepest)
        return value

    def _literal(self, event: Any, path: Path) -> Any:
        self._built += _CHARACTERS_PER_VALUE
        if isinstance(event, yaml.ScalarEvent):
            self._built += len(event.value)
            return None if event.implicit[0] and event.value in _NULLS else event.value
        self._reach(len(path) + 1, event)
        if isinstance(event, yaml.MappingStartEvent):
            found: dict[str, Any] = {}
            for key, first in self._members(found, path):
                found[key] = self._value(first, (*path, key))
            return self._merged(found, event)
        items: list[Any] = []
        while not isinstance(first := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(first, (*path, len(items))))
        return items

    def _alias(self, event: Any, depth: int) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            raise Malformed(self._line(event), f"the alias *{event.anchor[:60]} has no anchor before it")
        if self._cursor.aliased + anchored.size > FREE_ALIASED_CHARACTERS + ALIAS_FACTOR * self._cursor.consumed:
            raise Malformed(self._line(event), TOO_MANY_ALIASES)
        self._built += anchored.size
        self._cursor.aliased += anchored.size
        self._reach(depth + anchored.depth, event)
        return anchored.value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise Malformed(self._line(event), TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _merged(self, found: dict[str, Any], event: Any) -> dict[str, Any]:
        """Applies the merge key, `<<`."""
        sources = found.pop(_MERGE, [])
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise Malformed(self._line(event), "<< must name a mapping")
            for key, value in source.items():
                found.setdefault(key, value)
        return found

    def _line(self, event: Any) -> int:
        line: int = self._first_line + event.start_mark.line
        return line

    def _malformed(self, error: yaml.MarkedYAMLError) -> Malformed:
        """Leaves out the parser's excerpt of the file, which may hold a secret."""
        problem = error.problem or ""
        mark = error.context_mark if "expected ':'" in problem else error.problem_mark
        line = self._first_line + (mark.line if mark else 0)
        if "nesting depth" in problem:  # The parser looks ahead, so it may reach its own limit before ours.
            return Malformed(line, TOO_DEEP)
        if "cannot start any token" in problem:
            problem += " (a tab in the indentation, or a ``` fence?)"
        elif "expected ':'" in problem or "mapping values are not allowed" in problem:
            problem += " (check the indentation, and that a plain space follows each key's colon)"
        return Malformed(line, f"not valid YAML: {problem}")
