"""What the binder writes to a claim or a volume."""

from urllib.parse import quote

from connectors.kubernetes.api import Api
from connectors.kubernetes.kinds import KIND_NAMED
from connectors.kubernetes.trimming import Json


async def patch(api: Api, item: Json, change: Json) -> None:
    """Fails with 409 if the object has changed at all, so it never takes a volume from another claim."""
    metadata = item["metadata"]
    scope = f"namespaces/{quote(metadata['namespace'], safe='')}/" if item["kind"] == "PersistentVolumeClaim" else ""
    place = scope + KIND_NAMED[item["kind"]].plural
    guarded = change | {"metadata": change["metadata"] | {"resourceVersion": metadata["resourceVersion"]}}
    await api.call("PATCH", f"/api/v1/{place}/{quote(metadata['name'], safe='')}", guarded)
