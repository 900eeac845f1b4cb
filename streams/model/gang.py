"""Gangs: pods that start together or not at all. streams/model/ecosystem reads each project's form into these types."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from streams.model.cluster_object import ClusterObject
from streams.model.fields import Invalid, integer
from streams.model.instants import SECOND
from streams.model.network import GatherRule

ONCE_SATISFIED, ONLY_WAITING, WAITING_AND_RUNNING = "once-satisfied", "only-waiting", "waiting-and-running"

DEFAULT_WAITING_TIME = 600 * SECOND
LONGEST_WAITING_TIME = 365 * 86_400 * SECOND

Rank = tuple[tuple[float | str, ...], str]


class Startup(Enum):
    """How an operator may hold some members back until others run."""

    LAUNCHER_LAST = "an MPIJob"
    JOB_BY_JOB = "a JobSet"
    LEADER_FIRST = "a LeaderWorkerSet"


class GangSettings(NamedTuple):
    minimum: int = 1
    task_minimums: tuple[tuple[str, int], ...] = ()  # these members count towards `minimum` too
    sized_by_jobs: bool = False  # its minimum is the number of pods that its Jobs run at once
    startup: Startup | None = None
    waiting_time: int = DEFAULT_WAITING_TIME
    match_policy: str = ONCE_SATISFIED
    groups: tuple[str, ...] = ()
    gather_rules: tuple[GatherRule, ...] | None = None  # None if it has asked for nothing
    anywhere: bool = False  # it has asked not to be gathered by default
    peers: str = ""  # it prefers to be near gangs with the same value
    preempts: bool = True
    preemptible: bool = True
    goes_whole: bool = False  # even the members beyond its minimum are preempted only with all the rest
    error: str = ""  # why the gang cannot start


class Unreadable(NamedTuple):
    """A setting with a bad value. That is an error only if no other value overrides it."""

    why: str


class GangSpec(NamedTuple):
    """What one pod or PodGroup says of its gang."""

    values: tuple[tuple[str, Any], ...] = ()  # by the field of `GangSettings`; a later one overrides an earlier one
    rules: tuple[GatherRule, ...] = ()  # these add up, like the next
    refused: tuple[str, ...] = ()  # the names of demands that we cannot meet

    @staticmethod
    def of(**values: object) -> "GangSpec":
        return GangSpec(tuple(values.items()))

    @staticmethod
    def reading(field: str, read: Callable[[], object]) -> "GangSpec":
        try:
            return GangSpec(((field, read()),))
        except Invalid as error:
            return GangSpec(((field, Unreadable(str(error))),))

    @staticmethod
    def merged(specs: Iterable["GangSpec"]) -> "GangSpec":
        values, rules, refused = zip(GangSpec(), *specs, strict=True)
        latest = {field: value for each in values for field, value in each}
        return GangSpec(tuple(sorted(latest.items())), _union(rules), _union(refused))


def _union(parts: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(sorted({item for part in parts for item in part}))


class GroupRef(NamedTuple):
    """Where a gang's PodGroup is to be found."""

    kind: str
    name: str  # NAMESPACE/NAME
    entry: str = ""  # in an object that lists several gangs
    instead: str = ""  # the annotation with which pods can do without the object, if users know it by one


class Membership(NamedTuple):
    name: str  # NAMESPACE/NAME
    spec: GangSpec
    group: GroupRef | None  # None if the pods say all that there is to say
    rank: Rank
    task: str = ""
    goes_first: bool = False  # the other pods of its Job or group are created only once it is bound


class Success(NamedTuple):
    """A member that has succeeded, and whose Pod has not been deleted."""

    gang: str  # NAMESPACE/NAME
    controller: str  # a UID


@dataclass(frozen=True, slots=True, kw_only=True)
class PodGroup(ClusterObject):
    specs: tuple[tuple[str, GangSpec], ...] = ()  # by `GroupRef.entry`
    quota: str = ""  # the name of the one that its pods count against

    @property
    def is_non_preemptible(self) -> bool:
        return any(("preemptible", False) in spec.values for _, spec in self.specs)

    @property
    def key(self) -> str:
        return self.full_name


def read_minimum(value: object, field: str) -> int:
    if (minimum := integer(value, field)) < 0:
        raise Invalid(f"its minimum must not be negative, but is {minimum}")
    return minimum


@lru_cache(maxsize=4096)
def read_settings(of_pods: GangSpec, ref: GroupRef | None, group: PodGroup | None) -> GangSettings:
    """Merges what a gang's pods say with what its PodGroup does. The PodGroup wins where both give a setting."""
    noun = ref.kind.partition(".")[0] if ref else ""
    if group and group.error:
        return GangSettings(error=f"its {noun} cannot be read: {group.error}")
    of_group = dict(group.specs).get(ref.entry) if group and ref else None
    spec = GangSpec.merged((of_pods, of_group or GangSpec()))
    values = dict(spec.values)
    if ref and of_group is None and "minimum" not in values:
        return GangSettings(error=_absence(ref, noun, has_object=bool(group)))
    if bad := next((value for value in values.values() if isinstance(value, Unreadable)), None):
        return GangSettings(error=bad.why)
    if spec.refused:
        return GangSettings(error=f"it needs {' and '.join(spec.refused)}, which topostream does not support yet")
    settings = GangSettings(**values)
    minimum = max(1, settings.minimum, sum(count for _, count in settings.task_minimums))
    if settings.startup is Startup.LEADER_FIRST:  # Its PodGroup may count only the leader.
        minimum = max(minimum, own if isinstance(own := dict(of_pods.values).get("minimum"), int) else 1)
    rules = (*(settings.gather_rules or ()), *spec.rules) if spec.rules else settings.gather_rules
    return settings._replace(minimum=minimum, gather_rules=rules)


def _absence(ref: GroupRef, noun: str, has_object: bool) -> str:
    if has_object:
        return f"its {noun} {ref.name} has no pod group {ref.entry}"
    if ref.instead:
        return f"it has no {noun}, and its pods have no {ref.instead}"
    return f"its {ref.kind} {ref.name} has not been seen"
