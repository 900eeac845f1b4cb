"""Rejects a pod whose device request is invalid, or that has a constraint which we do not implement."""

from streams.allocation.filters.cause import Cause, Hint, Unresolvable
from streams.model import ObjectStore, Pod

INVALID_REQUEST = Cause("invalid device request", Hint.POD_EDIT)
UNSUPPORTED = Cause("unsupported constraint", Hint.POD_EDIT)


def prefilter(pod: Pod, _: ObjectStore) -> Unresolvable | None:
    if pod.shape.unsupported:
        message = f"The pod needs {' and '.join(pod.shape.unsupported)}, which topostream does not support yet."
        return Unresolvable(UNSUPPORTED, message, "Remove that constraint, or give the pod to another scheduler.")
    if pod.shape.invalid:
        advice = "Correct its device request, as the message says, and create the pod again."
        return Unresolvable(INVALID_REQUEST, f"Fix the pod's device request: {pod.shape.invalid}.", advice)
    return None
