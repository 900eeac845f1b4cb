"""Stands in for Kubernetes' volume controllers: it makes ephemeral claims, and binds claims."""

from collections.abc import Iterator

import orjson

from streams.model import ClusterObject, Decision, Json, ObjectStore, Pod
from streams.model.events import ObjectGone
from streams.model.fields import dig
from streams.model.objects import read_object
from streams.model.volumes import (
    CLAIM_KIND,
    Claim,
    StorageClass,
    Volume,
    ephemeral_claim_name,
    with_claim,
    with_selected_node,
)


class VolumeController:
    def __init__(self) -> None:
        self._objects = ObjectStore()
        self._made_for: dict[str, list[str]] = {}  # the UIDs of claims, by that of their pod
        self._typed: set[str] = set()  # the UIDs of claims from manifests, which no controller has seen
        self._changed = False  # set when a claim or volume has changed since `settle`

    def note(self, event: ClusterObject | ObjectGone, is_typed: bool = False) -> None:
        """Records an object. `is_typed` says that it comes from a manifest and not from a cluster."""
        self._typed.discard(event.uid)
        if isinstance(event, Claim | Volume | StorageClass):
            self._objects.add(event)
            self._changed = True
            self._typed.update([event.uid] if is_typed and isinstance(event, Claim) else ())
        elif isinstance(event, ObjectGone):
            self._objects.discard(event.uid)

    def settle(self) -> Iterator[ClusterObject]:
        """Binds claims from manifests: to the volume that they name, or to a match unless they wait for a consumer."""
        if not (self._typed and self._changed):
            return
        claims = [each for each in self._objects.every(Claim) if each.uid in self._typed and not each.error]
        for claim in sorted(claims, key=lambda claim: (not claim.volume, claim.key)):
            volume = self._objects.find(Volume, claim.volume) if claim.volume else self._match(claim)
            if volume and not volume.error:
                self._typed.remove(claim.uid)
                if volume.claim and not volume.is_kept_for(claim):
                    yield self._patched(claim, {"status": {"phase": "Pending"}})
                else:
                    yield from self._bound(claim, volume)
        self._changed = False

    def make_claims(self, pod: Pod) -> Iterator[ClusterObject | ObjectGone]:
        """Creates the ephemeral claims of a pod from a manifest, which no log can contain."""
        if pod.uid in self._made_for or not any(mount.ephemeral for mount in pod.mounts):
            return
        made = self._made_for[pod.uid] = []
        for volume in orjson.loads(pod.source)["spec"]["volumes"]:
            if dig(volume, "ephemeral") is None:
                continue
            metadata: Json = {"namespace": pod.namespace, "name": ephemeral_claim_name(pod.name, volume)}
            metadata["ownerReferences"] = [{"controller": True, "uid": pod.uid}]
            if earlier := self._objects.find(Claim, f"{pod.namespace}/{metadata['name']}"):
                self.note(gone := ObjectGone(earlier.uid))
                yield gone
            metadata["uid"] = f"{pod.uid}-{metadata['name']}"
            spec = dig(volume, "ephemeral", "volumeClaimTemplate", "spec")
            claim = read_object({"apiVersion": "v1", "kind": CLAIM_KIND, "metadata": metadata, "spec": spec})
            self.note(claim, is_typed=True)
            made.append(claim.uid)
            yield claim

    def end_claims(self, uid: str) -> Iterator[ObjectGone]:
        for claim in self._made_for.pop(uid, ()):
            self.note(gone := ObjectGone(claim))
            yield gone

    def bind(self, reserve: Decision) -> Iterator[ClusterObject]:
        """Binds a pod's claims.

        The reach of a provisioned volume is unknown, so its claim is tied to the chosen node.
        """
        for name, chosen in (reserve.volumes or {}).items():
            claim = self._objects.find(Claim, f"{reserve.pod.partition('/')[0]}/{name}")
            if not claim or claim.bound or claim.selected_node:
                continue
            if chosen is None:
                yield self._patched(claim, with_selected_node(str(reserve.node)))
            elif volume := self._objects.find(Volume, chosen):
                yield from self._bound(claim, volume)

    def _match(self, claim: Claim) -> Volume | None:
        storage_class = self._objects.class_of(claim)
        name = storage_class.name if storage_class else claim.class_name or ""
        waits = storage_class and storage_class.waits_for_consumer
        able = (each for each in self._objects.every(Volume) if each.can_serve(claim) and not each.error)
        matching = (each for each in able if each.claim or (each.class_name == name and not waits))
        return min(matching, key=lambda each: (not each.claim, each.size, each.name), default=None)

    def _bound(self, claim: Claim, volume: Volume) -> Iterator[ClusterObject]:
        self._typed.discard(claim.uid)
        yield self._patched(volume, with_claim(claim) | {"status": {"phase": "Bound"}})
        yield self._patched(claim, {"spec": {"volumeName": volume.name}, "status": {"phase": "Bound"}})

    def _patched(self, item: ClusterObject, patch: Json) -> ClusterObject:
        self._objects.add(stored := read_object(_merged(orjson.loads(item.source), patch)))
        return stored


def _merged(item: Json, patch: Json) -> Json:
    return item | {
        key: _merged(item.get(key) or {}, value) if isinstance(value, dict) else value for key, value in patch.items()
    }
