"""The pods of a rolling update may use room that is held against starvation.

The old pods end only once the new ones run, so a hold behind the old ones must not keep the new ones out.
"""

from streams.allocation.cache.state import State
from streams.model import Pod
from streams.model.services import revision_of


def is_rolling_out(pod: Pod, state: State) -> bool:
    """Whether its service has pods of another revision, or had one in the way of a hold."""
    if not (revision := revision_of(pod)):
        return False
    service, own = revision
    if any(each != own for each in state.revisions.get(service, ())):
        return True
    return any(each.revisions.get(service, own) != own for each in state.hold_histories.values())
