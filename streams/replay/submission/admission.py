"""Fits a submission to the cluster: what exists there already, and the classes and templates that its pods name."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import orjson

from connectors.logs.problems import InputError
from connectors.logs.records import Record
from streams.allocation import State
from streams.model import ClusterObject, Invalid, Json
from streams.model.dra.claims import API_VERSION, RESOURCE_CLAIM_KIND, TEMPLATE_KIND, ResourceClaim, read_claim_refs
from streams.model.fields import dig, mapping, shown
from streams.model.objects import workload_of
from streams.model.pod import metadata_text, workload_name
from streams.model.services import revision_of
from streams.model.volumes import CLAIM_KIND, VOLUME_KIND
from streams.model.workloads import CONTROLLER_KINDS
from streams.replay.priorities import Priorities
from streams.replay.submission.factory import with_metadata, with_spec
from streams.replay.submission.manifests import NewWorkload, Submission

DEFINITIONS = ("PriorityClass", TEMPLATE_KIND)  # The engine has no need of these, so its state lacks them.

_KEPT = (CLAIM_KIND, VOLUME_KIND, RESOURCE_CLAIM_KIND)  # Applying one again leaves its binding as it is.


class Admission:
    def __init__(self, state: State, definitions: Iterable[Record], submission: Submission) -> None:
        """`definitions` are the input's events of those kinds. Raises InputError if a workload cannot be answered."""
        self._state, self._priorities = state, Priorities()
        self._templates: dict[str, Json] = {}  # by NAMESPACE/NAME
        self._existing = {workload_name(x.namespace, x.kind, x.name): x for x in state.objects.by_uid.values()}
        for record in definitions:
            with suppress(Invalid):  # The replay has reported it.
                self._define(record)
        for record in (each for each in submission.objects if each.item["kind"] in DEFINITIONS):
            try:
                self._define(record)
            except Invalid as error:
                title = f"{record.item['kind']} {record.item['metadata']['name']}"
                raise InputError(record.problem(f"{title}: {error}")) from None
        taken = self._names_in_use()
        for workload in submission.workloads:
            self._check_names(workload, taken)
            for pod in workload.pods:
                self._find_class(workload, pod)
                self._find_templates(workload, pod)

    @property
    def templates(self) -> Iterable[Json]:
        return self._templates.values()

    def with_priority(self, pod: Json) -> Json:
        return with_spec(pod, self._priorities.spec_for(pod))

    def applied(self, record: Record) -> Iterator[Record]:
        """The events for an object that is not a pod. One of its name may exist."""
        item = record.item
        if not (old := self._existing.get(workload_of(item))):
            yield record
        elif item["kind"] in CONTROLLER_KINDS:  # It has no pods, so it is what an earlier run has left.
            yield from (record._replace(type="DELETED", item=_source_of(old)), record)
        elif item["kind"] not in _KEPT:
            created = dig(_source_of(old), "metadata", "creationTimestamp")
            yield record._replace(item=with_metadata(item, {"uid": old.uid, "creationTimestamp": created}))

    def _define(self, record: Record) -> None:
        item, name = record.item, metadata_text(record.item, "name")
        if item["kind"] == "PriorityClass":
            self._priorities.note(name, None if record.type == "DELETED" else item)
            return
        self._templates.pop(key := f"{metadata_text(item, 'namespace') or 'default'}/{name}", None)
        if record.type != "DELETED":
            if not mapping(mapping(item.get("spec"), "spec").get("spec"), "spec.spec"):
                raise Invalid("spec.spec is missing")
            self._templates[key] = item

    def _names_in_use(self) -> set[str]:
        """Those of the pods, their controllers, and the Deployments behind those."""
        taken = set()
        for pod in (info.pod for info in self._state.pods.values()):
            taken |= {workload_name(pod.namespace, "Pod", pod.name), pod.workload}
            if pod.lifecycle.controller_kind == "ReplicaSet" and (revision := revision_of(pod)):
                taken.add(revision.service.replace("ReplicaSet", "Deployment", 1))
        return taken

    def _check_names(self, workload: NewWorkload, taken: set[str]) -> None:
        made = (each for creation in workload.expansion.creations for each in (*creation.objects, *creation.pods))
        if clash := next((name for name in (workload.title, *map(workload_of, made)) if name in taken), None):
            found = "is" if clash.startswith("Pod ") else "has pods"
            raise workload.refusal(
                f"{'it' if clash == workload.title else f'the {clash}'} {found} in the cluster already; "
                "give it another name to ask about one more, or ask `topostream explain` about the pods that are there"
            )

    def _find_class(self, workload: NewWorkload, pod: Json) -> None:
        """A pod that names the same class shows its value, which never changes."""
        with suppress(Invalid):
            self._priorities.spec_for(pod)
            return
        name = str(pod["spec"]["priorityClassName"])
        for info in self._state.pods.values():
            spec = orjson.loads(info.pod.source).get("spec")
            # A replay gives priority 0 to a pod whose class it lacks, so that value shows nothing.
            if dig(spec, "priorityClassName") == name and info.pod.priority:
                self._priorities.note(
                    name, {"value": spec["priority"], "preemptionPolicy": spec.get("preemptionPolicy")}
                )
                return
        raise workload.refusal(_lacking("PriorityClass", name, ""))

    def _find_templates(self, workload: NewWorkload, pod: Json) -> None:
        """The claim of a pod that names the same template shows its spec."""
        for ref in read_claim_refs(pod["spec"], {}):
            if ref.claim or (key := f"{workload.namespace}/{ref.template}") in self._templates:
                continue
            others = (info.pod for info in self._state.pods.values() if info.pod.namespace == workload.namespace)
            made = ((pod.created, x.claim) for pod in others for x in pod.claim_refs if x.template == ref.template)
            keys = (f"{workload.namespace}/{claim}" for _, claim in sorted(made, reverse=True))
            if not (claim := next(filter(None, (self._state.objects.find(ResourceClaim, x) for x in keys)), None)):
                raise workload.refusal(_lacking(TEMPLATE_KIND, ref.template, f" -n {workload.namespace}"))
            metadata = {"namespace": workload.namespace, "name": ref.template}
            item = {"apiVersion": API_VERSION, "kind": TEMPLATE_KIND, "metadata": metadata}
            self._templates[key] = item | {"spec": {"spec": _source_of(claim).get("spec")}}


def _source_of(item: ClusterObject) -> Json:
    return with_metadata(orjson.loads(item.source), {"uid": item.uid})


def _lacking(kind: str, name: str, where: str) -> str:
    command = f"kubectl get {kind.lower()} NAME{where} -o yaml"
    return f"the input has no {kind} {shown(name)}; put it beside the workload, as `{command}` prints it"
