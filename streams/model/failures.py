"""Tells the failures of a pod that a device may have caused from those that have another known cause."""

from typing import NamedTuple

from streams.model.fields import Json, dig
from streams.model.lifecycle import disruption_reasons
from streams.model.pod import Pod, read_pod

# The kubelet gives this reason when it cannot set up a pod's devices. It has others for a lack of room.
_NOT_ADMITTED = "UnexpectedAdmissionError"
# A pod whose container fails has no reason. One whose sandbox never gets its VF runs into its deadline.
_UNEXPLAINED = (None, "", "DeadlineExceeded")


class PodFailure(NamedTuple):
    rejected: Pod | None  # the pod, if the kubelet did not admit it; then its own program is not the cause


def read_failure(item: Json) -> PodFailure | None:
    """None unless the pod has failed, and its devices could be why."""
    if dig(item, "status", "phase") != "Failed" or dig(item, "metadata", "deletionTimestamp"):
        return None
    if (reason := dig(item, "status", "reason")) == _NOT_ADMITTED:
        return PodFailure(read_pod(item))
    return PodFailure(None) if reason in _UNEXPLAINED and not disruption_reasons(item) else None
