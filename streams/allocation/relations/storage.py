"""Where a pod's volume claims can be served, as kube-scheduler's three volume plugins decide it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streams.allocation import causes
from streams.allocation.account import Resident
from streams.allocation.capacity import Integers, Mask
from streams.allocation.catalog import Catalog
from streams.allocation.ledger import Ledger
from streams.allocation.node_table import NodeTable
from streams.model.pod import Pod
from streams.model.selectors import Requirement, Selector
from streams.model.volumes import ZONE_LABELS, Claim, Mount, StorageClass, Volume

_NO_ZONES = tuple(Requirement(key, "DoesNotExist", ()) for key in ZONE_LABELS)
_FOR_MANY_NODES = frozenset(("ReadWriteMany", "ReadOnlyMany"))
_MOST_SELECTORS = 2**16
_PROVISION = -1


class Offer(NamedTuple):
    """How each node would serve a claim that waits for its first consumer."""

    claim: str
    volumes: list[Volume]
    chosen: Integers  # by slot: an index of those, or else _PROVISION

    def volume_at(self, slot: int) -> str | None:
        return None if self.chosen[slot] == _PROVISION else self.volumes[self.chosen[slot]].name


def class_of(claim: Claim, catalog: Catalog) -> StorageClass | None:
    if claim.class_name is not None:
        return catalog.find(StorageClass, claim.class_name)
    defaults = (each for each in catalog.every(StorageClass) if each.default_since is not None)
    return max(sorted(defaults, key=lambda each: each.name), key=lambda each: each.default_since or "", default=None)


class Storage:
    def __init__(self, ledger: Ledger, table: NodeTable, catalog: Catalog) -> None:
        self._ledger, self._table, self._catalog = ledger, table, catalog
        self._slots: dict[tuple[Selector, ...] | None, Integers] = {}
        self._generation = -1

    def objection(self, pod: Pod) -> str | None:
        """Why no node can serve the pod's claims."""
        for mount in pod.mounts:
            if why := self._objection(pod, mount):
                return f"The pod's volume claim {mount.claim} {why}."
        return None

    def survey(self, pod: Pod) -> tuple[list[tuple[str, Mask]], list[Offer]]:
        """The nodes that are ruled out, and the offers of the rest. For a pod that has no objection."""
        claims = [claim for mount in pod.mounts if (claim := self._claim(pod, mount))]
        refused: list[tuple[str, Mask]] = []
        offers: list[Offer] = []
        # The smallest claim chooses first, as in kube-scheduler.
        for claim in sorted(claims, key=lambda claim: claim.size):
            if "ReadWriteOncePod" in claim.access_modes and self._users(claim):
                refused.append((causes.CLAIM_IN_USE, ~self._table.mask(())))
            if not claim.bound:
                offer, served = self._offer(pod, claim, offers)
                offers.append(offer)
                refused.append((causes.NO_VOLUME, ~served))
            elif volume := self._catalog.find(Volume, claim.volume):
                refused.append((causes.VOLUME_AFFINITY, ~self._within(volume.nodes)))
                refused += ((causes.VOLUME_ZONE, ~inside) for inside in self._zones(volume))
        return refused, offers

    def _claim(self, pod: Pod, mount: Mount) -> Claim | None:
        return self._catalog.find(Claim, f"{pod.namespace}/{mount.claim}")

    def _objection(self, pod: Pod, mount: Mount) -> str | None:
        if not (claim := self._claim(pod, mount)):
            return "does not exist"
        if claim.fault:
            return f"cannot be read: {claim.fault}"
        if claim.leaving or claim.lost:
            return "is being deleted" if claim.leaving else "has lost its volume"
        if mount.ephemeral and claim.owner != pod.uid:
            return "was not made for this pod"
        if claim.bound:
            if (volume := self._catalog.find(Volume, claim.volume)) and not volume.fault:
                return None
            state = f"cannot be read: {volume.fault}" if volume else "does not exist"
            return f"is bound to the volume {claim.volume}, which {state}"
        storage_class = class_of(claim, self._catalog)
        if claim.class_name and (not storage_class or storage_class.fault):
            state = f"cannot be read: {storage_class.fault}" if storage_class else "does not exist"
            return f"is not bound, and its StorageClass {claim.class_name} {state}"
        return None if storage_class and storage_class.waits_for_consumer and not claim.volume else "is not bound yet"

    def _users(self, claim: Claim) -> list[Resident]:
        return [user for _, user in sorted(self._ledger.claim_users.get(claim.key, {}).items())]

    def _offer(self, pod: Pod, claim: Claim, earlier: list[Offer]) -> tuple[Offer, Mask]:
        table, storage_class = self._table, class_of(claim, self._catalog)
        assert storage_class, "or the pod would have an objection"
        provisions = self._within(storage_class.nodes if storage_class.provisions else ())
        chosen = np.full(len(table.versions), _PROVISION)
        first = next((user for user in self._users(claim) if claim.name in (user.volumes or ())), None)
        promised = first.volumes[claim.name] if first and first.volumes else None
        if claim.selected_node or (first and not promised):
            # A gang starts whole, so its members cannot wait for the first one's volume before they are placed.
            if not (pod.gang and claim.access_modes & _FOR_MANY_NODES):
                provisions &= table.named([claim.selected_node or (first.node if first else "")])
            return Offer(claim.name, [], chosen), provisions
        volumes = self._volumes_for(claim, storage_class, promised)
        for index, volume in enumerate(volumes):
            slots = self._slots_within(volume.nodes)
            for offer in earlier:
                slots = slots[np.array([offer.volume_at(slot) != volume.name for slot in slots.tolist()], np.bool_)]
            chosen[slots[chosen[slots] == _PROVISION]] = index
        matched = chosen != _PROVISION
        return Offer(claim.name, volumes, chosen), matched if promised else matched | provisions

    def _volumes_for(self, claim: Claim, storage_class: StorageClass, promised: str | None) -> list[Volume]:
        """The smallest first."""
        if promised:
            return self._catalog.find_all(Volume, promised)[:1]
        users = (user for users in self._ledger.claim_users.values() for user in users.values())
        taken = {volume for user in users if user.volumes for volume in user.volumes.values()}
        alike = (each for each in self._catalog.every(Volume) if each.class_name == storage_class.name)
        able = sorted((each for each in alike if each.can_serve(claim)), key=lambda each: (each.size, each.name))
        return [each for each in able if each.claim][:1] or [each for each in able if each.name not in taken]

    def _zones(self, volume: Volume) -> Iterator[Mask]:
        """A node with no zone label at all is taken to be in every zone."""
        for key, (own, *newer) in ZONE_LABELS.items():
            if (zones := tuple(zone.strip() for zone in volume.labels.get(key, "").split("__"))) and all(zones):
                instead = [(Requirement(own, "DoesNotExist", ()), Requirement(each, "In", zones)) for each in newer]
                yield self._within((_NO_ZONES, (Requirement(own, "In", zones),), *instead))

    def _within(self, terms: tuple[Selector, ...] | None) -> Mask:
        return self._table.mask(self._slots_within(terms).tolist())

    def _slots_within(self, terms: tuple[Selector, ...] | None) -> Integers:
        table = self._table
        if self._generation != table.generation or len(self._slots) > _MOST_SELECTORS:
            self._generation, self._slots = table.generation, {}
        if terms not in self._slots:
            self._slots[terms] = table.by_name if terms is None else table.matching_any(terms).nonzero()[0]
        return self._slots[terms]
