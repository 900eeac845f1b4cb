"""Which devices are suspect, because pods failed on them although the node's Device calls them healthy."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streams.allocation.cache.resident import Resident
from streams.model import Pod
from streams.model.device import DeviceAllocation
from streams.model.events import PodEnded

# A pod that ran and then failed is usually at fault itself. So it takes several, and only their workload is warned.
_CRASHES_NEEDED = 3
_PODS_KEPT = 8  # of one suspect
_MOST_ON_A_NODE = 64


class DeviceName(NamedTuple):
    type: str
    minor: int
    vf: str = ""  # a bus ID, if this is one VF of the device


class Suspect(NamedTuple):
    device: DeviceName
    workload: str  # the one whose pods failed on it; "" if the kubelet rejected them, which concerns every pod
    failed: tuple[tuple[str, str], ...]  # the UID and name of the latest pods that failed on it
    time: int | None  # of the latest failure; None until the next tick, since an event has no time

    @property
    def weight(self) -> int:
        """How much speaks against the device. It is 0 while that is too little to act on."""
        return max(0, len(self.failed) - (_CRASHES_NEEDED - 1 if self.workload else 0))

    @property
    def is_full(self) -> bool:
        """Whether more pods may have failed on it than it lists."""
        return len(self.failed) == _PODS_KEPT

    def concerns(self, workloads: set[str]) -> bool:
        return self.weight > 0 and (not self.workload or self.workload in workloads)


Suspects = tuple[Suspect, ...]  # those of one node, from the one whose latest failure is oldest


def devices_in(allocations: Iterable[DeviceAllocation]) -> list[DeviceName]:
    """A VF comes with its NIC, since either could be the one that is broken."""
    return [DeviceName(each.type, each.minor, vf) for each in allocations for vf in ("", *each.vfs)]


def last_place(event: PodEnded, resident: Resident | None) -> Resident | None:
    """Where the pod was. One that is first seen rejected, as in a dump, was never in the ledger, but says so itself."""
    pod = event.failure and event.failure.rejected
    return resident or (Resident(pod, pod.node, pod.allocations) if pod and pod.node else None)


def after_end(known: Suspects, event: PodEnded, where: Resident, started: int, now: int | None) -> Suspects:
    """The suspects of the pod's node, once its success or failure is counted."""
    if event.succeeded:
        return cleared_by(known, where, started)
    pod, devices = where.pod, devices_in(where.allocations)
    if not event.failure or not (event.failure.rejected or pod.lifecycle.controller_kind):
        return known
    if event.failure.rejected and any(uid == pod.uid for each in known for uid, _ in each.failed):
        return known  # A failed pod stays in the cluster, and is seen again.
    workload, found = "" if event.failure.rejected else pod.workload, {each[:2]: each for each in known}
    for device in devices:
        before = found.get((device, workload)) or Suspect(device, workload, (), now)
        failed = (*before.failed, (pod.uid, pod.full_name))[-_PODS_KEPT:]
        time = None if now is None or before.time is None else max(now, before.time)
        found[device, workload] = Suspect(device, workload, failed, time)
    by_age = _by_age(found.values())
    return _by_age(sorted(by_age, key=lambda each: each.weight > 0)[-_MOST_ON_A_NODE:])


def cleared_by(known: Suspects, working: Resident, started: int, rejections_only: bool = False) -> Suspects:
    """Drops the suspects that this pod has got to work. If it started before their failure, it proves nothing."""
    devices = devices_in(working.allocations)

    def is_cleared(each: Suspect) -> bool:
        is_later = each.time is not None and started >= each.time
        return is_later and each.device in devices and not (rejections_only and each.workload)

    return tuple(each for each in known if not is_cleared(each))


def suspects_for(pods: Sequence[Pod], known: Suspects) -> list[Suspect]:
    """Those that these pods should keep off, from the likeliest to be broken."""
    workloads = {pod.workload for pod in pods}
    concerned = (each for each in reversed(known) if each.concerns(workloads))
    return sorted(concerned, key=lambda each: -each.weight)


def _by_age(suspects: Iterable[Suspect]) -> Suspects:
    return tuple(sorted(suspects, key=lambda each: (each.time is None, each.time or 0, each.device, each.workload)))
