"""What the engine knows about one pod."""

from enum import StrEnum
from typing import NamedTuple

from streams.allocation.account import Resident
from streams.allocation.grant import Grant, resident_of
from streams.model.instants import SECOND
from streams.model.pod import Pod

_FIRST_BACKOFF_SECONDS = 1
_LONGEST_BACKOFF_SECONDS = 300
_NODES_AVOIDED = 8


class Failures(NamedTuple):
    """The binds of one pod that failed."""

    total: int = 0
    nodes: tuple[str, ...] = ()  # the latest; used again only if no other fits
    retry_at: int | None = None  # None once the pod is back in the queue

    def one_more(self, node: str, time: int) -> "Failures":
        backoff = min(_FIRST_BACKOFF_SECONDS << min(self.total, 16), _LONGEST_BACKOFF_SECONDS)
        return Failures(self.total + 1, (*self.nodes, node)[-_NODES_AVOIDED:], time + backoff * SECOND)


class Role(StrEnum):
    """How a waiting member of a gang is placed."""

    TOGETHER = "together"  # in one step with the others
    REPAIR = "repair"  # likewise, and ahead of other pods, since the gang is half bound
    REPAIR_ALONE = "repair alone"
    LOOSE = "loose"  # like any pod, since the gang has its minimum

    @property
    def together(self) -> bool:
        return self is Role.TOGETHER or self is Role.REPAIR

    @property
    def repairs(self) -> bool:
        return self is Role.REPAIR or self is Role.REPAIR_ALONE


class Entry(NamedTuple):
    pod: Pod
    grant: Grant | None = None  # ours, from its reserve to its unreserve
    decision: str = ""  # the id of that reserve
    reserved_at: int = 0
    failures: Failures = Failures()
    tried: bool = False  # every node refused the pod as it is now
    causes: frozenset[str] | None = None  # of its latest `unschedulable`
    held_until: int = 0  # if its grant was held room: until then, a failed bind does not release it
    waiting_since: int | None = None  # its first refusal
    restless: bool = False  # more than a lack of room refuses it
    role: Role = Role.TOGETHER

    def resident(self) -> Resident | None:
        """Where the pod counts. The API server's word goes before our grant."""
        if self.pod.node:
            return Resident(self.pod, self.pod.node, self.pod.holdings, volumes=self.grant and self.grant.volumes)
        return resident_of(self.pod, self.grant) if self.grant else None


class Undo(NamedTuple):
    """An `unreserve` that the next tick owes."""

    pod: str
    uid: str
    reason: str
    grant: Grant
    pool: str
