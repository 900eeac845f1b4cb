"""Submits workloads to a copy of the engine, and plays their controllers until nothing more follows by itself."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import orjson

from connectors.logs.records import Record
from streams.allocation import Engine, PodInfo, Purpose
from streams.model import Decision, Json
from streams.model.dra.claims import TEMPLATE_KIND
from streams.model.instants import SECOND, format_time
from streams.model.volumes import VOLUME_KIND, Claim, StorageClass
from streams.replay.api_server import stable_uid
from streams.replay.instant import Instant
from streams.replay.resumed import Resumed
from streams.replay.submission import job_set
from streams.replay.submission.admission import Admission
from streams.replay.submission.factory import Creation, with_metadata
from streams.replay.submission.manifests import NewWorkload, Submission
from streams.replay.timeline import Report

_MOST_IDLE_STEPS = 1000  # in which time passes and no submitted pod is placed

_Due = tuple[NewWorkload, Creation]


class SubmissionRun:
    """A pod counts as ready as soon as it is placed. Time passes only for evictions and for the engine's own waits."""

    def __init__(
        self,
        engine: Engine,
        now: int,
        submission: Submission,
        definitions: Iterable[Record],
        report: Report,
        cluster: Engine | None = None,
    ) -> None:
        """If `engine` is that of one partition, `cluster` has them all, as the API server does."""
        self.submission, self.submitted_at, self.now = submission, now, now
        self._replay = Resumed(engine, now, report)
        self.engine = self._replay.engine
        self._admission = Admission((cluster or self.engine).state, definitions, submission)
        self.uids: dict[str, str] = {}  # of the submitted pods that have been created, by NAMESPACE/NAME
        self.reserves: dict[str, Decision] = {}  # the latest of each, likewise
        self.evictions: list[Decision] = []  # those that make room for submitted pods
        self.provisioned: list[str] = []  # the claims that got a volume whose reach is not known
        self._unplaced: set[str] = set()  # names
        self._blocked: dict[str, list[_Due]] = defaultdict(list)  # by the name of a pod that each waits for
        self._woken: list[_Due] = []
        self._known_claims = {claim.uid for claim in self.engine.state.objects.every(Claim)}
        self._claims_checked = 0
        self._newest = max((info.pod.created for info in self.engine.state.pods.values()), default=now)

    def info_of(self, name: str) -> PodInfo | None:
        """None if the pod has not been created, or was evicted and has no controller."""
        return self.engine.state.pods.get(self.uids.get(name, ""))

    def run(self) -> Iterator[Instant]:
        yield self._step([])  # The pods that wait already have their turn first.
        origin = self.submission.workloads[0].origin
        objects = [each for each in self.submission.objects if each.item["kind"] != TEMPLATE_KIND]
        objects += (origin._replace(item=each) for each in self._admission.templates)
        yield self._step(event for each in objects for event in self._admission.applied(each))
        due = [(each, creation) for each in self.submission.workloads for creation in each.expansion.creations]
        idle_steps = 0
        while True:
            if ready := [each for each in due if self._is_ready(each)]:
                yield self._step(event for each in ready for event in self._objects_of(*each))
                yield from self._provision(origin)
                yield self._step(event for each in ready for event in self._pods_of(*each))
                yield from self._provision(origin)
                idle_steps = 0
            elif idle_steps < _MOST_IDLE_STEPS and (time := self._next_time()) is not None:
                self.now, unplaced = time, len(self._unplaced)
                yield self._step([])
                idle_steps = 0 if len(self._unplaced) < unplaced else idle_steps + 1
            else:
                return
            due, self._woken = self._woken, []

    def _is_ready(self, due: _Due) -> bool:
        """If it is not, it is looked at again when the last of the pods that it lacks is placed."""
        workload, creation = due
        names = (f"{workload.namespace}/{name}" for name in reversed(creation.after))
        if lacking := next((name for name in names if name not in self.reserves), None):
            self._blocked[lacking].append(due)
        return not (lacking or creation.awaits_an_end)

    def _objects_of(self, workload: NewWorkload, creation: Creation) -> Iterator[Record]:
        for item in creation.objects:
            status = {"status": {"startTime": format_time(self.now)}} if item["kind"] == "Job" else {}
            yield from self._admission.applied(workload.origin._replace(item=item | status))

    def _pods_of(self, workload: NewWorkload, creation: Creation) -> Iterator[Record]:
        leader = self.reserves[f"{workload.namespace}/{creation.after[0]}"] if creation.after else None
        node = leader and self.engine.state.ledger.row_of(str(leader.node)).node
        for pod in creation.pods:
            # The queue goes by age, and a dump's clock is the age of its newest pod. So each is made a little newer.
            self._newest = max(self._newest, self.now) + 1
            pod = with_metadata(self._admission.with_priority(pod), {"creationTimestamp": format_time(self._newest)})
            name = f"{workload.namespace}/{pod['metadata']['name']}"
            self.uids[name] = stable_uid(workload.namespace, pod["metadata"]["name"])
            self._unplaced.add(name)
            yield workload.origin._replace(item=job_set.admitted(pod, node.labels if node else {}))

    def _provision(self, origin: Record) -> Iterator[Instant]:
        """Plays the provisioner for the new claims that do not wait for a consumer."""
        objects, volumes = self.engine.state.objects, []
        for claim in objects.every(Claim) if objects.changes[Claim] != self._claims_checked else ():
            if claim.volume or claim.uid in self._known_claims:
                continue
            self._known_claims.add(claim.uid)
            if (of := objects.class_of(claim)) and of.provisions and not of.waits_for_consumer:
                volumes.append(origin._replace(item=_volume_for(claim, of)))
                self.provisioned.append(claim.key)
        self._claims_checked = objects.changes[Claim]
        if volumes:
            yield self._step(volumes)

    def _next_time(self) -> int | None:
        """The next moment that a submitted pod is waiting for, in whole seconds from the submission."""
        state, times = self.engine.state, list[int | None]()
        for info in filter(None, map(self.info_of, self._unplaced)):
            times.append(state.backing_off.get(info.pod.uid))
            times.append(state.gangs.progress_of(info.pod.gang.name).size.settles_at if info.pod.gang else None)
            times.append(self._replay.next_departure if state.holds.find(info.pod.uid, Purpose.PREEMPTION) else None)
        time = min((each for each in times if each is not None and each > self.now), default=None)
        return None if time is None else time + (self.submitted_at - time) % SECOND

    def _step(self, records: Iterable[Record]) -> Instant:
        instant, pods = self._replay.step(records, self.now), self.engine.state.pods
        for uid in instant.replacements:
            if uid in pods and (name := pods[uid].pod.full_name) in self.uids:
                self.uids[name] = uid
                self._unplaced.add(name)
        for decision in instant.decisions:
            if decision.type == "reserve" and decision.pod in self.uids:
                self.reserves[decision.pod] = decision
                self._unplaced.discard(decision.pod)
                self._woken += self._blocked.pop(decision.pod, ())
            elif decision.type == "evict" and decision.for_pod in self.uids:
                self.evictions.append(decision)
        return instant


def _volume_for(claim: Claim, storage_class: StorageClass) -> Json:
    asked = orjson.loads(claim.source)["spec"]
    spec = {key: asked[key] for key in ("accessModes", "volumeMode", "volumeAttributesClassName") if key in asked}
    spec |= {"storageClassName": storage_class.name, "capacity": {"storage": str(claim.size)}}
    spec["claimRef"] = {"namespace": claim.namespace, "name": claim.name}
    if storage_class.nodes is not None:
        possible = (term for term in storage_class.nodes if all(each.key and each.values for each in term))
        terms = [{"matchExpressions": [x._asdict() | {"values": [*x.values]} for x in term]} for term in possible]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    metadata = {"name": f"pvc-{stable_uid(claim.namespace, claim.name)}"}
    return {"apiVersion": "v1", "kind": VOLUME_KIND, "metadata": metadata, "spec": spec}
