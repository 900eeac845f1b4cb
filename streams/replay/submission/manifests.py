"""Sorts the documents of a submission into workloads, the objects that go with them, and the rest."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from connectors.kubernetes.kinds import qualified_kind
from connectors.logs.problems import InputError, Problem
from connectors.logs.records import Record, Skipped, as_record
from streams.model import Invalid, Json
from streams.model.ecosystem import kueue
from streams.model.fields import mapping, mappings, object_name, shown, text, texts
from streams.model.objects import OBJECT_KINDS, kind_of, read_object
from streams.model.pod import metadata_text, workload_name
from streams.replay.submission.apps import expand_deployment, expand_replica_set, expand_stateful_set
from streams.replay.submission.factory import Creation, Expansion, Factory, checked_pod, with_metadata, with_uid
from streams.replay.submission.job import expand_job
from streams.replay.submission.job_set import expand_job_set

_KINDS_IN_WORDS = "Job, Deployment, StatefulSet, ReplicaSet, JobSet or Pod"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_OWN_CONTROLLERS = None, "kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller"
_CLUSTER_WIDE = (
    *("ClusterNetworkTopology", "CSINode", "DeviceClass", "DeviceTaintRule", "Namespace", "PersistentVolume"),
    *("PriorityClass", "Queue", "Reservation", "ResourceSlice", "StorageClass"),
)


class NewWorkload(NamedTuple):
    kind: str
    namespace: str
    name: str
    origin: Record  # its file and line
    expansion: Expansion

    @property
    def title(self) -> str:
        return workload_name(self.namespace, self.kind, self.name)

    @property
    def pods(self) -> Iterator[Json]:
        return (pod for creation in self.expansion.creations for pod in creation.pods)

    def refusal(self, cause: str) -> InputError:
        return InputError(self.origin.problem(f"{self.title}: {cause}"))


def _expand_pod(item: Json, factory: Factory) -> Expansion:
    metadata = {key: item["metadata"][key] for key in ("name", "namespace", "ownerReferences")}
    return Expansion((Creation(pods=(factory.made(with_metadata(checked_pod(item), metadata)),)),))


# By kind: its apiVersion, and its controller.
_CONTROLLERS: dict[str, tuple[str, Callable[[Json, Factory], Expansion]]] = {
    "Pod": ("v1", _expand_pod),
    "Job": ("batch/v1", expand_job),
    "Deployment": ("apps/v1", expand_deployment),
    "ReplicaSet": ("apps/v1", expand_replica_set),
    "StatefulSet": ("apps/v1", expand_stateful_set),
    "JobSet": ("jobset.x-k8s.io/v1alpha2", expand_job_set),
}


class Submission:
    """It needs no cluster, so a bad manifest is refused before any log is read. Raises InputError."""

    def __init__(self, documents: Iterable[tuple[str, int, object]], namespace: str) -> None:
        """Each document comes with its file and line. `namespace` is for those that name none."""
        self.workloads: list[NewWorkload] = []
        self.objects: list[Record] = []
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self._namespace, self._factory, self._names = namespace, Factory(), set[str]()
        self._unknown: list[Problem] = []  # workloads of kinds that we cannot make pods of
        file = ""
        for file, line, value in documents:
            self._add(Record(file, line, "ADDED", None, {}, bare=True), value)
        if not self.workloads:
            raise InputError(next(iter(self._unknown), Problem(file, None, f"it has no {_KINDS_IN_WORDS} to submit")))
        self.notes += (f"{each}. The answer is without it." for each in self._unknown)

    def _add(self, origin: Record, value: object) -> None:
        if isinstance(value, dict) and "object" in value and "metadata" not in value:
            raise InputError(origin.problem("this is an event of a log, and only manifests can be submitted"))
        item, title = value if isinstance(value, dict) else {}, ""
        kind = _workload_kind(item)
        try:
            if kind:
                title = f"{kind} {metadata_text(item, 'name')[:253]}".rstrip()
                self._add_workload(origin, self._as_new(item | {"kind": kind}))
            elif isinstance(found := as_record(origin.file, origin.line, value), Problem):
                raise InputError(found)
            elif isinstance(found, Skipped):
                self._skip(origin, item, found.kind)
            else:
                title = f"{found.item.get('kind', found.type)} {metadata_text(item, 'name')[:253]}".rstrip()
                self._add_object(found)
        except Invalid as error:
            raise InputError(origin.problem(f"{title}: {error}")) from None

    def _add_workload(self, origin: Record, item: Json) -> None:
        factory, metadata, (version, expand) = self._factory, item["metadata"], _CONTROLLERS[item["kind"]]
        factory.check_keys(item, "the object", ("apiVersion", "kind", "metadata", "spec", "status"))
        if item.get("apiVersion") != version:
            factory.notes.append(f"it is read as {version}, although its apiVersion is {shown(item.get('apiVersion'))}")
        if not _NAME.fullmatch(metadata["name"]):
            factory.notes.append("the API server would refuse its name, which may have only a-z, 0-9, - and .")
        self._take_name(workload_name(metadata["namespace"], item["kind"], metadata["name"]))
        if queue := metadata["labels"].get(kueue.QUEUE_NAME):
            factory.notes.append(f"it first waits in Kueue's queue {queue}; this answer is as if Kueue admitted it now")
        spec = mapping(item.get("spec"), "spec")
        if (manager := spec.get("managedBy")) not in _OWN_CONTROLLERS:
            factory.notes.append(f"it is managed by {shown(manager)}, which may run it elsewhere or otherwise")
        expansion = expand(with_uid(item | {"apiVersion": version, "spec": spec}), factory)
        workload = NewWorkload(item["kind"], metadata["namespace"], metadata["name"], origin, expansion)
        for creation in expansion.creations:
            for each in creation.objects:
                self._check(each)
            for pod in creation.pods if workload.kind != "Pod" else ():
                self._take_name(workload_name(workload.namespace, "Pod", pod["metadata"]["name"]))
        self.workloads.append(workload)
        self.notes += (f"{workload.title}: {note}." for note in dict.fromkeys(factory.notes))
        factory.notes.clear()

    def _add_object(self, record: Record) -> None:
        if record.item.get("kind") in (None, "Node", "Device"):
            raise Invalid("it is part of the cluster, so give it with the logs and not as a manifest to submit")
        item = self._factory.made(self._as_new(record.item))
        self._check(item)
        self._take_name(workload_name(metadata_text(item, "namespace"), kind_of(item), item["metadata"]["name"]))
        self.objects.append(record._replace(item=item))

    def _skip(self, origin: Record, item: Json, kind: str) -> None:
        if _has_containers(item.get("spec")):
            name = f"{kind} {metadata_text(item, 'name')[:253]}".rstrip()
            self._unknown.append(origin.problem(f"{name}: pods are made only of a {_KINDS_IN_WORDS}"))
        else:
            self.skipped[kind] += 1

    def _as_new(self, item: Json) -> Json:
        """Drops what a server has set, since a manifest may have been exported from one."""
        given = mapping(item.get("metadata"), "metadata")
        for key in given.keys() & {"label", "annotation", "namespaces", "spec"}:
            raise Invalid(f"metadata has no field {key}; check its spelling and indentation")
        prefix = "" if given.get("name") else text(given.get("generateName"), "metadata.generateName")
        metadata: Json = {"name": self._factory.generated_name(prefix) if prefix else object_name(given)}
        if item["kind"] not in _CLUSTER_WIDE:
            metadata["namespace"] = text(given.get("namespace"), "metadata.namespace") or self._namespace
        metadata |= {key: texts(given.get(key), f"metadata.{key}") for key in ("labels", "annotations")}
        metadata["ownerReferences"] = mappings(given.get("ownerReferences"), "metadata.ownerReferences")
        return {key: value for key, value in item.items() if key != "status"} | {"metadata": metadata}

    def _check(self, item: Json) -> None:
        if item["kind"] in OBJECT_KINDS and (error := read_object(item).error):
            raise Invalid(error)

    def _take_name(self, title: str) -> None:
        if title in self._names:
            raise Invalid(f"the manifests make the {title} twice")
        self._names.add(title)


def _workload_kind(item: Json) -> str | None:
    """Volcano has a Job too, so the API group counts where it is not one of Kubernetes' own."""
    kind = next((each for each in _CONTROLLERS if each == item.get("kind")), None)
    group = qualified_kind(item).partition(".")[2] if kind else ""
    return kind if kind and ("." not in group or _CONTROLLERS[kind][0].startswith(f"{group}/")) else None


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_has_containers, value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))
