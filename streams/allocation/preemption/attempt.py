"""What the engine remembers of a pod's preemptions, until the pod is bound."""

from typing import NamedTuple


class Attempt(NamedTuple):
    plan: str  # of its latest preemption
    node: str  # where that cleared room for it; "" if the room was given up for a reason of our own
    neighbours: tuple[str, ...]  # the UIDs of the pods on that node that we had not placed
    bind_failures: int  # how many it had by then
    losses: int = 0  # how often, before that, another scheduler took the room that was cleared for it
    denied_on: tuple[str, ...] = ()  # the nodes on which a dry run of its Binding was denied, from the earliest
    denial: str = ""  # the API server's words
    retry_at: int | None = None  # after a denial it evicts nobody until then
