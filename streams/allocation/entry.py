"""What the engine knows about one pod."""

from typing import NamedTuple

from streams.allocation.account import Resident
from streams.allocation.grant import Grant
from streams.model.allocation import read_holdings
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


class Entry(NamedTuple):
    pod: Pod
    grant: Grant | None = None  # ours, from its reserve to its unreserve
    decision: str = ""  # the id of that reserve
    reserved_at: int = 0
    failures: Failures = Failures()
    tried: bool = False  # every node refused the pod as it is now
    causes: frozenset[str] | None = None  # of its latest `unschedulable`
    held_until: int = 0  # if its grant was held room: until then, a failed bind does not release it

    def resident(self) -> Resident | None:
        """Where the pod counts. The API server's word goes before our grant."""
        if self.pod.node:
            return Resident(self.pod, self.pod.node, self.pod.holdings)
        if self.grant:
            return Resident(self.pod, self.grant.node, read_holdings(self.grant.devices or {}))
        return None


class Undo(NamedTuple):
    """An `unreserve` that the next tick owes."""

    pod: str
    uid: str
    reason: str
    grant: Grant
