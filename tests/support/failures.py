"""Pods that have failed."""

from tests.support.objects import changed


def failed(item, reason="UnexpectedAdmissionError"):
    """By default the kubelet has rejected it. With no reason, a container has failed."""
    return changed(item, "status", {"phase": "Failed"} | ({"reason": reason} if reason else {}))
