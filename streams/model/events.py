"""What the engine is told, besides a pod as it now is and a node's row."""

from typing import NamedTuple

from streams.model.fields import Json
from streams.model.pod import has_finished


class PodEnded(NamedTuple):
    uid: str
    reason: str


class BindFailed(NamedTuple):
    uid: str
    decision: str
    time: int


def end_of(uid: str, item: Json, deleted: bool) -> PodEnded | None:
    if has_finished(item):
        return PodEnded(uid, "finished")
    return PodEnded(uid, "deleted") if deleted else None
