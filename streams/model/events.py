"""What the engine is told, besides a pod as it now is and a node's row."""

from typing import NamedTuple

from streams.model.cluster_object import ClusterObject
from streams.model.fields import Json
from streams.model.objects import read_object, uid_of
from streams.model.pod import has_finished


class PodEnded(NamedTuple):
    uid: str
    reason: str
    succeeded: bool = False


class BindFailed(NamedTuple):
    uid: str
    decision: str
    time: int


class EvictFailed(NamedTuple):
    uid: str
    plan: str
    time: int
    refused: bool = True  # for this very pod, and not just with the rest of its plan


class ObjectGone(NamedTuple):
    uid: str


def object_event(item: Json, deleted: bool) -> ClusterObject | ObjectGone:
    return ObjectGone(uid_of(item)) if deleted else read_object(item)


def end_of(uid: str, item: Json, deleted: bool) -> PodEnded | None:
    if has_finished(item):
        return PodEnded(uid, "finished", item["status"]["phase"] == "Succeeded")
    return PodEnded(uid, "deleted") if deleted else None
