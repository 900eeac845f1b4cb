"""Tells the manifest of a workload from the same object in a dump, where its pods are beside it."""

from typing import NamedTuple

from connectors.kubernetes.kinds import qualified_kind
from connectors.kubernetes.trimming import Json

_WORKLOADS = "Job", "Deployment.apps", "Deployment", "ReplicaSet", "StatefulSet", "JobSet.jobset.x-k8s.io", "JobSet"


class Unapplied(NamedTuple):
    kind: str
    namespace: str
    name: str


def unapplied_workload(item: Json) -> Unapplied | None:
    """A workload that no API server has seen has a template, but no UID and no figures in its status."""
    if qualified_kind(item) not in _WORKLOADS:
        return None
    parts = (item.get(key) for key in ("metadata", "spec", "status"))
    metadata, spec, status = (part if isinstance(part, dict) else {} for part in parts)
    if metadata.get("uid") or any(status.values()) or not (spec.get("template") or spec.get("replicatedJobs")):
        return None
    name = metadata.get("name") or metadata.get("generateName") or ""
    return Unapplied(item["kind"], str(metadata.get("namespace") or "default")[:253], str(name)[:253])
