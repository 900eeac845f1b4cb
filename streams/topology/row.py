"""One node's row in the topology table."""

from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import orjson

from streams.model import Json
from streams.model.device import Device
from streams.model.fields import frozen
from streams.model.koordinator.device import read_device
from streams.model.node import Node, read_node


@dataclass(frozen=True, slots=True, weakref_slot=True)
class NodeRow:
    """Rows compare equal if they lead to the same decisions."""

    name: str
    node: Node | None = None
    device: Device | None = None  # None if it never had one; a deleted Device leaves an empty one
    node_source: bytes = field(default=b"null", compare=False, repr=False)
    device_source: bytes = field(default=b"null", compare=False, repr=False)

    def with_node(self, item: Json | None) -> "NodeRow":
        if item is None:
            return NodeRow(self.name, None, self.device, device_source=self.device_source)
        known = _WITH_NODE.get(source := frozen(item))
        node, source = (known.node, known.node_source) if known else (read_node(item), source)
        return _shared(NodeRow(self.name, node, self.device, source, self.device_source))

    def with_device(self, item: Json) -> "NodeRow":
        known = _WITH_DEVICE.get(source := frozen(item))
        device, source = (known.device, known.device_source) if known else (read_device(item), source)
        return _shared(NodeRow(self.name, self.node, device, self.node_source, source))

    def to_dict(self) -> Json:
        return {"name": self.name, "node": orjson.loads(self.node_source), "device": orjson.loads(self.device_source)}

    @staticmethod
    def from_dict(saved: Json) -> "NodeRow":
        row = NodeRow(saved["name"]).with_node(saved["node"])
        return row if saved["device"] is None else row.with_device(saved["device"])


# The roles of one process each meet the same Node and Device. This lets them parse each once, and keep one copy.
_WITH_NODE, _WITH_DEVICE = WeakValueDictionary[bytes, NodeRow](), WeakValueDictionary[bytes, NodeRow]()


def _shared(row: NodeRow) -> NodeRow:
    _WITH_NODE[row.node_source] = _WITH_DEVICE[row.device_source] = row
    return row
