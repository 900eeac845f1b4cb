"""One line of the report."""

from collections.abc import Iterable
from typing import NamedTuple

FAULT, WARNING, UNCHECKED, NOTE, OK = LEVELS = "fault", "warning", "unchecked", "note", "ok"


class Check(NamedTuple):
    level: str
    kind: str  # AREA/NAME. Programs may rely on it, and not on the message.
    message: str
    remedy: str = ""
    objects: tuple[str, ...] = ()  # all the nodes, rights or topics that it is about


def about(objects: Iterable[object], level: str, kind: str, message: str, remedy: str = "") -> Check:
    return Check(level, kind, message, remedy, tuple(map(str, objects)))


class Unread(NamedTuple):
    """Stands for something that could not be read."""

    cause: str
    remedy: str

    def leaves(self, kind: str, question: str) -> Check:
        return Check(UNCHECKED, kind, f"could not check {question}: {self.cause}", self.remedy)
