"""A node and devices given to a pod."""

from typing import NamedTuple

from streams.allocation.account import Account, Resident
from streams.allocation.search.alignment import Alignment
from streams.allocation.search.search import Choice
from streams.model.device import GPU
from streams.model.fields import Json
from streams.model.koordinator.allocation import annotation_entry, read_holdings
from streams.model.pod import Pod
from streams.model.selectors import selects


class Grant(NamedTuple):
    node: str
    devices: Json | None = None  # the value of Koordinator's annotation
    alignment: str | None = None
    volumes: dict[str, str | None] | None = None  # by unbound claim: its volume, or None to have one provisioned

    @property
    def level(self) -> Alignment:
        """For comparing two grants to one pod."""
        return Alignment[self.alignment.upper()] if self.alignment else Alignment.UNKNOWN


def resident_of(pod: Pod, grant: Grant, held: bool = False) -> Resident:
    return Resident(pod, grant.node, read_holdings(grant.devices) if grant.devices else (), held, grant.volumes)


def make_grant(account: Account, choice: Choice) -> Grant:
    """Puts this node's IDs and VFs to a choice, which holds for any node in the same state."""
    device = account.row.device
    assert device is not None, "a choice is made only among a Device's units"
    taken_vfs = account.taken_vfs() if any(ask.vf_selector is not None for ask, _ in choice.picks) else ()
    devices: Json = {}
    for ask, picked in sorted(choice.picks, key=lambda pick: pick[0].kind):
        for candidate in sorted(picked, key=lambda candidate: candidate.minor):
            unit, identity = device.units[candidate.position], device.identities[candidate.position]
            vf = None
            if ask.vf_selector is not None:
                groups = zip(unit.vf_groups, identity.vf_groups, strict=True)
                matching = (vfs for labels, vfs in groups if selects(ask.vf_selector, dict(labels)))
                vf = min(each for vfs in matching for each in vfs if each.bus_id not in taken_vfs)
            entry = annotation_entry(ask, unit.minor, candidate.charge, identity.id, vf)
            devices.setdefault(ask.kind, []).append(entry)
    aligned = GPU in devices and len(devices) > 1
    return Grant(account.row.name, devices, choice.alignment.name.lower() if aligned else None)
