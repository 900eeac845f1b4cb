"""One node's row in the topology table."""

from dataclasses import dataclass, field

import orjson

from streams.model import names
from streams.model.device import Device, Partition, read_device
from streams.model.fields import Json, frozen
from streams.model.node import Node, read_node

# Koordinator gives these models a table when the Device has none.
_HOPPER_MODELS = ("H100", "H800", "H20")
_HOPPER_PARTITIONS = tuple(
    Partition(frozenset(range(first, first + size)), score=1, bandwidth=0)
    for size in (1, 2, 4, 8)
    for first in range(0, 8, size)
)


@dataclass(frozen=True, slots=True)
class NodeRow:
    """Rows are equal if they schedule alike."""

    name: str
    node: Node | None = None
    device: Device | None = None  # None: it never had one. A deleted Device leaves an empty one.
    node_source: bytes = field(default=b"null", compare=False, repr=False)
    device_source: bytes = field(default=b"null", compare=False, repr=False)

    def with_node(self, item: Json | None) -> "NodeRow":
        if item is None:
            return NodeRow(self.name, None, self.device, device_source=self.device_source)
        return NodeRow(self.name, read_node(item), self.device, frozen(item), self.device_source)

    def with_device(self, item: Json) -> "NodeRow":
        return NodeRow(self.name, self.node, read_device(item), self.node_source, frozen(item))

    def partitions(self) -> tuple[tuple[Partition, ...], bool]:
        """The partition table, and whether whole-GPU pods must keep to it."""
        if self.device and self.device.partitions is not None:
            return self.device.partitions, self.device.honors_partitions
        labels = self.node.labels if self.node else {}
        hopper = labels.get(names.GPU_MODEL) in _HOPPER_MODELS and labels.get(names.GPU_VENDOR) in (None, "nvidia")
        return _HOPPER_PARTITIONS if hopper else (), labels.get(names.PARTITION_POLICY) == "Honor"

    def to_dict(self) -> Json:
        return {"name": self.name, "node": orjson.loads(self.node_source), "device": orjson.loads(self.device_source)}

    @staticmethod
    def from_dict(saved: Json) -> "NodeRow":
        row = NodeRow(saved["name"]).with_node(saved["node"])
        return row if saved["device"] is None else row.with_device(saved["device"])
