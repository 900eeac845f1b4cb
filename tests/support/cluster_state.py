"""What the API server says about pods."""

import json

from tests.support.objects import ALLOCATED
from tests.support.promises import shares_taken
from tests.support.servers.processes import eventually


def allocation(pod):
    return json.loads(pod["metadata"].get("annotations", {}).get(ALLOCATED, "{}"))


def placement(pod):
    """Such as `a gpu 0,1`, or None while it is pending."""
    held = (
        f" {kind} {','.join(str(entry['minor']) for entry in entries)}" for kind, entries in allocation(pod).items()
    )
    return pod["spec"].get("nodeName") and pod["spec"]["nodeName"] + "".join(held)


def bound(kube, name):
    return eventually(lambda: placement(kube.pods()[name]), f"{name} to be bound")


def count_bound(kube):
    return sum(bool(placement(pod)) for pod in kube.pods().values())


def scheduled_condition(kube, name):
    conditions = kube.pods()[name]["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == "PodScheduled"), None)


def assert_no_device_granted_twice(kube):
    assert 0 < max(shares_taken(kube.pods().values()).values()) <= 100


def leaving(kube):
    return {name for name, item in kube.pods().items() if item["metadata"].get("deletionTimestamp")}


def evicted(kube, *names):
    eventually(lambda: leaving(kube) == set(names), f"the eviction of {names}")
