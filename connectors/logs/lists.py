"""The API's own lists, such as PodList, as `kubectl get --raw` and `kubectl cluster-info dump` print them."""

from collections.abc import Iterator
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any

import orjson

from connectors.logs.cursor import Cursor, Parsed
from connectors.logs.problems import MAX_OBJECT_CHARACTERS, Problem

CONTAINER_LOG = "==== START logs for "

_END_OF_CONTAINER_LOG = "==== END logs for "
_HELD_IN_MEMORY = 2**24


def with_kinds(items: Iterator[Parsed], header: dict[str, Any]) -> Iterator[Parsed]:
    """Gives each item the kind of its list, if it has none. `header` gains the list's keys as they are read.

    Sorted keys put `kind` after `items`. The items then wait for it, on disk if they are many.
    """
    for item in items:
        if "kind" not in header and _lacks_kind(item.value):
            yield from _after_the_rest(item, items, header)
            return
        yield _with_kind(item, header)


def is_empty_list(item: Parsed | Problem) -> bool:
    """kubectl writes `items: null` for one."""
    value = item.value if isinstance(item, Parsed) else None
    return isinstance(value, dict) and value.get("items", ()) is None and str(value.get("kind")).endswith("List")


def skip_container_log(cursor: Cursor) -> bool:
    """Skips a container's log, if one starts here. A cluster's dump has them between its lists."""
    if cursor.peek(len(CONTAINER_LOG)) != CONTAINER_LOG:
        return False
    while line := cursor.peek_line(MAX_OBJECT_CHARACTERS):
        cursor.advance(len(line))
        if _END_OF_CONTAINER_LOG in line:  # The log may lack a last line end.
            break
    return True


def _after_the_rest(first: Parsed, rest: Iterator[Parsed], header: dict[str, Any]) -> Iterator[Parsed]:
    with SpooledTemporaryFile(_HELD_IN_MEMORY) as held:
        for item in chain([first], rest):
            held.write(orjson.dumps(tuple(item), option=orjson.OPT_APPEND_NEWLINE))
        held.seek(0)
        for line in held:
            yield _with_kind(Parsed(*orjson.loads(line)), header)


def _lacks_kind(value: object) -> bool:
    """A watch event has no kind either, and needs none."""
    return isinstance(value, dict) and not value.get("kind") and ("metadata" in value or "type" not in value)


def _with_kind(item: Parsed, header: dict[str, Any]) -> Parsed:
    kind = header.get("kind")
    if not isinstance(kind, str) or kind == "List" or not kind.endswith("List") or not _lacks_kind(item.value):
        return item
    version = {"apiVersion": header["apiVersion"]} if "apiVersion" in header else {}
    return Parsed(item.line, version | item.value | {"kind": kind.removesuffix("List")})
