"""Stands in for Kubernetes' volume controllers: it makes ephemeral claims, and binds claims as we decide."""

from collections.abc import Iterator

import orjson

from streams.allocation.catalog import Catalog
from streams.model.decision import Decision
from streams.model.events import ObjectGone
from streams.model.fields import Json, dig
from streams.model.objects import read_object
from streams.model.pod import Pod
from streams.model.stored import Stored
from streams.model.volumes import CLAIM_KIND, Claim, Volume, ephemeral_claim_name, with_claim, with_selected_node


class VolumeController:
    def __init__(self) -> None:
        self._catalog = Catalog()
        self._made_for: dict[str, list[str]] = {}  # the UIDs of claims, by that of their pod

    def note(self, event: Stored | ObjectGone) -> None:
        if isinstance(event, Claim | Volume):
            self._catalog.add(event)
        elif isinstance(event, ObjectGone):
            self._catalog.discard(event.uid)

    def make_claims(self, pod: Pod) -> Iterator[Stored]:
        """For a pod that no cluster has seen, so that no log has its claims."""
        if pod.uid in self._made_for or not any(mount.ephemeral for mount in pod.mounts):
            return
        made = self._made_for[pod.uid] = []
        for volume in orjson.loads(pod.source)["spec"]["volumes"]:
            if dig(volume, "ephemeral") is None:
                continue
            metadata: Json = {"namespace": pod.namespace, "name": ephemeral_claim_name(pod.name, volume)}
            metadata["ownerReferences"] = [{"controller": True, "uid": pod.uid}]
            if earlier := self._catalog.find(Claim, f"{pod.namespace}/{metadata['name']}"):
                metadata["uid"] = earlier.uid
            spec = dig(volume, "ephemeral", "volumeClaimTemplate", "spec")
            claim = self._kept({"apiVersion": "v1", "kind": CLAIM_KIND, "metadata": metadata, "spec": spec})
            made.append(claim.uid)
            yield claim

    def end_claims(self, uid: str) -> Iterator[ObjectGone]:
        for claim in self._made_for.pop(uid, ()):
            self._catalog.discard(claim)
            yield ObjectGone(claim)

    def bind(self, reserve: Decision) -> Iterator[Stored]:
        """Nobody can say where a provisioned volume would reach, so its claim stays with the chosen node."""
        for name, chosen in (reserve.volumes or {}).items():
            claim = self._catalog.find(Claim, f"{reserve.pod.partition('/')[0]}/{name}")
            if not claim or claim.bound or claim.selected_node:
                continue
            if chosen is None:
                yield self._patched(claim, with_selected_node(str(reserve.node)))
            elif volume := self._catalog.find(Volume, chosen):
                yield self._patched(volume, with_claim(claim) | {"status": {"phase": "Bound"}})
                yield self._patched(claim, {"spec": {"volumeName": chosen}, "status": {"phase": "Bound"}})

    def _patched(self, item: Stored, patch: Json) -> Stored:
        return self._kept(_merged(orjson.loads(item.source), patch))

    def _kept(self, item: Json) -> Stored:
        self._catalog.add(stored := read_object(item))
        return stored


def _merged(item: Json, patch: Json) -> Json:
    return item | {
        key: _merged(item.get(key) or {}, value) if isinstance(value, dict) else value for key, value in patch.items()
    }
