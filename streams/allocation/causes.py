"""Why a node refuses a pod, in an operator's words. These are the keys of `rejections`."""

from streams.model.node import CORDON, NOT_READY, Taint

NODE_SELECTOR = "node selector not matched"
NODE_AFFINITY = "node affinity not matched"
NO_ISOLATION = "no HAMi-core isolation"
UNREADABLE_NODE = "unreadable Node object"
UNREADABLE_DEVICE = "unreadable Device object"
POD_COUNT = "too many pods"
HOST_PORT = "host port in use"
NO_DEVICE_OBJECT = "no Device object"
NO_PARTITION = "no free GPU partition"
NOT_SAME_PCIE = "free devices not in the same PCIe groups"

# These hold on every node, since the cause is in the pod.
INVALID_REQUEST = "invalid device request"
UNSUPPORTED = "unsupported constraint"
HELD_ROOM = "held room not yet free"
_REPELLED_BY = "unsupported anti-affinity of "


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


def repelled_by(pod_name: str) -> str:
    return _REPELLED_BY + pod_name


def is_the_pods_own(cause: str) -> bool:
    """No room can mend it."""
    return cause in (INVALID_REQUEST, UNSUPPORTED) or cause.startswith(_REPELLED_BY)
