"""What the engine remembers about each pod."""

from enum import Enum
from typing import NamedTuple

from streams.allocation.cache.resident import Resident, claims_of, resident_of
from streams.allocation.filters.cause import Cause
from streams.model import Grant, Pod
from streams.model.instants import SECOND

_FIRST_BACKOFF_SECONDS = 1
_LONGEST_BACKOFF_SECONDS = 300
_NODES_AVOIDED = 8


class BindFailures(NamedTuple):
    total: int = 0
    nodes: tuple[str, ...] = ()  # where it failed most recently; these are used again only if no other node fits
    retry_at: int | None = (
        None  # the end of its back-off, or of its wait for a claim; None once it is in the queue again
    )

    def one_more(self, node: str, time: int) -> "BindFailures":
        backoff = min(_FIRST_BACKOFF_SECONDS << min(self.total, 16), _LONGEST_BACKOFF_SECONDS)
        return BindFailures(self.total + 1, (*self.nodes, node)[-_NODES_AVOIDED:], time + backoff * SECOND)


NO_FAILURES = BindFailures()


class MemberMode(Enum):
    """How a waiting member of a gang is scheduled. To repair a gang is to bring it back to its minimum."""

    TOGETHER = "together"  # in one cycle with the other waiting members
    REPAIR_TOGETHER = "repair"  # likewise, and ahead of all other pods, because the gang is half bound
    REPAIR_ALONE = "repair alone"  # in a cycle of its own, ahead of all other pods
    ALONE = "loose"  # like any other pod, because the gang has its minimum

    def __init__(self, stored_as: str) -> None:
        self.together, self.repairs = stored_as in ("together", "repair"), stored_as in ("repair", "repair alone")


class RoughRoom(NamedTuple):
    """Free room, by counting alone. GPUs count 100 each."""

    gpus: int  # on one node, like the next
    cpu: int
    gpus_in_all: int


class Overtaking(NamedTuple):
    """Kept for a pod that was reserved while a higher priority waited."""

    room: RoughRoom  # what was free just before
    by_reclaim: bool


class Backfilled(NamedTuple):
    """Kept for a pod that was let into held room, since it would be gone in time."""

    until: int  # when it is checked for an overrun
    limit: int  # the running time that it was let in for; 0 if it went by a prediction
    may_be_evicted: bool  # if it outruns that


class PodInfo(NamedTuple):
    pod: Pod
    grant: Grant | None = None  # what we chose for it; kept from its `reserve` until its `unreserve`
    decision: str = ""  # the id of that `reserve`
    reserved_at: int = 0
    failures: BindFailures = NO_FAILURES
    tried: bool = False  # the pod, as it is now, was found unschedulable
    causes: frozenset[Cause] | None = None  # those in its latest `unschedulable` decision
    held_until: int = 0  # if it was given held room: a bind that fails before this time has the room held again
    waiting_since: int | None = None  # when it was first found unschedulable
    needs_more_than_room: bool = False  # so a change anywhere in the cluster may let it start
    mode: MemberMode = MemberMode.TOGETHER  # it has no meaning outside a gang
    told_of: str = ""  # the key of the hold that it was last told keeps it out
    told_at: int = 0
    reason: str = ""  # like the next, as in its latest `unschedulable` decision
    nominated_node: str | None = ""  # None if a release that made no nominations wrote that decision
    overtaking: Overtaking | None = None
    predicted: int = 0  # its running time, as predicted when it was placed; 0 if there was no prediction
    backfilled: Backfilled | None = None

    @property
    def started_at(self) -> int:
        """When the pod began to run, as far as we know. A replay has no kubelet to report a start time."""
        return max(self.pod.lifecycle.started, self.reserved_at) or self.pod.created

    @property
    def starts_with(self) -> str | None:
        """The name of its gang, if it is scheduled in one cycle with the other members."""
        return self.pod.gang.name if self.pod.gang and self.mode.together else None

    def resident(self) -> Resident | None:
        """Where the pod takes up room. Its binding counts, if it has one, and otherwise our grant."""
        pod, grant = self.pod, self.grant
        if pod.node:
            claims = claims_of(pod, grant) if pod.resolution else ()
            return Resident(pod, pod.node, pod.allocations, False, grant and grant.volumes, claims)
        return resident_of(pod, grant) if grant else None


class PendingUnreserve(NamedTuple):
    """An `unreserve` decision that the next tick must emit."""

    full_name: str  # of the pod
    uid: str
    reason: str
    grant: Grant
    pool: str
