"""Why a gang cannot start."""

from streams.allocation.filters.cause import Cause, Hint, Unresolvable
from streams.model.decision import GANG_NOT_READY

INVALID_GANG = Cause("invalid gang", Hint.OBJECT_CHANGE)
GANG_INCOMPLETE = Cause("gang incomplete")
GANG_IN_TURN = Cause("gang waits for the workers of another")
GANG_MULTIPLE = Cause("gang size is no multiple")
GANG_OVERDUE = Cause("gang half bound past its waiting time")
GANG_ROOM = Cause("room for only part of the gang")
GANG_SEARCH_GAVE_UP = Cause("gang search gave up")
_NOT_GATHERED = "gang not gathered within one"


def incomplete(has: int, needs: int) -> Cause:
    return Cause(GANG_INCOMPLETE, detail=f"{has} of {needs} members")


def not_gathered(layer: str) -> Cause:
    return Cause(f"{_NOT_GATHERED} {layer}")


def is_of_a_part(cause: Cause) -> bool:
    """Whether it is given for the nodes that would take a member by itself."""
    return cause == GANG_ROOM or cause.startswith(_NOT_GATHERED)


def invalid_gang(title: str, why: str) -> Unresolvable:
    advice = "Correct the gang's settings, as the message says."
    return Unresolvable(INVALID_GANG, f"{title} cannot start, since {why}.", advice, GANG_NOT_READY)
