"""Teams on a real API server. They share the default namespace, so each pod names its team."""

from copy import deepcopy

from tests.support.objects import GPU
from tests.support.servers.control_plane import PATHS, kind_of
from tests.support.servers.processes import eventually
from tests.support.teams import QUOTA, amounts, quota


def team(name, least=None, most=None, **options):
    return quota(name, least, most, namespace="default", **options)


def in_team(name, item):
    """A copy of a pod, or of a workload."""
    item = deepcopy(item)
    item["spec"].get("template", item)["metadata"]["labels"][QUOTA + "name"] = name
    return item


def path_of(item):
    return f"{PATHS[kind_of(item)]}/{item['metadata']['name']}"


def use_of(kube, item):
    return kube.call("GET", path_of(item)).get("status", {}).get("used")


def uses(kube, item, expected):
    """Waits until the quota's status says so."""
    eventually(lambda: use_of(kube, item) == amounts(expected), lambda: f"{expected}, and not {use_of(kube, item)}")


def gpus_in_status(kube, item):
    return (use_of(kube, item) or {}).get(GPU)


def events_about(kube, item):
    """`item` is as the API server gave it."""
    found = kube.call("GET", f"/api/v1/events?fieldSelector=involvedObject.uid={item['metadata']['uid']}")["items"]
    return sorted(f"{each['reason']}: {each['message']}" for each in found)
