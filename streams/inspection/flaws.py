"""The kinds of finding. docs/checks.md defines each."""

from typing import NamedTuple

DOUBLE_GRANT, FAILED_DEVICE, NO_ALLOCATION = "double-grant", "failed-device", "no-allocation"
MISALIGNED, FALSE_LABEL, STRANDED = "misaligned", "false-well-planned", "stranded"
FAILED_GPU, MISMATCH, SUSPECT_DEVICE = "failed-gpu", "device-mismatch", "suspect-device"
UNUSED_CLAIM, UNUSABLE_POOL = "unused-claim", "unusable-pool"
TAINTED, OFFERED_TWICE = "tainted-device", "offered-twice"
WRONG_QUOTA, ABOVE_LIMIT = "wrong-quota", "above-limit"

FAULTS = (DOUBLE_GRANT, FAILED_DEVICE, NO_ALLOCATION)
OF_DRA = (UNUSED_CLAIM, UNUSABLE_POOL, TAINTED, OFFERED_TWICE)
OF_TEAMS = (WRONG_QUOTA, ABOVE_LIMIT)
KINDS = (*FAULTS, MISALIGNED, FALSE_LABEL, STRANDED, FAILED_GPU, MISMATCH, SUSPECT_DEVICE, *OF_DRA, *OF_TEAMS)

# The page shows these beside the audit's findings.
UNKNOWN_NODE, DELETED_DEVICE = "unknown-node", "deleted-device"


class Flaw(NamedTuple):
    kind: str
    subject: str  # identifies it among the node's flaws of that kind, for as long as it lasts
    pods: tuple[str, ...]
    devices: tuple[str, ...]
    message: str
    gpus: int = 0  # the number of stranded GPUs
    may_pass: bool = False  # it is normal for a moment, since the objects that it is about change one at a time
    is_local: bool = True  # False if each node that reaches some network-attached devices has this same flaw
