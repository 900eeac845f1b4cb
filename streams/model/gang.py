"""Gangs: pods that start together or not at all."""

from dataclasses import dataclass
from typing import NamedTuple

from streams.model.cluster_object import ClusterObject
from streams.model.instants import SECOND
from streams.model.network import GatherRule

ONCE_SATISFIED, ONLY_WAITING, WAITING_AND_RUNNING = "once-satisfied", "only-waiting", "waiting-and-running"
GangAnnotations = tuple[tuple[str, str], ...]  # pairs of annotation key and value
DEFAULT_WAITING_TIME = 600 * SECOND


class Membership(NamedTuple):
    name: str  # NAMESPACE/NAME
    annotations: GangAnnotations
    rank: tuple[float, str]


class Success(NamedTuple):
    """A member that has succeeded, and whose Pod has not been deleted."""

    gang: str  # its name without the namespace, which the controller implies
    controller: str  # a UID


@dataclass(frozen=True, slots=True, kw_only=True)
class PodGroup(ClusterObject):
    annotations: GangAnnotations = ()

    @property
    def key(self) -> str:
        return self.full_name


class GangSettings(NamedTuple):
    minimum: int = 1
    waiting_time: int = DEFAULT_WAITING_TIME
    match_policy: str = ONCE_SATISFIED
    groups: tuple[str, ...] = ()
    gather_rules: tuple[GatherRule, ...] | None = None  # None if it may be spread anywhere
    peers: str = ""  # it prefers to be near gangs with the same value
    error: str = ""  # why the gang cannot start
