"""Reads an event log, dump or manifest as watch events."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from connectors.kubernetes.trimming import Json, intended_kind, qualified_kind, trimmed
from connectors.logs.cursor import Cursor, OnRead, Parsed, open_cursor
from connectors.logs.json_values import json_values
from connectors.logs.problems import InputError, Problem
from connectors.logs.yaml_values import yaml_values

_MOST_LEADING_PROBLEMS = 1000
_HEAD = 2**16
_JSON_START = re.compile(r'(\A\s*|^)(\[\s*)?\{\s*("|\}|\Z)', re.MULTILINE)
_YAML_SEPARATOR = re.compile(r"^---\s", re.MULTILINE)
_WITH_OBJECT = ("ADDED", "MODIFIED", "DELETED")


class Record(NamedTuple):
    file: str
    line: int
    type: str  # ADDED, MODIFIED, DELETED or TICK
    time: object  # as written, or None
    item: Json  # trimmed; empty for a TICK
    bare: bool = False  # an object of a dump or manifest, with no event around it

    def problem(self, cause: str) -> Problem:
        return Problem(self.file, self.line, cause)


class Skipped(NamedTuple):
    """An object of a kind that we do not use."""

    kind: str


def read_log(path: str, on_read: OnRead = None) -> Iterator[Record | Skipped | Problem]:
    """Raises InputError if the file cannot be read, or if nothing in it can."""
    with open_cursor(path, on_read) as cursor:
        if not cursor.peek(_HEAD).strip() and not cursor.skip_space():
            raise InputError(Problem(cursor.name, None, "the file is empty"))
        results = (each if isinstance(each, Problem) else _record(cursor.name, each) for each in _values(cursor))
        leading: list[Problem] = []
        for result in results:
            if not isinstance(result, Problem):
                yield from (*leading, result)
                yield from results
                return
            leading.append(result)
            if len(leading) > _MOST_LEADING_PROBLEMS:
                break
        if leading:
            raise InputError(leading[0])


def _values(cursor: Cursor) -> Iterator[Parsed | Problem]:
    """Goes by content, since standard input has no name; and by more than one line, since one may be bad."""
    head = cursor.peek(_HEAD)
    is_json = _JSON_START.search(head) and not _YAML_SEPARATOR.search(head)
    return json_values(cursor) if is_json else yaml_values(cursor)


def _record(file: str, parsed: Parsed) -> Record | Skipped | Problem:
    line, value, list_kind = parsed
    if not isinstance(value, dict):
        hint = "; it has a no-break space" if isinstance(value, str) and "\N{NO-BREAK SPACE}" in value else ""
        return Problem(file, line, f"this is neither a Kubernetes object nor a watch event{hint}")
    bare = "type" not in value or value.get("kind", "WatchEvent") != "WatchEvent"
    event: Json = {"type": "ADDED", "object": value} if bare else value
    event_type = event["type"].strip().upper() if isinstance(event["type"], str) else ""
    item: Any = event.get("object")
    if event_type == "TICK":
        return Record(file, line, event_type, event.get("time"), {})
    if event_type == "BOOKMARK":
        return Skipped("Bookmark")
    if event_type == "ERROR":
        return Problem(file, line, "the watch reported an error here, so events may be missing")
    if event_type not in _WITH_OBJECT:
        return Problem(file, line, f"type must be ADDED, MODIFIED, DELETED or TICK, not {event_type[:40]!r}")
    if not isinstance(item, dict):
        return Problem(file, line, f"the {event_type} event has no object")
    # The API's own lists, such as PodList, leave the kind out of their items.
    kind = item.get("kind") or (list_kind.removesuffix("List") if isinstance(list_kind, str) else None)
    if not kind or not isinstance(kind, str):
        return Problem(file, line, "the object has no kind")
    item = item if item.get("kind") else item | {"kind": kind}
    if kept := trimmed(item):
        return Record(file, line, event_type, event.get("time"), kept, bare)
    if intended_kind(kind) != kind:
        return Problem(file, line, f"the kind {kind[:40]!r} must be spelled {intended_kind(kind)}")
    return Skipped(qualified_kind(item))
