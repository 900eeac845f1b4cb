"""What the binder writes to a claim or a volume."""

from urllib.parse import quote

from connectors.kubernetes.api import Api
from connectors.kubernetes.trimming import Json


async def patch(api: Api, item: Json, change: Json) -> None:
    """It fails with 409 if the object has changed at all, so it never takes what another has."""
    metadata = item["metadata"]
    is_claim = item["kind"] == "PersistentVolumeClaim"
    place = (
        f"namespaces/{quote(metadata['namespace'], safe='')}/persistentvolumeclaims"
        if is_claim
        else "persistentvolumes"
    )
    guarded = change | {"metadata": change["metadata"] | {"resourceVersion": metadata["resourceVersion"]}}
    await api.call("PATCH", f"/api/v1/{place}/{quote(metadata['name'], safe='')}", guarded)
