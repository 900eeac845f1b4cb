"""Streams JSON: one value a line, indented values one after another, or a list of any length."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from connectors.logs.cursor import Cursor, Parsed
from connectors.logs.lists import skip_container_log, with_kinds
from connectors.logs.problems import (
    MAX_DEPTH,
    MAX_OBJECT_CHARACTERS,
    TOO_DEEP,
    TOO_LARGE,
    InputError,
    Malformed,
    Problem,
    is_deeper,
)

_FIRST_WINDOW = 2**13
_LONGEST_TOKEN = 16  # an error this near the end of the window may only mean that a token was cut off

# This is used only to find where a value ends, which orjson cannot do.
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len)


_SEPARATOR = re.compile(r"---(\s|\Z)")


def json_values(cursor: Cursor, one_document: bool = False) -> Iterator[Parsed | Problem]:
    """With `one_document` it stops at the next `---`, since YAML may follow."""
    start, in_a_log = 0, one_document
    while first := cursor.skip_space():
        on_a_new_line, start = cursor.line != start, cursor.line
        try:
            if on_a_new_line and (value := _whole_line(cursor)):
                yield Parsed(start, value)
            elif one_document and _SEPARATOR.match(cursor.peek(4)):
                return
            elif skip_container_log(cursor):
                continue
            elif first == "[" and _is_stray_bracket(cursor, in_a_log):
                cursor.advance(1)
                yield Problem(cursor.name, start, "not valid JSON: this [ opens no list")
            elif opening := _list_opening(cursor):
                offset, header = opening
                yield from with_kinds(_items(cursor, offset, header), header)
                continue
            else:
                yield Parsed(start, _take(cursor))
            in_a_log = True
        except Malformed as error:
            yield _skip_bad_value(cursor, error)


def end_of_value(cursor: Cursor, offset: int) -> int | None:
    """The offset after the JSON value that starts at this one. None if it is broken."""
    try:
        return offset + len(_value_text(cursor, offset))
    except Malformed:
        return None


def _is_stray_bracket(cursor: Cursor, in_a_log: bool) -> bool:
    """Whether the objects after a `[` are a log's. An array has a comma after its first or second one, or ends.

    If they are broken or cut off, only the values before them can tell.
    """
    offset, count = cursor.after_space(1), 0
    while count < 2 and cursor.peek(1, offset) == "{" and (end := end_of_value(cursor, offset)):
        offset, count = cursor.after_space(end), count + 1
    following = cursor.peek(1, offset)
    if following in (",", "]") or (not count and following != "{"):
        return False
    return in_a_log or count == 2 or (count == 1 and bool(following))


def _whole_line(cursor: Cursor) -> dict[str, Any] | None:
    """The fast path, for a line that holds exactly one object which is not a list."""
    line = cursor.peek_line(MAX_OBJECT_CHARACTERS)
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    if not isinstance(value, dict) or not value or "items" in value:
        return None
    _check_depth(value, line, cursor.line)
    cursor.advance(len(line))
    return value


def _take(cursor: Cursor) -> Any:
    text = _value_text(cursor, 0)
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise Malformed(cursor.line_at(error.pos), f"not valid JSON: {error.msg}") from None
    _check_depth(value, text, cursor.line)
    cursor.advance(len(text))
    return value


def _value_text(cursor: Cursor, offset: int) -> str:
    size = _FIRST_WINDOW
    while offset < MAX_OBJECT_CHARACTERS:
        window = cursor.peek(size, offset)
        try:
            end = _SCANNER.raw_decode(window)[1]
            # A number at the very end may continue past the window.
            if len(window) < size or end <= size - _LONGEST_TOKEN or not window[end - 1].isdigit():
                return window[:end]
        except RecursionError:
            raise Malformed(cursor.line, TOO_DEEP) from None
        except json.JSONDecodeError as error:
            ran_out = error.pos > len(window) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
            if not ran_out or len(window) < size:
                place = offset + min(error.pos, len(window.rstrip()))
                raise Malformed(cursor.line_at(place), f"not valid JSON: {_fault(error)}") from None
        if size >= MAX_OBJECT_CHARACTERS:
            break
        size = min(8 * size, MAX_OBJECT_CHARACTERS)
    raise Malformed(cursor.line, TOO_LARGE)


def _fault(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos], error.doc[error.pos :]
    if not after.strip() or after.startswith("\n") or error.msg.startswith("Unterminated"):
        return "it is cut off"
    if after.startswith(("//", "/*", "#", "```")):
        return "JSON has no comments or ``` fences"
    if after[0] in "}]" and before.rstrip().endswith(","):
        return f"a comma stands before the {after[0]} at column {error.colno}"
    return f"{error.msg.removesuffix(' at')} at column {error.colno}"


def _check_depth(value: Any, text: str, line: int) -> None:
    if text.count("{") + text.count("[") > MAX_DEPTH and is_deeper(value, MAX_DEPTH):
        raise Malformed(line, TOO_DEEP)


def _list_opening(cursor: Cursor) -> tuple[int, dict[str, Any]] | None:
    """If the next value is an array of objects or has `items`, returns the offset of its `[` and the keys before."""
    if cursor.peek(1) == "[":
        return (0, {"kind": "List"}) if cursor.peek(1, cursor.after_space(1)) in ("{", "]") else None
    offset, separator, header = 0, "{", dict[str, Any]()
    while cursor.peek(1, offset) == separator:
        try:
            key, offset = _key(cursor, offset)
            if key == '"items"' and cursor.peek(1, offset) == "[":
                return (offset, header) if header.get("kind", "List").endswith("List") else None
            value = _value_text(cursor, offset)
        except Malformed:
            break  # Reading it as a plain value will report the error.
        header[key.strip('"')] = value.strip('"')
        offset, separator = cursor.after_space(offset + len(value)), ","
    return None


def _key(cursor: Cursor, separator_offset: int) -> tuple[str, int]:
    """The key after a `{` or `,`, and the offset of its value."""
    offset = cursor.after_space(separator_offset + 1)
    key = _value_text(cursor, offset)
    offset = cursor.after_space(offset + len(key))
    if cursor.peek(1, offset) != ":":
        raise Malformed(cursor.line_at(offset), "not valid JSON: Expecting ':'")
    return key, cursor.after_space(offset + 1)


def _items(cursor: Cursor, offset: int, header: dict[str, Any]) -> Iterator[Parsed]:
    """Yields a list's items, and adds the keys after them to `header`.

    A broken list fails the whole file, since an unknown part of the cluster is missing.
    """
    try:
        cursor.advance(offset + 1)
        first = True
        while cursor.skip_space() != "]":
            if not first:
                _expect(cursor, ",")
                if cursor.skip_space() == "]":
                    raise Malformed(cursor.line, "not valid JSON: a comma stands before the ]")
            yield Parsed(cursor.line, _take(cursor))
            first = False
        cursor.advance(1)
        if offset:
            while cursor.skip_space() == ",":
                key, value_offset = _key(cursor, 0)
                cursor.advance(value_offset)
                header[key.strip('"')] = _take(cursor)
            _expect(cursor, "}")
    except Malformed as error:
        raise InputError(Problem(cursor.name, error.line, error.cause)) from None


def _expect(cursor: Cursor, character: str) -> None:
    if (found := cursor.peek(1)) != character:
        raise Malformed(cursor.line, f"not valid JSON: {f'Expecting {character!r}' if found else 'it is cut off'}")
    cursor.advance(1)


def _skip_bad_value(cursor: Cursor, error: Malformed) -> Problem:
    """Skips the first line and its continuation lines, so that the next value is read from its start."""
    start = cursor.line
    _skip_line(cursor)
    while (line := cursor.peek_line(MAX_OBJECT_CHARACTERS)) and _continues(line):
        _skip_line(cursor)
    if error.line == start:
        return Problem(cursor.name, start, error.cause)
    if error.line < cursor.line or not line:
        return Problem(cursor.name, error.line, f"{error.cause}, in the value that starts at line {start}")
    return Problem(cursor.name, start, "not valid JSON: it is cut off")


def _continues(line: str) -> bool:
    stripped = line.strip()
    whole_object = stripped.startswith("{") and stripped.endswith("}") and ('"kind"' in line or '"TICK"' in line)
    return line[0] in ' \t\n"}]' and not whole_object


def _skip_line(cursor: Cursor) -> None:
    while line := cursor.peek_line(MAX_OBJECT_CHARACTERS):
        cursor.advance(len(line))
        if line.endswith("\n"):
            return
