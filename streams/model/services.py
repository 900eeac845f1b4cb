"""Services: workloads whose pods do not end by themselves, and are replaced one revision at a time."""

from typing import NamedTuple

from streams.model.pod import Pod

_SERVICE_KINDS = frozenset(("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"))
# A Deployment's, an Argo Rollout's, and a StatefulSet's or DaemonSet's.
_REVISION_LABELS = ("pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash")


class Revision(NamedTuple):
    service: str  # the same for all of its revisions
    hash: str


def is_service(pod: Pod) -> bool:
    return pod.lifecycle.controller_kind in _SERVICE_KINDS or revision_of(pod) is not None


def revision_of(pod: Pod) -> Revision | None:
    if pod.labels and pod.lifecycle.controller_kind:
        for label in _REVISION_LABELS:
            if value := pod.labels.get(label):
                # A ReplicaSet is named after its Deployment and the hash.
                return Revision(pod.workload.removesuffix(f"-{value}"), value)
    return None
