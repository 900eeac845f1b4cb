"""Words a remedy from the outcome of its trial."""

from collections.abc import Sequence

from streams.allocation import VictimSet
from streams.inspection.explanation import Remedy
from streams.inspection.words import describe_grant, holders_of, some
from streams.model import Assignment


def starting(kind: str, advice: str, assignments: Sequence[Assignment], pods: tuple[str, ...] = ()) -> Remedy:
    nodes = tuple(sorted({grant.node for _, grant in assignments}))
    who, where = ("it", describe_grant(assignments[0].grant)) if len(assignments) == 1 else ("the gang", some(nodes))
    return Remedy(kind, f"{advice}; {who} then starts on {where}.", nodes, pods)


def reclaiming(kind: str, lead: str, found: VictimSet) -> Remedy:
    """`lead` is followed by a verb."""
    pods = holders_of(found.victims)
    what = f"reclaim {some(pods)}" if pods else f"take the place of {some(holders_of(found.leaving))}"
    return starting(kind, f"{lead} {what}", found.assignments, pods)
