"""What is read and written to let the creator of a Volcano PodGroup go on."""

from urllib.parse import quote

from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.trimming import Json


async def read_owner(api: Api, group: Json, owner: Json) -> Json | None:
    """`owner` is one of the group's ownerReferences, of a kind whose plural only adds an s. None if it is gone."""
    path = _path(owner["apiVersion"], group["metadata"]["namespace"], f"{owner['kind'].lower()}s", owner["name"])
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
    await api.call("PATCH", _path(group["apiVersion"], metadata["namespace"], "podgroups", metadata["name"]), patch)


def _path(api_version: str, namespace: str, plural: str, name: str) -> str:
    parts = *api_version.split("/", 1), "namespaces", namespace, plural, name
    return "/apis/" + "/".join(quote(part, safe="") for part in parts)
