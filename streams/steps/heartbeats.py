"""How a reader of the state tells an idle cluster from a scheduler that has lost touch with it.

The connectors send heartbeats along the way that pods and nodes take, and the allocation agent's checkpoint says when
the last that came through was sent. A heartbeat is a tombstone for a key that no object has. Compaction leaves such
tombstones too, so any reader of those topics must already ignore them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from connectors.topics.messages import NODES, PODS, TOPOLOGY, Incoming, Outgoing
from streams.model.instants import SECOND, format_time
from streams.steps.checkpoint import Checkpoint

INTERVAL = 5 * SECOND

# Subscribers may take every key for a UID, or for a sync mark if it has a slash. No real UID or name has capitals.
_KEY = "00000000-0000-0000-0000-00000000BEA7"
_MISSED = 3  # after so many intervals the state is stale

FROM_CONNECTORS = Outgoing(PODS, _KEY, None), Outgoing(NODES, _KEY, None)
FROM_TOPOLOGY = Outgoing(TOPOLOGY, _KEY, None)


class Freshness(NamedTuple):
    as_of: int | None  # the state has all that was published until then; None if it has never been whole
    why_stale: str | None


def is_heartbeat(message: Incoming) -> bool:
    return message.key == _KEY and message.value is None


def last_heard(saved: Checkpoint) -> int:
    sent = min(saved.written_at.get(topic, 0) for topic in (PODS, TOPOLOGY))
    return min(int(sent * SECOND), saved.time)


def checkpoint_due(saved: Checkpoint) -> int:
    """If no heartbeat comes, the agent writes a checkpoint anyway, to show that it is not the one that has stopped."""
    return saved.time + 3 * INTERVAL // 2


def freshness_of(checkpoints: Sequence[Checkpoint], partitions: int, now: int) -> Freshness:
    """`checkpoints` are the latest of each partition that has one."""
    if len(checkpoints) < partitions:
        return Freshness(None, f"no scheduler has written {'all of ' * bool(checkpoints)}its state yet")
    written, oldest = min(each.time for each in checkpoints), now - _MISSED * INTERVAL
    silence = f"nothing has come from the scheduler since {_to_the_second(written)}; it may have stopped or frozen"
    if simulated := checkpoints[0].simulated:
        return Freshness(simulated.cue.time, silence if written < oldest else None)
    heard = min(each.heard_at or each.caught_up_at for each in checkpoints)
    if heard >= oldest:
        return Freshness(heard, None)
    if any(each.caught_up_at and not each.heard_at and each.all_synced for each in checkpoints):
        cause = "the state is from a release without heartbeats, so its scheduler may be idle or may have stopped"
    elif written < oldest or written - heard < 5 * INTERVAL // 4:
        cause = silence
    elif not all(each.all_synced for each in checkpoints):
        cause = "the scheduler is running, and waits until the connectors have listed the cluster"
    else:
        cause = "the scheduler is running, but no newer word of the cluster has reached it"
        cause += "; the API server may be unreachable, or a role may have stopped or be behind"
    return Freshness(heard or None, cause)


def _to_the_second(time: int) -> str:
    return format_time(time // SECOND * SECOND)
