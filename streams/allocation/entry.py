"""What the engine knows about one pod."""

from typing import NamedTuple

from streams.allocation.account import Resident
from streams.allocation.grant import Grant
from streams.model.allocation import read_holdings
from streams.model.pod import Pod


class Entry(NamedTuple):
    pod: Pod
    grant: Grant | None = None  # ours, from its reserve to its unreserve
    tried: bool = False  # every node refused the pod as it is now
    causes: frozenset[str] | None = None  # of its latest `unschedulable`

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
