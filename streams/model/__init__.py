"""Typed pods, nodes, devices, requests, decisions and the policy. The types that are used everywhere are exported."""

from streams.model.alignment import Alignment
from streams.model.cluster_object import ClusterObject
from streams.model.decision import Decision
from streams.model.device import Amounts, DeviceInfo
from streams.model.device_request import DeviceAsk, DeviceRequest
from streams.model.fields import Invalid, Json
from streams.model.grant import Assignment, Grant
from streams.model.node_rules import NodeRules
from streams.model.object_store import ObjectStore
from streams.model.pod import Demand, Pod, Shape
from streams.model.policy import Policy

# fmt: off
__all__ = [
    "Alignment", "Amounts", "Assignment", "ClusterObject", "Decision", "Demand", "DeviceAsk", "DeviceInfo",
    "DeviceRequest", "Grant", "Invalid", "Json", "NodeRules", "ObjectStore", "Pod", "Policy", "Shape",
]
# fmt: on
