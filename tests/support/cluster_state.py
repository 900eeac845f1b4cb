"""What the API server says about pods."""

import json

from tests.support.objects import ALLOCATED, pod
from tests.support.promises import name_of, node_of, shares_taken
from tests.support.servers.processes import eventually


def allocation(item):
    return json.loads(item["metadata"].get("annotations", {}).get(ALLOCATED, "{}"))


def placement(item):
    """Such as `a gpu 0,1`, or None while it is pending."""
    held = (
        f" {kind} {','.join(str(entry['minor']) for entry in entries)}" for kind, entries in allocation(item).items()
    )
    return item["spec"].get("nodeName") and item["spec"]["nodeName"] + "".join(held)


def bound(kube, name):
    return eventually(lambda: placement(kube.pods()[name]), f"{name} to be bound")


def count_bound(kube):
    return sum(bool(placement(item)) for item in kube.pods().values())


def scheduled_condition(kube, name):
    return condition(kube.pods()[name], "PodScheduled") or None


def assert_no_device_granted_twice(kube):
    assert 0 < max(shares_taken(kube.pods().values()).values()) <= 100


def leaving(kube):
    return {name for name, item in kube.pods().items() if item["metadata"].get("deletionTimestamp")}


def evicted(kube, *names):
    eventually(lambda: leaving(kube) == set(names), f"the eviction of {names}")


def condition(item, kind):
    return next((each for each in item["status"].get("conditions", []) if each["type"] == kind), {})


def is_running(item):
    return item["status"].get("phase") == "Running" and not item["metadata"].get("deletionTimestamp")


def is_waiting(item):
    return not node_of(item)


def pods_of(kube, app, state=is_running):
    """The pods with this `app` label that are in this state, the oldest first."""
    found = kube.call("GET", f"/api/v1/pods?labelSelector=app={app}")["items"]
    return sorted(filter(state, found), key=lambda item: (item["metadata"]["creationTimestamp"], name_of(item)))


def runs(kube, app, count=1):
    """Waits until just so many of its pods run, and gives them."""
    eventually(lambda: len(pods_of(kube, app)) == count, lambda: f"{count} of {app} to run:\n{overview(kube)}")
    return pods_of(kube, app)


def why_it_waits(kube, app):
    """The PodScheduled message of its oldest waiting pod, or "" while there is none."""
    waiting = pods_of(kube, app, is_waiting)
    return condition(waiting[0], "PodScheduled").get("message", "") if waiting else ""


def refused(kube, app):
    return eventually(lambda: why_it_waits(kube, app), lambda: f"{app} to be refused:\n{overview(kube)}")


def overview(kube):
    return "\n".join(
        f"{name} {item['status']['phase']} {placement(item) or condition(item, 'PodScheduled').get('message')}"
        for name, item in kube.pods().items()
    )


def catch_up(kube):
    """Returns once the scheduler has acted on all that has happened so far: a new pod has been through it."""
    kube.create(pod("marker"))
    bound(kube, "marker")
    kube.delete("Pod", "marker")
