"""Resource claims on a real API server."""

from tests.support.apps import bare_pod
from tests.support.claim_promises import claim_faults, claim_names, results_of
from tests.support.dra import FINALIZER, allocated, with_claims
from tests.support.promises import name_of, node_of
from tests.support.servers.control_plane import PATHS
from tests.support.servers.processes import eventually


def claims_in(kube):
    return kube.objects("ResourceClaim")


def user_of(name, *claims, templates=(), **options):
    return with_claims(bare_pod(name, None, **options), *claims, templates=templates)


def from_template(name):
    """Options for the builders of workloads."""
    return {"resourceClaims": [{"name": name, "resourceClaimTemplateName": name}]}


def bound_with(kube, name):
    """Waits for the pod to be bound, and gives its node and devices, such as `a gpu-0 nic-0`."""
    item = eventually(lambda: node_of(found := kube.pods()[name]) and found, f"{name} to be bound")
    claims = claims_in(kube)
    devices = (result["device"] for each in claim_names(item) for result in results_of(claims[each]))
    return " ".join((node_of(item), *devices))


def allocate_as_rival(kube, claim, on, *devices, consumer=None):
    """Another scheduler's writes to a claim that exists."""
    path, status = f"{PATHS['ResourceClaim']}/{name_of(claim)}", allocated(claim, on, *devices)["status"]
    if consumer:
        status["reservedFor"] = [{"resource": "pods", "name": name_of(consumer), "uid": consumer["metadata"]["uid"]}]
    kube.call("PATCH", path, {"metadata": {"finalizers": [FINALIZER]}})
    kube.call("PATCH", f"{path}/status", {"status": status})


def faults_in(kube):
    return list(claim_faults(kube.pods().values(), claims_in(kube)))


def until_claims_are_right(kube):
    eventually(lambda: not faults_in(kube), lambda: f"an end to {faults_in(kube)}")


def events_of(kube, name):
    """Events outlive their pods, and other tests use the same names."""
    uid = kube.pods()[name]["metadata"]["uid"]
    found = kube.call("GET", f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid={uid}")["items"]
    return "\n".join(each["message"] for each in found)


def until_told(kube, name, words):
    eventually(lambda: words in events_of(kube, name), lambda: f"{words!r} among the Events:\n{events_of(kube, name)}")
