"""What a pod asks of each device type."""

from typing import NamedTuple

from streams.model.device import GPU
from streams.model.selectors import Selector


class Ask(NamedTuple):
    """The request for one device type. Amounts are per device."""

    kind: str
    number: int | None  # None: every selected device
    share: int  # per cent of a NIC, or of a GPU's memory; 0 if that is asked in bytes
    core: int | None = None
    memory: int = 0
    selector: Selector = ()
    vf_selector: Selector | None = None
    scope: str = ""

    @property
    def whole(self) -> bool:
        return self.share >= 100


class PartitionSpec(NamedTuple):
    restricted: bool
    bandwidth: int


class DeviceRequest(NamedTuple):
    asks: tuple[Ask, ...]  # the first is the anchor, which the others are placed beside
    joint: tuple[str, ...] = ()
    same_pcie: bool = False
    partition: PartitionSpec | None = None
    hinted: bool = False

    @property
    def gpu(self) -> Ask | None:
        return self.asks[0] if self.asks[0].kind == GPU else None

    @property
    def needs_device_object(self) -> bool:
        return self.hinted or self.same_pcie or self.partition is not None
