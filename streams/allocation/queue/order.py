"""The order in which waiting pods are tried. It is kube-scheduler's queue sort."""

from typing import NamedTuple

from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.teams.fair_order import TeamRank
from streams.model import Pod
from streams.model.pod import SYSTEM_CRITICAL

# The last element is the pod's UID.
Position = tuple[int, int, str, str, str]
_AHEAD_OF_ALL = 2**62


class FairPosition(NamedTuple):
    """A pod's place where there are teams."""

    tier: int
    ranks: tuple[TeamRank, ...]
    position: Position


def queue_order(pod: Pod) -> Position:
    """The highest priority first, then the oldest, then by name."""
    return -pod.priority, pod.created, pod.namespace, pod.name, pod.uid


def tier_of(info: PodInfo, is_guaranteed: bool, top_of_team: int) -> int:
    """With teams, a lower tier goes first whatever its team's rank.

    A guarantee takes no pod past the top priority that waits in its own team, which would evict it at once.
    """
    if info.pod.gang and info.mode.repairs:
        return 0
    if info.pod.priority >= SYSTEM_CRITICAL:
        return 1
    return 2 if is_guaranteed and info.pod.priority >= top_of_team else 3


def position_of(info: PodInfo) -> Position:
    """Members of a half-bound gang go before all other pods, since the bound members keep GPUs idle meanwhile."""
    position = queue_order(info.pod)
    return (position[0] - _AHEAD_OF_ALL, *position[1:]) if info.pod.gang and info.mode.repairs else position
