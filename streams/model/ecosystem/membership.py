"""Reads a pod's gang and a PodGroup, in whichever project's form they come."""

from collections.abc import Callable
from functools import partial

from streams.model.ecosystem import jobs, kai, kubeflow, kubernetes, kueue, lws, scheduler_plugins, volcano
from streams.model.ecosystem.declaration import Declaration, PodFields
from streams.model.ecosystem.ranks import distributed_job_of, rank_of
from streams.model.fields import Json, mapping, text, texts
from streams.model.gang import GangSpec, GroupRef, Membership, Startup
from streams.model.koordinator import gang as koordinator
from streams.model.koordinator import names

# A pod that has none of these is in no gang. That is most pods, so it is checked first.
_LABELS = frozenset((*names.GANG_LABELS, scheduler_plugins.GROUP_LABEL, kueue.GROUP_NAME))
_ANNOTATIONS = frozenset(
    (
        *(names.GANG_NAME, volcano.GROUP_ANNOTATION, kai.GROUP_ANNOTATION, lws.SIZE, kueue.GROUP_NAME, jobs.GANG),
        *(*kueue.TOPOLOGY_ANNOTATIONS, kai.REQUIRED_LEVEL, kai.PREFERRED_LEVEL),
    )
)


def koordinators_group(gang: str) -> GroupRef:
    return GroupRef(koordinator.POD_GROUP, gang, instead=names.GANG_MINIMUM)


def _koordinators(pod: PodFields) -> Declaration | None:
    name = koordinator.gang_name(pod.labels, pod.annotations)
    return Declaration(name, koordinators_group(f"{pod.namespace}/{name}")) if name else None


def _implied_by_topology(pod: PodFields) -> Declaration | None:
    """Pods that ask to share a domain can only be placed as a set. They stay one when Kueue chooses the domain."""
    if not (kueue.asks_for_a_domain(pod) or kai.topology_spec(pod).rules):
        return None
    if job := jobs.job_of(pod):
        # The gang is this Job alone, so the stages of its JobSet matter only if they split the Job.
        startup = Startup.JOB_BY_JOB if jobs.EXCLUSIVE in pod.annotations else None
        return Declaration(job, spec=GangSpec.of(sized_by_jobs=True, startup=startup))
    return Declaration(job) if (job := distributed_job_of(pod.labels, "", "")) else None


# If a pod declares a gang in several forms, the first counts.
_FORMS: tuple[Callable[[PodFields], Declaration | None], ...] = (
    _koordinators,
    kubernetes.declaration,
    scheduler_plugins.declaration,
    volcano.declaration,
    kai.declaration,
    lws.declaration,
    kueue.declaration,
    jobs.declaration,
    _implied_by_topology,
)


def read_membership(
    namespace: str, name: str, labels: dict[str, str], annotations: dict[str, str], spec: Json
) -> Membership | None:
    if (
        _LABELS.isdisjoint(labels)
        and _ANNOTATIONS.isdisjoint(annotations)
        and spec.keys().isdisjoint(kubernetes.SPEC_FIELDS)
    ):
        return None
    pod = PodFields(namespace, name, labels, annotations, spec)
    if not (found := next(filter(None, (form(pod) for form in _FORMS)), None)):
        return None
    startup = (operator.startup_spec(pod) for operator in (kubeflow, jobs, lws))
    said = GangSpec.merged(
        (*startup, found.spec, _topology_spec(pod), koordinator.spec_in(namespace, labels, annotations))
    )
    goes_first = jobs.EXCLUSIVE in annotations or lws.EXCLUSIVE in annotations
    return Membership(f"{namespace}/{found.gang}", said, found.group, rank_of(pod), found.task, goes_first)


def _topology_spec(pod: PodFields) -> GangSpec:
    return GangSpec.merged((kueue.topology_spec(pod), kai.topology_spec(pod)))


def _group_fields(read: Callable[[Json], GangSpec], item: Json) -> Json:
    metadata = mapping(item.get("metadata"), "metadata")
    namespace = text(metadata.get("namespace"), "metadata.namespace") or "default"
    annotated = koordinator.spec_in(namespace, {}, texts(metadata.get("annotations"), "metadata.annotations"))
    spec = mapping(item.get("spec"), "spec")
    return {"specs": (("", GangSpec.merged((annotated, read(spec)))),), "quota": text(spec.get("queue"), "spec.queue")}


def _workload_fields(item: Json) -> Json:
    return {"specs": tuple(kubernetes.workload_specs(mapping(item.get("spec"), "spec")).items())}


# By kind: gives the fields of our `PodGroup`.
GROUP_READERS: dict[str, Callable[[Json], Json]] = {
    koordinator.POD_GROUP: partial(_group_fields, scheduler_plugins.group_spec),
    scheduler_plugins.POD_GROUP: partial(_group_fields, scheduler_plugins.group_spec),
    volcano.POD_GROUP: partial(_group_fields, volcano.group_spec),
    kai.POD_GROUP: partial(_group_fields, kai.group_spec),
    kubernetes.POD_GROUP: partial(_group_fields, kubernetes.group_spec),
    kubernetes.WORKLOAD: _workload_fields,
}
