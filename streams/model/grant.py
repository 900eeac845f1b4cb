"""The node and devices that are chosen for a pod."""

from typing import NamedTuple

from streams.model.alignment import Alignment
from streams.model.device import DeviceAllocation
from streams.model.dra.allocation import Allocation
from streams.model.fields import Json
from streams.model.pod import Pod


class Grant(NamedTuple):
    node: str
    devices: Json | None = None  # the value of Koordinator's annotation
    alignment: str | None = None  # None unless the pod gets both GPUs and NICs
    volumes: dict[str, str | None] | None = None  # for each unbound claim, its volume, or None to have one provisioned
    claims: dict[str, Allocation] | None = (
        None  # by the name in the pod's `resourceClaims`; includes those that it joins
    )
    allocations: tuple[DeviceAllocation, ...] = ()  # `devices` in the form that the ledger counts

    @property
    def level(self) -> Alignment:
        """The alignment as a number, for comparing two grants to one pod."""
        return Alignment[self.alignment.upper()] if self.alignment else Alignment.UNKNOWN


class Assignment(NamedTuple):
    pod: Pod
    grant: Grant
