"""Tells the manifest of a workload from the same object in a dump, where its pods are beside it."""

from typing import NamedTuple

from connectors.kubernetes.trimming import Json

_GROUPS = {
    "Job": "batch",
    "Deployment": "apps",
    "ReplicaSet": "apps",
    "StatefulSet": "apps",
    "JobSet": "jobset.x-k8s.io",
}


class Unapplied(NamedTuple):
    kind: str
    namespace: str
    name: str


def unapplied_workload(item: Json) -> Unapplied | None:
    """An API server gives a workload a UID and a status, and its controller puts figures in that."""
    if not (group := _GROUPS.get(item["kind"])) or not str(item.get("apiVersion", f"{group}/")).startswith(f"{group}/"):
        return None
    parts = (item.get(key) for key in ("metadata", "spec", "status"))
    metadata, spec, status = (part if isinstance(part, dict) else {} for part in parts)
    is_applied = any(status.values()) or (metadata.get("uid") and "status" in item)
    if is_applied or not (spec.get("template") or spec.get("replicatedJobs")):
        return None
    name = metadata.get("name") or metadata.get("generateName") or ""
    return Unapplied(item["kind"], str(metadata.get("namespace") or "default")[:253], str(name)[:253])
