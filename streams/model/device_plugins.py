"""The table that says which resources of device plugins are accelerators or NICs, and how many devices they stand for.

docs/device-plugins.md lists it. accelerators.py has a wider guess, which only decides what is unsafe to grant.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from streams.model.device import Labels
from streams.model.dra.requests import likely_amounts
from streams.model.ecosystem import nvidia
from streams.model.koordinator import names
from streams.model.node import Node
from streams.model.pod import Demand
from streams.model.policy import DevicePluginPolicy, PluginType
from streams.model.resources import Totals

ACCELERATOR: PluginType = "accelerator"
NIC: PluginType = "nic"

_ONE_DEVICE = 10**6
_AMD_PARTITION = "amd.com/compute-memory-partition"
_AMD_MODEL = ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name")
_INTEL_MODEL, _INTEL_COUNT = ("gpu.intel.com/product",), "gpu.intel.com/device.count"
_NEURON, _NEURON_DEVICE = "aws.amazon.com/neuron", "aws.amazon.com/neurondevice"


class PluginResource(NamedTuple):
    pattern: str  # a resource name, in which * stands for any text
    type: PluginType = ACCELERATOR
    model_labels: tuple[str, ...] = ()
    units_per_device: int | None = None  # None if the node's labels say, or else 1
    count_label: str = ""  # has the number of devices, for a plugin that may list each several times
    alias_of: tuple[str, ...] = ()  # the resources under which a node may list the same devices whole


BUILT_IN = (
    PluginResource(nvidia.GPU, model_labels=nvidia.MODEL_LABELS),
    PluginResource(nvidia.GPU + nvidia.SHARED, model_labels=nvidia.MODEL_LABELS),
    PluginResource("nvidia.com/mig-*", model_labels=nvidia.MODEL_LABELS),
    PluginResource("amd.com/gpu", model_labels=_AMD_MODEL),
    PluginResource("amd.com/spx_*", model_labels=_AMD_MODEL, units_per_device=1),
    PluginResource("amd.com/dpx_*", model_labels=_AMD_MODEL, units_per_device=2),
    PluginResource("amd.com/qpx_*", model_labels=_AMD_MODEL, units_per_device=4),
    PluginResource("amd.com/cpx_*", model_labels=_AMD_MODEL, units_per_device=8),
    PluginResource("dcu.com/gpu"),
    PluginResource("gpu.intel.com/i915", model_labels=_INTEL_MODEL, count_label=_INTEL_COUNT),
    PluginResource("gpu.intel.com/xe", model_labels=_INTEL_MODEL, count_label=_INTEL_COUNT),
    PluginResource("habana.ai/gaudi"),
    PluginResource(_NEURON),
    PluginResource(_NEURON_DEVICE, alias_of=(_NEURON,)),
    PluginResource("aws.amazon.com/neuroncore", units_per_device=2, alias_of=(_NEURON, _NEURON_DEVICE)),
    PluginResource("google.com/tpu", model_labels=("cloud.google.com/gke-tpu-accelerator",)),
    # Names with a hyphen are of memory, or of slices that only Volcano and HAMi can give out.
    PluginResource("huawei.com/Ascend*-*", "other"),
    PluginResource("huawei.com/Ascend*"),
    PluginResource("vpc.amazonaws.com/efa", NIC),
    PluginResource("rdma/*", NIC),
    PluginResource("*/*rdma*", NIC),
    PluginResource("*/*sriov*", NIC),
    PluginResource("*/hostdev*", NIC),
)


class Inventory(NamedTuple):
    """What the device plugins of one node list."""

    parts: dict[str, int]  # by accelerator resource: how many millionths of a device one unit is
    counted: tuple[str, ...] = ()  # those of `parts` that are not a second name for the same devices
    nics: tuple[str, ...] = ()
    model: str = ""

    @property
    def is_whole_gpus(self) -> bool:
        """Whether a request for GPUs, as `Demand` counts it, takes just that many of its accelerators."""
        return all(name in names.VENDOR_GPUS and part == _ONE_DEVICE for name, part in self.parts.items())

    @property
    def has_aliases(self) -> bool:
        return len(self.counted) < len(self.parts)

    def percent_asked(self, totals: Iterable[tuple[str, int]]) -> int:
        """The accelerators that these requests take, at 100 for each."""
        return -(-100 * sum(self.parts.get(name, 0) * amount for name, amount in totals) // _ONE_DEVICE)

    def percent_listed(self, totals: Iterable[tuple[str, int]]) -> int:
        """Likewise for a node's amounts, which may have one device under two names."""
        return self.percent_asked(each for each in totals if each[0] in self.counted)

    def is_divided(self, resource: str) -> bool:
        return self.parts[resource] < _ONE_DEVICE


class DevicePlugins:
    """The policy's entries come before the built-in ones, and the first that matches a name applies."""

    def __init__(self, added: tuple[DevicePluginPolicy, ...]) -> None:
        self._entries = (*map(_entry, added), *BUILT_IN)
        self.find = lru_cache(maxsize=1024)(self._find)
        self.percent_asked = lru_cache(maxsize=4096)(self._percent_asked)
        self._inventories = lru_cache(maxsize=1024)(self._inventory)
        own_labels = (key for each in self._entries for key in (*each.model_labels, each.count_label))
        self._label_keys = frozenset((names.GPU_MODEL, _AMD_PARTITION, *nvidia.LABELS, *own_labels))

    def among(self, totals: Iterable[tuple[str, int]], type_: PluginType) -> dict[str, int]:
        return {name: amount for name, amount in totals if amount and (each := self.find(name)) and each.type == type_}

    def asks_for_accelerators(self, demand: Demand) -> bool:
        """Whether the demand is for an accelerator, by Koordinator's names, a plugin's or a claim."""
        return demand.gpu is not None or self.percent_in(demand) > 0

    def percent_in(self, demand: Demand) -> int:
        """What it asks of accelerators through device plugins and claims, at 100 for each."""
        return self.percent_asked(demand.totals) + (likely_amounts(demand.claims)[0] if demand.claims else 0)

    def usual_part(self, resource: str) -> Fraction:
        """How much of an accelerator one unit is, as far as the name tells."""
        if not (entry := self.find(resource)) or entry.type != ACCELERATOR:
            return Fraction(0)
        return Fraction(1, entry.units_per_device) if entry.units_per_device else nvidia.usual_part(resource)

    def is_whole_accelerator(self, resource: str) -> bool:
        return self.usual_part(resource) == 1 and not resource.endswith(nvidia.SHARED)

    def asks_for_devices(self, demand: Demand) -> bool:
        """Likewise, but a NIC or an FPGA that a Device grants counts too, and so does any claim."""
        return demand.devices is not None or bool(demand.claims) or self.asks_for_accelerators(demand)

    def inventory(self, node: Node) -> Inventory:
        """Nodes of one kind share it, since it goes only by their devices and the labels that describe those."""
        devices = [each for each in node.capacity().items() if self.find(each[0])]
        labels = [each for each in node.labels.items() if each[0] in self._label_keys or nvidia.is_a_count(each[0])]
        return self._inventories(tuple(devices), tuple(labels))

    def _inventory(self, devices: Totals, described: Labels) -> Inventory:
        capacity, labels = dict(devices), dict(described)
        listed = self.among(capacity.items(), ACCELERATOR)
        entries = {name: entry for name in listed if (entry := self.find(name))}
        parts = nvidia.parts_of_a_card({name: listed[name] for name in listed if nvidia.is_ours(name)}, labels)
        for name, entry in entries.items():
            if entry.units_per_device or name not in parts:
                parts[name] = self._part(name, entry, listed, labels)
        keys = (names.GPU_MODEL, *(key for entry in entries.values() for key in entry.model_labels))
        return Inventory(
            {name: max(1, int(part * _ONE_DEVICE)) for name, part in parts.items()},
            tuple(name for name, entry in entries.items() if listed.keys().isdisjoint(entry.alias_of)),
            tuple(self.among(capacity.items(), NIC)),
            nvidia.plain_model(next(filter(None, map(labels.get, keys)), "")),
        )

    def _find(self, resource: str) -> PluginResource | None:
        # Koordinator's own resources are granted from a Device.
        if resource in names.TYPE_OF_RESOURCE and resource not in names.VENDOR_GPUS:
            return None
        found = next((each for each in self._entries if fnmatchcase(resource, each.pattern)), None)
        return found if found and found.type != "other" else None

    def _percent_asked(self, totals: Totals) -> int:
        """What a pod asks of accelerators before its node is known, so a time slice counts as a whole device."""
        return -(-100 * sum(amount * self.usual_part(name) for name, amount in totals if self.find(name)) // 1)

    def _part(self, name: str, entry: PluginResource, listed: Mapping[str, int], labels: Mapping[str, str]) -> Fraction:
        if whole := next(filter(None, map(listed.get, entry.alias_of)), 0):
            return Fraction(whole, listed[name])
        if count := nvidia.number_in(labels, entry.count_label):
            return min(Fraction(1), Fraction(count, listed[name]))
        if name == "amd.com/gpu" and not entry.units_per_device:  # By default it lists partitions under this name too.
            entry = self.find(f"amd.com/{labels.get(_AMD_PARTITION)}") or entry
        return Fraction(1, entry.units_per_device or 1)


device_plugins = lru_cache(maxsize=8)(DevicePlugins)


def _entry(given: DevicePluginPolicy) -> PluginResource:
    labels = (given.model_label,) if given.model_label else ()
    return PluginResource(given.resource, given.type, labels, given.units_per_device)
