"""Why a node refuses a pod, in an operator's words. These are the keys of `rejections`."""

from collections.abc import Iterable

from streams.model.node import CORDON, NOT_READY, Taint

NODE_SELECTOR = "node selector not matched"
NODE_AFFINITY = "node affinity not matched"
OTHER_POOL = "in another pool"
NO_ISOLATION = "no HAMi-core isolation"
UNREADABLE_NODE = "unreadable Node object"
UNREADABLE_DEVICE = "unreadable Device object"
POD_COUNT = "too many pods"
HOST_PORT = "host port in use"
NO_DEVICE_OBJECT = "no Device object"
NO_PARTITION = "no free GPU partition"
NOT_SAME_PCIE = "free devices not in the same PCIe groups"

# A node that has room may still be refused for these. They can end with no node gaining room.
CLAIM_IN_USE = "ReadWriteOncePod claim in use"
NO_VOLUME = "no volume for a claim"
VOLUME_AFFINITY = "volume node affinity not matched"
VOLUME_ZONE = "volume zone not matched"
OUTSIDE_DOMAIN = "outside the gang's network domain"
OUTSIDE_MULTIPLE = "outside the domain that lacks a member"
SPREAD_LABEL = "no label for topology spread"
SPREAD_SKEW = "topology spread not met"
HELD_SPREAD = "topology spread of a pod with held room"
POD_AFFINITY = "pod affinity not matched"
POD_ANTI_AFFINITY = "pod anti-affinity not met"
REPELLED = "anti-affinity of a placed pod"

# These hold on every node, since the cause is in the pod or its gang.
INVALID_REQUEST = "invalid device request"
UNSUPPORTED = "unsupported constraint"
HELD_ROOM = "held room not yet free"
CLAIM_NOT_READY = "volume claim not ready"
INVALID_GANG = "invalid gang"
GANG_MULTIPLE = "gang size is no multiple"
GANG_OVERDUE = "gang half bound past its waiting time"
_INCOMPLETE = "gang incomplete"

GANG_ROOM = "room for only part of the gang"

ENDS_WITH_A_POD = frozenset((CLAIM_IN_USE, SPREAD_SKEW, HELD_SPREAD, POD_ANTI_AFFINITY, REPELLED))
_BEYOND_ROOM = frozenset(
    (
        *ENDS_WITH_A_POD,
        POD_AFFINITY,
        NO_VOLUME,
        VOLUME_AFFINITY,
        VOLUME_ZONE,
        *(OUTSIDE_DOMAIN, OUTSIDE_MULTIPLE, SPREAD_LABEL, CLAIM_NOT_READY, INVALID_GANG),
    )
)


def untolerated(taint: Taint) -> str:
    if taint.key == CORDON.key:
        return "cordoned"
    if taint.key in (NOT_READY.key, "node.kubernetes.io/unreachable"):
        return "not ready"
    return f"untolerated taint {taint.key}"


def insufficient(resource: str) -> str:
    return POD_COUNT if resource == "pods" else f"insufficient {resource}"


def fenced(kind: str) -> str:
    return f"{kind} fenced"


def too_few(kind: str, state: str) -> str:
    return f"too few {state} {kind} devices"


def no_free_vf(kind: str) -> str:
    return f"too few {kind} devices with a free VF"


def out_of_scope(scope: str) -> str:
    return f"free GPUs not within one {scope} scope"


def incomplete(has: int, needs: int | None) -> str:
    return f"{_INCOMPLETE}: {has} of {needs} members" if needs else _INCOMPLETE


def ungathered(layer: str) -> str:
    return f"gang not gathered within one {layer}"


def is_the_pods_own(cause: str) -> bool:
    """Nothing but a change in the pod can mend it."""
    return cause in (INVALID_REQUEST, UNSUPPORTED)


def any_beyond_room(found: Iterable[str]) -> bool:
    return not _BEYOND_ROOM.isdisjoint(found)


def are_akin(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether two refusals share a cause, whatever numbers it has."""
    return not {each.partition(":")[0] for each in first}.isdisjoint(each.partition(":")[0] for each in second)
