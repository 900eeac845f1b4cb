"""What the binder reads from and writes to a pod."""

from urllib.parse import quote

from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.kinds import trimmed
from connectors.kubernetes.trimming import Json

SUPERSEDED = "topostream/superseded-version"  # an annotation
CONDITION_MESSAGE, NOMINATED_NODE = "scheduledMessage", "nominatedNodeName"  # the keys that `with_condition` adds


def with_condition(item: Json) -> Json | None:
    """Trims an object, but keeps what `condition_message` and `nominated_node` read."""
    kept = trimmed(item)
    if kept and (node := item.get("status", {}).get("nominatedNodeName")):
        kept[NOMINATED_NODE] = node
    for condition in item.get("status", {}).get("conditions") or ():
        if kept and condition.get("type") == "PodScheduled":
            kept[CONDITION_MESSAGE] = condition.get("message", "")
    return kept


def condition_message(pod: Json) -> str:
    return str(pod.get(CONDITION_MESSAGE, ""))


def nominated_node(pod: Json) -> str | None:
    return pod.get(NOMINATED_NODE)


def named(full_name: str, uid: str) -> Json:
    """A stub of the pod, with as much as an Eviction or an Event needs."""
    namespace, _, name = full_name.partition("/")
    return {"metadata": {"namespace": namespace, "name": name, "uid": uid}}


async def read(api: Api, full_name: str, uid: str) -> Json | None:
    """Gets the pod. None if it is gone, even if another pod now has its name."""
    try:
        item = await api.call("GET", _path(named(full_name, uid)["metadata"]))
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return with_condition(item) if item.get("metadata", {}).get("uid") == uid else None


async def bind(api: Api, pod: Json, node: str, annotations: dict[str, str]) -> None:
    """Binds the pod and sets its annotations in one write. Fails with 409 if the pod has changed at all."""
    metadata = _identity(pod, "name", "uid", "resourceVersion") | {"annotations": annotations}
    await api.call("POST", _path(pod["metadata"]) + "/binding", _binding(metadata, node))


async def try_binding(api: Api, pod: Json, node: str) -> None:
    """A dry run of the pod's Binding. It passes through admission like a real one."""
    binding = _binding(_identity(pod, "name", "uid"), node)
    await api.call("POST", _path(pod["metadata"]) + "/binding", binding, query={"dryRun": "All"})


async def evict(api: Api, pod: Json, dry_run: bool) -> None:
    """Evicts the pod through the Eviction API. Fails with 409 if another pod has taken its name."""
    options = _delete_options(pod, dry_run)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": _identity(pod, "namespace", "name")}
    await api.call("POST", _path(pod["metadata"]) + "/eviction", eviction | {"deleteOptions": options})


async def preempt(api: Api, pod: Json, dry_run: bool, message: str, time: str) -> None:
    """Deletes the pod whatever its disruption budget allows, as kube-scheduler does.

    The DisruptionTarget condition is set first, so that a Job can tell that the pod did not fail by itself.
    """
    options = _delete_options(pod, dry_run)
    if not dry_run:
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        condition |= {"message": message, "lastTransitionTime": time}
        patch = {"metadata": _identity(pod, "uid"), "status": {"conditions": [condition]}}
        await api.call("PATCH", _path(pod["metadata"]) + "/status", patch)
    await api.call("DELETE", _path(pod["metadata"]), {"apiVersion": "v1", "kind": "DeleteOptions"} | options)


async def mark_unscheduled(api: Api, pod: Json, reason: str, message: str, time: str, nominated: str | None) -> None:
    """Sets the pod's condition, and sets or clears its nominated node.

    Fails with 409 if the pod has changed at all, so a bound pod is never marked.
    """
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    if CONDITION_MESSAGE not in pod:
        condition["lastTransitionTime"] = time
    await patch_status(api, pod, {"conditions": [condition], "nominatedNodeName": nominated} | _no_claim(pod))


async def probe(api: Api, pod: Json, time: str) -> bool:
    """Changes the version of a pod that has been marked, so that a Binding which is under way fails.

    False if that changed nothing, as when it is done twice in one second.
    """
    status = {"conditions": [{"type": "PodScheduled", "lastProbeTime": time}]} | _no_claim(pod)
    return _identity(await patch_status(api, pod, status), "resourceVersion") != _identity(pod, "resourceVersion")


async def supersede(api: Api, pod: Json) -> None:
    """As `probe`, for a pod that may have no condition yet. Fails with 409 if the pod has changed at all.

    It writes an annotation, which the status subresource allows too.
    """
    metadata = _identity(pod, "uid", "resourceVersion")
    metadata["annotations"] = {SUPERSEDED: metadata["resourceVersion"]}
    await api.call("PATCH", _path(pod["metadata"]) + "/status", {"metadata": metadata})


async def patch_status(api: Api, pod: Json, status: Json) -> Json:
    """Returns the whole pod. Fails with 409 if the pod has changed at all."""
    patch = {"metadata": _identity(pod, "uid", "resourceVersion"), "status": status}
    return await api.call("PATCH", _path(pod["metadata"]) + "/status", patch)


def _no_claim(pod: Json) -> Json:
    """A pod that waits has no claim for its extended resources."""
    return {key: None for key in pod.get("status", ()) if key == "extendedResourceClaimStatus"}


def _binding(metadata: Json, node: str) -> Json:
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}}


def _delete_options(pod: Json, dry_run: bool) -> Json:
    return {"preconditions": _identity(pod, "uid"), "dryRun": ["All"] if dry_run else []}


def _identity(pod: Json, *keys: str) -> Json:
    return {key: pod["metadata"][key] for key in keys}


def _path(metadata: Json) -> str:
    return f"/api/v1/namespaces/{quote(metadata['namespace'], safe='')}/pods/{quote(metadata['name'], safe='')}"
