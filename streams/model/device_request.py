"""What a pod asks of each device type."""

from typing import NamedTuple

from streams.model.device import GPU
from streams.model.selectors import Selector


class DeviceAsk(NamedTuple):
    """The request for one device type. Amounts are per device."""

    type: str
    number: int | None  # None asks for every device that matches
    share: int  # per cent of a NIC, or of a GPU's memory; 0 if the pod asks in bytes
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
    asks: tuple[DeviceAsk, ...]  # GPUs first; the other types are placed close to the first
    joint: tuple[str, ...] = ()
    same_pcie: bool = False
    partition: PartitionSpec | None = None
    hinted: bool = False

    @property
    def gpu(self) -> DeviceAsk | None:
        return self.asks[0] if self.asks[0].type == GPU else None

    @property
    def needs_device_object(self) -> bool:
        return self.hinted or self.same_pcie or self.partition is not None

    @property
    def has_secondary(self) -> bool:
        """Whether it asks for a NIC or another device that is not a GPU. Koordinator calls those secondary."""
        return self.asks[-1].type != GPU

    @property
    def is_plain(self) -> bool:
        """Whether any GPUs with room will do, so that the pod fits wherever there are enough of them."""
        return not self.has_secondary and not self.needs_device_object
