"""What is read and written to let the creator of a Volcano PodGroup go on."""

from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.paths import object_path
from connectors.kubernetes.trimming import Json


async def read_owner(api: Api, group: Json, owner: Json) -> Json | None:
    """`owner` is one of the group's ownerReferences, of a kind whose plural only adds an s. None if it is gone."""
    path = object_path(owner["apiVersion"], group["metadata"]["namespace"], f"{owner['kind'].lower()}s", owner["name"])
    try:
        item = await api.call("GET", path)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return item if item["metadata"]["uid"] == owner["uid"] else None


async def set_phase(api: Api, group: Json, phase: str) -> None:
    """Fails with 409 if the group has changed at all. Volcano's CRD has no status subresource."""
    metadata = group["metadata"]
    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"phase": phase}}
    path = object_path(group["apiVersion"], metadata["namespace"], "podgroups", metadata["name"])
    await api.call("PATCH", path, patch)
