"""Makes a watch event of a parsed value, whether it came from a file or a topic."""

from typing import Any, NamedTuple

from connectors.kubernetes.dra_versions import DRA_KINDS, as_v1, why_unread
from connectors.kubernetes.kinds import intended_kind, qualified_kind, trimmed
from connectors.kubernetes.misspellings import misspelling_in
from connectors.kubernetes.trimming import Json
from connectors.logs.problems import Problem
from connectors.logs.unapplied import Unapplied, unapplied_workload

WITH_OBJECT = ("ADDED", "MODIFIED", "DELETED")


class Record(NamedTuple):
    file: str
    line: int
    type: str  # ADDED, MODIFIED, DELETED or TICK; a journal has other types too
    time: object  # as written, or None
    item: Json  # trimmed; empty if the type has no object
    bare: bool = False  # an object of a dump or manifest, with no event around it
    entry: Json | None = None  # the whole line, if it comes from a journal
    unapplied: Unapplied | None = None

    def problem(self, cause: str) -> Problem:
        return Problem(self.file, self.line, cause)


class Skipped(NamedTuple):
    """An object of a kind that we do not use."""

    kind: str
    unapplied: Unapplied | None = None


def as_record(file: str, line: int, value: object) -> Record | Skipped | Problem:
    if not isinstance(value, dict):
        hint = "; it has a no-break space" if isinstance(value, str) and "\N{NO-BREAK SPACE}" in value else ""
        return Problem(file, line, f"this is neither a Kubernetes object nor a watch event{hint}")
    bare = "type" not in value or value.get("kind", "WatchEvent") != "WatchEvent"
    event: Json = {"type": "ADDED", "object": value} if bare else value
    event_type = event["type"].strip().upper() if isinstance(event["type"], str) else ""
    item: Any = event.get("object")
    entry = event if "journal" in event else None
    if event_type == "TICK" or (entry and event_type not in WITH_OBJECT):
        return Record(file, line, event_type, event.get("time"), {}, entry=entry)
    if event_type == "BOOKMARK":
        return Skipped("Bookmark")
    if event_type == "ERROR":
        return Problem(file, line, "the watch reported an error here, so events may be missing")
    if event_type not in WITH_OBJECT:
        return Problem(file, line, f"type must be ADDED, MODIFIED, DELETED or TICK, not {event_type[:40]!r}")
    if not isinstance(item, dict):
        return Problem(file, line, f"the {event_type} event has no object")
    kind = item.get("kind")
    if not kind or not isinstance(kind, str):
        return Problem(file, line, "the object has no kind")
    if kind in DRA_KINDS:
        if cause := why_unread(item):
            return Problem(file, line, f"{kind}: {cause}")
        item = as_v1(item)
    if kept := trimmed(item):
        typed = not (isinstance(kept.get("metadata"), dict) and kept["metadata"].get("uid"))
        if typed and (misspelling := misspelling_in(item)):
            return Problem(file, line, f"{kind}: {misspelling}")
        unapplied = unapplied_workload(item) if bare else None
        return Record(file, line, event_type, event.get("time"), kept, bare, entry, unapplied)
    if intended_kind(kind) != kind:
        return Problem(file, line, f"the kind {kind[:40]!r} must be spelled {intended_kind(kind)}")
    return Skipped(qualified_kind(item), unapplied_workload(item) if bare else None)
