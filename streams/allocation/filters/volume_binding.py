"""Volume claims, as in kube-scheduler's VolumeBinding, VolumeZone and VolumeRestrictions."""

from collections.abc import Hashable, Iterator

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.resident import Resident
from streams.allocation.filters.cause import Cause, Hint, Unresolvable
from streams.allocation.filters.plugin import FilterResult, Handle, PodPlugin
from streams.model import ObjectStore, Pod
from streams.model.selectors import Requirement, Selector
from streams.model.volumes import ZONE_LABELS, Claim, Mount, StorageClass, Volume

CLAIM_NOT_READY = Cause("volume claim not ready", Hint.OBJECT_CHANGE)
CLAIM_IN_USE = Cause("ReadWriteOncePod claim in use", Hint.POD_LEAVES)
NO_VOLUME = Cause("no volume for a claim", Hint.OBJECT_CHANGE)
VOLUME_AFFINITY = Cause("volume node affinity not matched", Hint.OBJECT_CHANGE)
VOLUME_ZONE = Cause("volume zone not matched", Hint.OBJECT_CHANGE)

_NO_ZONES = tuple(Requirement(key, "DoesNotExist", ()) for key in ZONE_LABELS)
_FOR_MANY_NODES = frozenset(("ReadWriteMany", "ReadOnlyMany"))
_MOST_SELECTORS = 2**16
_PROVISION = -1


def prefilter(pod: Pod, objects: ObjectStore) -> Unresolvable | None:
    for mount in pod.mounts:
        if why := _why_not_ready(pod, mount, objects):
            advice = "See to the volume claim that the message names."
            return Unresolvable(CLAIM_NOT_READY, f"The pod's volume claim {mount.claim} {why}.", advice)
    return None


def _why_not_ready(pod: Pod, mount: Mount, objects: ObjectStore) -> str | None:
    if not (claim := objects.find(Claim, f"{pod.namespace}/{mount.claim}")):
        return "does not exist"
    if claim.error:
        return f"cannot be read: {claim.error}"
    if claim.leaving or claim.lost:
        return "is being deleted" if claim.leaving else "has lost its volume"
    if mount.ephemeral and claim.owner != pod.uid:
        return "was not made for this pod"
    if claim.bound:
        if (volume := objects.find(Volume, claim.volume)) and not volume.error:
            return None
        state = f"cannot be read: {volume.error}" if volume else "does not exist"
        return f"is bound to the volume {claim.volume}, which {state}"
    storage_class = objects.class_of(claim)
    if claim.class_name and (not storage_class or storage_class.error):
        state = f"cannot be read: {storage_class.error}" if storage_class else "does not exist"
        return f"is not bound, and its StorageClass {claim.class_name} {state}"
    return None if storage_class and storage_class.waits_for_consumer and not claim.volume else "is not bound yet"


class VolumeBinding(PodPlugin):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._slots: dict[tuple[Selector, ...] | None, Integers] = {}  # cached until a Node changes
        self._generation = -1

    def signature(self, pod: Pod) -> Hashable:
        return pod.mounts and (pod.namespace, pod.mounts, bool(pod.gang))

    def filter(self, pod: Pod, result: FilterResult) -> None:
        objects, rejected = self.state.objects, result.rejected
        claims = filter(None, (objects.find(Claim, f"{pod.namespace}/{mount.claim}") for mount in pod.mounts))
        # The smallest claim chooses its volume first, as in kube-scheduler.
        for claim in sorted(claims, key=lambda claim: claim.size):
            if "ReadWriteOncePod" in claim.access_modes and self._users(claim):
                rejected.append((CLAIM_IN_USE, self.table.everywhere()))
            if not claim.bound:
                rejected.append((NO_VOLUME, ~self._choose_volumes(pod, claim, result)))
            elif volume := objects.find(Volume, claim.volume):
                rejected.append((VOLUME_AFFINITY, ~self._within(volume.nodes)))
                rejected += ((VOLUME_ZONE, ~inside) for inside in self._zones(volume))

    def conflicts(self, pod: Pod, other: Pod) -> bool:
        return pod.namespace == other.namespace and not set(pod.mounts).isdisjoint(other.mounts)

    def blockers(self, pod: Pod, cause: Cause, slot: int) -> list[Resident]:
        keys = (f"{pod.namespace}/{mount.claim}" for mount in pod.mounts if cause == CLAIM_IN_USE)
        return [user for key in keys for user in self.state.ledger.volume_users.get(key, {}).values()]

    def _users(self, claim: Claim) -> list[Resident]:
        return [user for _, user in sorted(self.state.ledger.volume_users.get(claim.key, {}).items())]

    def _choose_volumes(self, pod: Pod, claim: Claim, result: FilterResult) -> Mask:
        """Chooses a volume on each node for a claim that waits for its first consumer. Returns the nodes that serve."""
        table, storage_class = self.table, self.state.objects.class_of(claim)
        assert storage_class, "or the prefilter would have rejected the pod"
        can_provision = self._within(storage_class.nodes if storage_class.provisions else ())
        # Another pod that mounts the claim may have been reserved already, and then its choice stands.
        first = next((user for user in self._users(claim) if claim.name in (user.volumes or ())), None)
        promised = first.volumes[claim.name] if first and first.volumes else None
        if claim.selected_node or (first and not promised):
            # A gang starts whole, so its members cannot wait to see where the first one's volume is provisioned.
            if not (pod.gang and claim.access_modes & _FOR_MANY_NODES):
                can_provision &= table.named([claim.selected_node or (first.node if first else "")])
            result.volumes[claim.name] = lambda _: None
            return can_provision
        volumes, chosen = self._volumes_for(claim, storage_class, promised), np.full(table.size, _PROVISION)
        for index, volume in enumerate(volumes):
            slots = self._slots_within(volume.nodes)
            for earlier_choice in result.volumes.values():
                slots = slots[np.array([earlier_choice(slot) != volume.name for slot in slots.tolist()], np.bool_)]
            chosen[slots[chosen[slots] == _PROVISION]] = index
        result.volumes[claim.name] = lambda slot: None if chosen[slot] == _PROVISION else volumes[chosen[slot]].name
        has_volume: Mask = chosen != _PROVISION
        return has_volume if promised else has_volume | can_provision

    def _volumes_for(self, claim: Claim, storage_class: StorageClass, promised: str | None) -> list[Volume]:
        """The volumes that could serve the claim, from the smallest."""
        if promised:
            return self.state.objects.find_all(Volume, promised)[:1]
        users = (user for users in self.state.ledger.volume_users.values() for user in users.values())
        taken = {volume for user in users if user.volumes for volume in user.volumes.values()}
        alike = (each for each in self.state.objects.every(Volume) if each.class_name == storage_class.name)
        able = sorted((each for each in alike if each.can_serve(claim)), key=lambda each: (each.size, each.name))
        return [each for each in able if each.claim][:1] or [each for each in able if each.name not in taken]

    def _zones(self, volume: Volume) -> Iterator[Mask]:
        """The nodes that match each of the volume's zone labels. A node with no zone label at all matches any."""
        for key, (own, *newer) in ZONE_LABELS.items():
            if (zones := tuple(zone.strip() for zone in volume.labels.get(key, "").split("__"))) and all(zones):
                instead = [(Requirement(own, "DoesNotExist", ()), Requirement(each, "In", zones)) for each in newer]
                yield self._within((_NO_ZONES, (Requirement(own, "In", zones),), *instead))

    def _within(self, terms: tuple[Selector, ...] | None) -> Mask:
        return self.table.mask(self._slots_within(terms).tolist())

    def _slots_within(self, terms: tuple[Selector, ...] | None) -> Integers:
        table = self.table
        if self._generation != table.generation or len(self._slots) > _MOST_SELECTORS:
            self._generation, self._slots = table.generation, {}
        if terms not in self._slots:
            self._slots[terms] = table.by_name if terms is None else table.matching_any(terms).nonzero()[0]
        return self._slots[terms]
