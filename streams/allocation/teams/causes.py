"""Why a quota keeps a pod waiting. The detail of a cause is the name of the team whose limit it is."""

from collections.abc import Collection

from streams.allocation.filters.cause import Cause, Hint

_HINTS = Hint.POD_LEAVES, Hint.OBJECT_CHANGE

TEAM_LIMIT = Cause("team limit reached", *_HINTS)
NOT_LENT = Cause("room kept for a team that does not lend", *_HINTS)
NON_PREEMPTIBLE_LIMIT = Cause("non-preemptible pod beyond its team's guarantee", *_HINTS)
QUOTA_HELD = Cause("quota held for a larger pod", *_HINTS)
INVALID_QUOTA = Cause("invalid quota", *_HINTS)

_OF_QUOTAS = frozenset((TEAM_LIMIT, NOT_LENT, NON_PREEMPTIBLE_LIMIT, QUOTA_HELD, INVALID_QUOTA))


def quota_cause(causes: Collection[Cause] | None) -> Cause | None:
    """The cause of a pod that a quota keeps off all nodes."""
    if not causes or len(causes) > 1:
        return None
    (cause,) = causes
    return cause if cause.summary in _OF_QUOTAS else None
