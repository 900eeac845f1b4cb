"""How far a pod that takes up room on a node has got."""

from streams.allocation import PodInfo

BOUND, RESERVED, REPLAYED, TERMINATING = "bound", "reserved", "replayed", "terminating"

_MESSAGES = {
    BOUND: "It is on {}.",
    RESERVED: "Room is reserved for it on {}, and it has not been seen bound yet.",
    REPLAYED: "This replay has it on {}, by topostream's choice. A replay binds nothing in a cluster.",
    TERMINATING: "It is terminating on {}, and keeps its room until it has gone.",
}


def stage_of(info: PodInfo, is_live: bool) -> str:
    """`is_live` means that a binder carries out the reserves, which it does not in a replay or a simulation."""
    if info.pod.terminating:
        return TERMINATING
    if info.grant and not is_live:
        return REPLAYED
    return BOUND if info.pod.node else RESERVED


def describe_stage(stage: str, node: str) -> str:
    return _MESSAGES[stage].format(node)
