"""Records which decision a pod's `PodScheduled` condition came from.

Writing the stamp changes the pod's resourceVersion, so a Binding that is still in flight fails. A binder also
ignores any decision that is not newer than the stamp that it finds.
"""

import re
from typing import NamedTuple

from streams.model import Decision, Invalid
from streams.model.instants import read_time

_STAMP = re.compile(r"\(topostream decision \S+/([0-9]{1,18}) at (\S+)\)\Z")


class Stamp(NamedTuple):
    """Stamps are ordered by time first, since ids start again if the topics are deleted."""

    time: int
    number: int


def stamped(message: str, decision: Decision) -> str:
    return f"{message} (topostream decision {decision.id} at {decision.time})"


def unstamped(message: str) -> str:
    """The decision's own message, or "" if the condition is not ours."""
    return message[: match.start()].rstrip() if (match := _STAMP.search(message)) else ""


def stamp_in(message: str) -> Stamp | None:
    match = _STAMP.search(message)
    try:
        return Stamp(read_time(match[2], "time"), int(match[1])) if match else None
    except Invalid:
        return None


def is_superseded(decision: Decision, condition_message: str) -> bool:
    found = stamp_in(condition_message)
    return bool(found and (own := stamp_in(stamped("", decision))) and found >= own)
