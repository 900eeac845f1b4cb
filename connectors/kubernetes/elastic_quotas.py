"""What is read and written to keep an ElasticQuota's `status.used` true."""

from collections.abc import Mapping

from connectors.kubernetes.api import Api
from connectors.kubernetes.kinds import Kind
from connectors.kubernetes.paths import object_path
from connectors.kubernetes.rights import Right
from connectors.kubernetes.trimming import Json, keep, keep_object

# By kind. Koordinator's CRD has no status subresource.
SUBRESOURCES = {"ElasticQuota": "", "ElasticQuota.scheduling.x-k8s.io": "status"}

with_use = keep_object(metadata=keep("name", "namespace", "uid", "resourceVersion"), status=keep("used"))


def right_to_write(kind: Kind) -> Right:
    return Right("patch", kind.plural, kind.group, SUBRESOURCES[kind.name])


def use_in(quota: Json) -> Json:
    status = quota.get("status")
    used = status.get("used") if isinstance(status, dict) else None
    return used if isinstance(used, dict) else {}


async def set_use(api: Api, kind: Kind, quota: Json, used: Mapping[str, str]) -> None:
    """Fails with 409 if the quota has changed at all."""
    metadata, replacing = quota["metadata"], {**dict.fromkeys(use_in(quota)), **used}
    path = object_path(kind.api_version, metadata["namespace"], kind.plural, metadata["name"])
    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"used": replacing}}
    await api.call("PATCH", f"{path}/{SUBRESOURCES[kind.name]}".removesuffix("/"), patch)
