"""The cluster's nodes, devices and pods, as the model reads them."""

from collections import defaultdict
from typing import NamedTuple, cast

from streams.model import Pod, Policy
from streams.model.device import Device
from streams.model.device_plugins import ACCELERATOR, NIC, device_plugins
from streams.model.dra.slices import ResourceSlice
from streams.model.fields import Json
from streams.model.koordinator.device import read_device
from streams.model.node import Node, read_node
from streams.model.objects import read_object
from streams.model.pod import metadata_text, read_pod
from topostream.doctor.checks import Unread
from topostream.doctor.facts import KOORDLET, ClusterFacts


class Koordlet(NamedTuple):
    is_ready: bool
    arguments: list[str]


class Hardware:
    """A kind that could not be read has no objects here, so look in `unread` before saying that there are none."""

    def __init__(self, facts: ClusterFacts, policy: Policy) -> None:
        self.unread = {kind: found for kind, found in facts.objects.items() if isinstance(found, Unread)}
        items = {kind: [] if isinstance(found, Unread) else found for kind, found in facts.objects.items()}
        self.plugins = device_plugins(policy.device_plugins)
        self.nodes: dict[str, Node] = {_name(each): read_node(each) for each in items["Node"]}
        # A Device may outlive its Node.
        devices = (each for each in items["Device"] if _name(each) in self.nodes or "Node" in self.unread)
        self.devices: dict[str, Device] = {_name(each): read_device(each) for each in devices}
        self.slices = _latest([cast(ResourceSlice, read_object(each)) for each in items["ResourceSlice"]])
        self.has_classes = bool(items["DeviceClass"])
        self.pods: list[Pod] = [read_pod(each) for each in items["Pod"]]
        self.koordlets = {
            pod.node: Koordlet(pod.lifecycle.ready and item["status"].get("phase") == "Running", item[KOORDLET])
            for pod, item in zip(self.pods, items["Pod"], strict=True)
            if KOORDLET in item and not pod.terminating
        }
        self.plugin_nodes = defaultdict[str, list[str]](list)  # by resource
        for name, node in self.nodes.items():
            for type_ in ACCELERATOR, NIC:
                for resource in self.plugins.among(node.capacity().items(), type_):
                    self.plugin_nodes[resource].append(name)

    @property
    def device_nodes(self) -> set[str]:
        """Those with a Device that lists something."""
        return {name for name, device in self.devices.items() if device.infos}

    @property
    def slice_nodes(self) -> set[str]:
        return {each.node for each in self.slices if each.node and each.devices}

    @property
    def equipped_nodes(self) -> set[str]:
        return self.device_nodes.union(self.slice_nodes, *self.plugin_nodes.values())

    def first_unread(self, *kinds: str) -> Unread | None:
        return next(filter(None, map(self.unread.get, kinds)), None)


def _name(item: Json) -> str:
    return metadata_text(item, "name")


def _latest(slices: list[ResourceSlice]) -> list[ResourceSlice]:
    newest = {each.pool: each.generation for each in sorted(slices, key=lambda each: each.generation)}
    return [each for each in slices if each.generation == newest[each.pool]]
