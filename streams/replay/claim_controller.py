"""Stands in for Kubernetes' resource claim controller, and for the binder's writes to claims.

A log has the allocations that another scheduler chose. They are ignored for the pods that the replay places itself.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson

from streams.binding.claim_writes import is_in_its_way
from streams.model import ClusterObject, Decision, Json, Pod
from streams.model.dra.claims import API_VERSION, FINALIZER, RESOURCE_CLAIM_KIND, ResourceClaim
from streams.model.dra.extended import extended_claim, extended_claim_name
from streams.model.events import ObjectGone
from streams.model.objects import read_object
from streams.model.pod import read_pod

_Event = Pod | ClusterObject | ObjectGone


@dataclass(slots=True)
class _Tracked:
    recorded: ResourceClaim
    is_ours: bool = False  # its status is of our making
    allocation: Json | None = None
    consumers: dict[str, str] = field(default_factory=dict)  # the names of the pods that we reserved it for, by UID
    ended: set[str] = field(default_factory=set)  # pods that the log may still show to have it
    was_allocated: bool = False  # in the log or by us
    is_deleted: bool = False  # in the log; it stays for as long as one of our pods needs it
    is_gone: bool = False  # with its pod; the log may still have events about it


class ClaimController:
    def __init__(self, keeps_bindings: bool) -> None:
        self._keeps_bindings = keeps_bindings
        self._templates: dict[str, object] = {}  # the claim's spec, by NAMESPACE/NAME
        self._claims: dict[str, _Tracked] = {}  # by UID
        self._uids: dict[str, str] = {}  # of claims, by NAMESPACE/NAME
        self._pods: dict[str, Pod] = {}  # those with claims, by UID
        self._replayed: dict[str, set[str]] = {}  # the UIDs of the pods that we place, by each of their claims
        self._made: dict[str, dict[str, str]] = {}  # by the pod's UID: the claim that we made for each of its names
        self._extended: dict[str, str] = {}  # by the pod's UID: that of the claim for its extended resources
        self._lacking: set[str] = set()  # the pods that have yet to get a claim from a template
        self._has_news = False  # for those pods

    def adopt(self, pods: list[Pod], claims: list[ResourceClaim]) -> None:
        """Takes over what an engine knows already."""
        named = {pod.uid: {ref.claim for ref in pod.claim_refs} for pod in pods}
        for claim in claims:
            self.note_claim(claim)
            if claim.owner in named and claim.name not in named[claim.owner]:
                self._extended[claim.owner] = claim.uid
        for pod in pods:
            if pod.claim_refs:
                self.note_pod(pod.unresolved())

    def note_template(self, key: str, spec: object) -> None:
        """None deletes it."""
        self._templates[key], self._has_news = spec, True

    def note_claim(self, claim: ResourceClaim) -> ClusterObject | None:
        """The claim as the engine is to see it. None if it is to see no change."""
        tracked = self._claims.setdefault(claim.uid, _Tracked(claim))
        self._uids[claim.key] = claim.uid
        tracked.is_ours |= claim.key in self._replayed and not tracked.recorded.allocation
        tracked.recorded, tracked.was_allocated = claim, tracked.was_allocated or bool(claim.allocation)
        return None if tracked.is_gone else self._as_seen(tracked)

    def note_deletion(self, uid: str) -> bool:
        """Whether the object is to go now. In `compare`, a pod may run long after the log has deleted its claim."""
        if not (tracked := self._claims.get(uid)):
            return True
        tracked.is_deleted = True
        if not self._is_needed(tracked):
            self._forget(tracked)
        return uid not in self._claims

    def note_pod(self, pod: Pod, is_recorded: bool = False) -> Pod:
        """The pod with the claims that we have made for it. `is_recorded` says that it is from a cluster."""
        if made := self._made.get(pod.uid):
            item, names = (
                orjson.loads(pod.source),
                {each.name: each.claim for each in pod.claim_refs if each.claim} | made,
            )
            statuses = [{"name": name, "resourceClaimName": claim} for name, claim in names.items()]
            pod = read_pod(item | {"status": (item.get("status") or {}) | {"resourceClaimStatuses": statuses}})
        self._pods[pod.uid] = pod
        self._lacking.discard(pod.uid)
        for ref in () if pod.node else pod.claim_refs:
            # Where the log's bindings are kept, its own controller is about to make the claim.
            if not ref.claim and not (is_recorded and self._keeps_bindings):
                self._lacking.add(pod.uid)
                self._has_news = True
            elif not self._keeps_bindings:
                self._replayed.setdefault(key := f"{pod.namespace}/{ref.claim}", set()).add(pod.uid)
                if (tracked := self._find(key)) and not tracked.recorded.allocation:
                    tracked.is_ours = True
        return pod

    def settle(self) -> Iterator[_Event]:
        """Makes claims from the templates that are known by now."""
        for uid in sorted(self._lacking) if self._has_news else ():
            pod = self._pods[uid]
            specs = {ref.name: self._templates.get(f"{pod.namespace}/{ref.template}") for ref in pod.claim_refs}
            yield from self.make_claims(pod, specs)
        self._has_news = False

    def specs_of(self, uid: str) -> dict[str, object]:
        """The spec of each claim that was made for the pod, for its successor. A log seldom has the templates."""
        if not (pod := self._pods.get(uid)):
            return {}
        found = ((ref.name, self._find(f"{pod.namespace}/{ref.claim}")) for ref in pod.claim_refs if ref.template)
        return {name: orjson.loads(tracked.recorded.source).get("spec") for name, tracked in found if tracked}

    def make_claims(self, pod: Pod, specs: dict[str, object]) -> Iterator[_Event]:
        if not (names := [ref.name for ref in pod.claim_refs if not ref.claim and specs.get(ref.name) is not None]):
            return
        made, suffix = self._made.setdefault(pod.uid, {}), hashlib.sha256(pod.uid.encode()).hexdigest()[:5]
        for name in names:
            made[name] = f"{pod.name}-{name}-{suffix}"
            owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
            metadata = {"namespace": pod.namespace, "name": made[name], "uid": f"{pod.uid}-{name}"}
            item = {"apiVersion": API_VERSION, "kind": RESOURCE_CLAIM_KIND, "spec": specs[name]}
            claim = read_object(item | {"metadata": metadata | {"ownerReferences": [owner]}})
            assert isinstance(claim, ResourceClaim)
            self.note_claim(claim)
            self._claims[claim.uid].is_deleted = True  # No log will delete it.
            yield claim
        yield self.note_pod(pod)

    def has_claims(self, uid: str) -> bool:
        return uid in self._pods or uid in self._extended

    def bind(self, reserve: Decision) -> Iterator[ClusterObject]:
        (namespace, _, name), allocations = reserve.pod.partition("/"), reserve.claims or {}
        for tracked in self._claims_of(self._pods.get(reserve.uid)):
            if allocation := allocations.get(tracked.recorded.name):
                tracked.allocation, tracked.is_ours = _without_config(allocation), True
            tracked.consumers[reserve.uid], tracked.was_allocated = name, True
            yield self._as_seen(tracked)
        if allocation := allocations.get(extended_claim_name(name, reserve.uid)):
            # Its requests are left out, since the engine takes them from the pod.
            item = extended_claim(namespace, name, reserve.uid, ())
            uid = self._extended[reserve.uid] = f"{reserve.uid}-extended-resources"
            status = {"allocation": _without_config(allocation), "reservedFor": [_consumer(name, reserve.uid)]}
            metadata = item["metadata"] | {"uid": uid, "finalizers": [FINALIZER]}
            yield read_object(item | {"metadata": metadata, "status": status})

    def clear(self, unschedulable: Decision) -> list[ClusterObject]:
        """Clears the allocations that a waiting pod cannot use and no other pod has."""
        found = []
        for tracked in self._claims_of(self._pods.get(unschedulable.uid)):
            if tracked.is_ours or not isinstance(claim := self._as_seen(tracked), ResourceClaim):
                continue
            is_its_own = claim.consumers == (unschedulable.uid,) and claim.is_released_after_use
            if is_its_own or is_in_its_way(claim, unschedulable):
                tracked.is_ours = True
                found.append(self._as_seen(tracked))
        return found

    def end_pod(self, uid: str) -> Iterator[ClusterObject | ObjectGone]:
        if uid in self._extended:
            yield ObjectGone(self._extended.pop(uid))
        if not (pod := self._pods.pop(uid, None)):
            return
        self._lacking.discard(uid)
        is_made_here = self._made.pop(uid, None) is not None
        for key in (f"{pod.namespace}/{ref.claim}" for ref in pod.claim_refs):
            self._replayed.get(key, set()).discard(uid)
            if not self._replayed.get(key, True):
                del self._replayed[key]
        # Where the log's bindings are kept, so is what its controller did, or failed to do.
        for tracked in self._claims_of(pod) if is_made_here or not self._keeps_bindings else ():
            tracked.consumers.pop(uid, None)
            tracked.ended |= set() if tracked.is_ours else {uid}
            is_released = tracked.is_ours or tracked.recorded.is_released_after_use
            if is_released and not self._consumers_of(tracked):
                tracked.is_ours, tracked.allocation = True, None
            tracked.is_gone = tracked.recorded.owner == uid and tracked.is_ours and not tracked.allocation
            if tracked.is_deleted and not self._is_needed(tracked):
                self._forget(tracked)
            yield ObjectGone(tracked.recorded.uid) if tracked.is_gone else self._as_seen(tracked)

    def _claims_of(self, pod: Pod | None) -> list[_Tracked]:
        found = (self._find(f"{pod.namespace}/{ref.claim}") for ref in pod.claim_refs) if pod else ()
        return [each for each in found if each and not each.is_gone]

    def _find(self, key: str) -> _Tracked | None:
        return self._claims.get(self._uids.get(key, ""))

    def _is_needed(self, tracked: _Tracked) -> bool:
        return tracked.was_allocated and tracked.recorded.key in self._replayed and not tracked.is_gone

    def _forget(self, tracked: _Tracked) -> None:
        claim, tracked.is_gone = tracked.recorded, True
        del self._claims[claim.uid]
        if self._uids.get(claim.key) == claim.uid:
            del self._uids[claim.key]

    def _consumers_of(self, tracked: _Tracked) -> list[Json]:
        status = (
            {} if tracked.is_ours or tracked.recorded.error else orjson.loads(tracked.recorded.source).get("status")
        )
        left_out = tracked.ended | tracked.consumers.keys()
        recorded = [
            each for each in (status or {}).get("reservedFor") or () if each and each.get("uid") not in left_out
        ]
        return recorded + [_consumer(name, uid) for uid, name in tracked.consumers.items()]

    def _as_seen(self, tracked: _Tracked) -> ClusterObject:
        claim = tracked.recorded
        if claim.error or not (tracked.is_ours or tracked.consumers or tracked.ended):
            return claim
        item = orjson.loads(claim.source)
        allocation = tracked.allocation if tracked.is_ours else (item.get("status") or {}).get("allocation")
        item["status"] = {"allocation": allocation, "reservedFor": self._consumers_of(tracked)} if allocation else {}
        if tracked.is_ours:
            item["metadata"]["finalizers"] = [FINALIZER] if allocation else []
        if self._is_needed(tracked):
            item["metadata"].pop("deletionTimestamp", None)
        return read_object(item)


def _consumer(name: str, uid: str) -> Json:
    return {"resource": "pods", "name": name, "uid": uid}


def _without_config(allocation: Json) -> Json:
    """As a connector would trim it."""
    return allocation | {"devices": {key: value for key, value in allocation["devices"].items() if key != "config"}}
