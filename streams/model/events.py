"""What the engine is told, besides a pod as it now is and a node's row."""

from typing import NamedTuple

from streams.model.fields import Json
from streams.model.pod import has_finished
from streams.model.workloads import WorkloadObject, read_workload_object, uid_of


class PodEnded(NamedTuple):
    uid: str
    reason: str


class BindFailed(NamedTuple):
    uid: str
    decision: str
    time: int


class EvictFailed(NamedTuple):
    uid: str
    plan: str


class ObjectGone(NamedTuple):
    """A controller or a disruption budget."""

    uid: str


def workload_event(item: Json, deleted: bool) -> WorkloadObject | ObjectGone:
    return ObjectGone(uid_of(item)) if deleted else read_workload_object(item)


def end_of(uid: str, item: Json, deleted: bool) -> PodEnded | None:
    if has_finished(item):
        return PodEnded(uid, "finished")
    return PodEnded(uid, "deleted") if deleted else None
