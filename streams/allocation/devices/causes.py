"""Why a node's devices cannot serve a request. Each of these may end when that node changes or gains room."""

from functools import cache

from streams.allocation.filters.cause import Cause, Hint

NO_DEVICE_OBJECT = Cause("no Device object", Hint.NODE_CHANGE)
NO_PARTITION = Cause("no free GPU partition", Hint.NODE_CHANGE)
NOT_SAME_PCIE = Cause("free devices not in the same PCIe groups", Hint.NODE_CHANGE)
DEVICE_SEARCH_GAVE_UP = Cause("device search gave up", Hint.NODE_CHANGE)


@cache
def too_few(device_type: str, state: str) -> Cause:
    return Cause(f"too few {state} {device_type} devices")


@cache
def no_free_vf(device_type: str) -> Cause:
    return Cause(f"too few {device_type} devices with a free VF")


@cache
def out_of_scope(scope: str) -> Cause:
    return Cause(f"free GPUs not within one {scope} scope")
