"""The order in which waiting pods are tried. It is kube-scheduler's queue sort."""

from streams.allocation.cache.pod_info import PodInfo
from streams.model import Pod

# The last element is the pod's UID.
Position = tuple[int, int, str, str, str]
_AHEAD_OF_ALL = 2**62


def queue_order(pod: Pod) -> Position:
    """The highest priority first, then the oldest, then by name."""
    return -pod.priority, pod.created, pod.namespace, pod.name, pod.uid


def position_of(info: PodInfo) -> Position:
    """Members of a half-bound gang go before all other pods, since the bound members keep GPUs idle meanwhile."""
    position = queue_order(info.pod)
    return (position[0] - _AHEAD_OF_ALL, *position[1:]) if info.pod.gang and info.mode.repairs else position
