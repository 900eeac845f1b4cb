"""Koordinator's Device object: the GPUs, NICs and FPGAs of one node."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import orjson

from streams.model.device import (
    DEVICE_TYPES,
    GPU,
    MAX_DEVICES,
    Amounts,
    Device,
    DeviceIdentity,
    DeviceInfo,
    Labels,
    Partition,
    Vf,
)
from streams.model.fields import (
    Invalid,
    Json,
    as_integer,
    embedded,
    flag,
    frozen,
    integer,
    mapping,
    mappings,
    sequence,
    shown,
    text,
    texts,
)
from streams.model.koordinator import names
from streams.model.quantity import amount, amounts

MAX_VFS = 32_768
MAX_PARTITIONS = 1024

# These models get a table when the Device has none. koordlet writes the driver's whole name, such as H100-80GB-HBM3.
# The PCIe and NVL cards are left out, since no NVSwitch joins them.
_HOPPER_MODEL = re.compile(r"(NVIDIA-)?(H100|H800|H20)(-(?!.*(PCIE|NVL(?!INK))).*)?", re.IGNORECASE)
_HOPPER_PARTITIONS = tuple(
    Partition(frozenset(range(first, first + size)), score=1, bandwidth=0)
    for size in (1, 2, 4, 8)
    for first in range(0, 8, size)
)
_TYPE = re.compile("[a-z][a-z0-9-]*")


def read_amounts(type_: str, resources: object, field: str) -> Amounts:
    try:
        return _amounts(type_, frozen(resources), field)
    except orjson.JSONEncodeError:  # The annotation may be nested too deeply to serialize.
        raise Invalid(f"{field} must be a mapping of quantities") from None


@lru_cache(maxsize=4096)
def _amounts(type_: str, resources: bytes, field: str) -> Amounts:
    listed = amounts(orjson.loads(resources), field)
    share = listed.get(names.SHARE_RESOURCE[type_], 0)
    if type_ != GPU:
        return Amounts(share)
    return Amounts(share, listed.get(names.GPU_CORE, 0), listed.get(names.GPU_MEMORY, 0))


def read_device(item: Json) -> Device:
    try:
        return _device(item)
    except Invalid as error:
        return Device(error=str(error))


def partitions_of(device: Device, node_labels: Mapping[str, str]) -> tuple[tuple[Partition, ...], bool]:
    """The node's table of GPU partitions, and whether pods that ask for whole GPUs must keep to it."""
    if device.partitions is not None:
        return device.partitions, device.honors_partitions
    vendor = device.vendor or node_labels.get(names.GPU_VENDOR, "")
    is_hopper = _HOPPER_MODEL.fullmatch(node_labels.get(names.GPU_MODEL, "")) and vendor.lower() in ("", "nvidia")
    return _HOPPER_PARTITIONS if is_hopper else (), node_labels.get(names.PARTITION_POLICY) == "Honor"


def _device(item: Json) -> Device:
    metadata = mapping(item.get("metadata"), "metadata")
    labels = texts(metadata.get("labels"), "metadata.labels")
    table = texts(metadata.get("annotations"), "metadata.annotations").get(names.PARTITIONS)
    entries = mappings(mapping(item.get("spec"), "spec").get("devices"), "spec.devices")
    _within(len(entries), MAX_DEVICES, "devices")
    pairs = [_info(entry) for entry in entries if _type_of(entry) in DEVICE_TYPES]
    pairs.sort(key=lambda pair: (pair[0].type, pair[0].minor))

    bus_ids = [vf.bus_id for _, identity in pairs for group in identity.vf_groups for vf in group]
    _within(len(bus_ids), MAX_VFS, "VFs")
    _once_each([f"{info.type} minor {info.minor}" for info, _ in pairs], "")
    _once_each(bus_ids, "VF ")
    return Device(
        tuple(info for info, _ in pairs),
        tuple(identity for _, identity in pairs),
        _partitions(table) if table else None,
        labels.get(names.PARTITION_POLICY) == "Honor",
        labels.get(names.WELL_PLANNED, ""),
        labels.get(names.GPU_VENDOR, ""),
    )


def _within(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise Invalid(f"it lists {count:,} {things}; the limit is {limit:,}")


def _once_each(listed: list[str], prefix: str) -> None:
    if len(set(listed)) < len(listed):
        twice = next(name for name, times in Counter(listed).items() if times > 1)
        raise Invalid(f"{prefix}{twice} is listed twice")


def _type_of(entry: Json) -> str:
    """Unknown types are allowed, but only in lower case, so that a typo such as `GPU` is reported."""
    type_ = entry.get("type")
    if not isinstance(type_, str) or not (type_ in DEVICE_TYPES or _TYPE.fullmatch(type_)):
        raise Invalid(f"type must be a lower-case word such as gpu, rdma or fpga, not {shown(type_)}")
    return type_


def _labels(owner: Json) -> Labels:
    return tuple(sorted(texts(owner["labels"], "labels").items())) if "labels" in owner else ()


def _info(entry: Json) -> tuple[DeviceInfo, DeviceIdentity]:
    topology = mapping(entry.get("topology"), "topology")
    numa = integer(topology.get("nodeID"), "topology.nodeID") if topology else -1
    groups = mappings(entry.get("vfGroups"), "vfGroups")
    info = DeviceInfo(
        entry["type"],
        integer(entry.get("minor"), "minor"),
        flag(entry.get("health"), "health"),
        numa if numa >= 0 else None,
        text(topology.get("pcieID"), "topology.pcieID") or None,
        read_amounts(entry["type"], entry.get("resources"), "resources"),
        _labels(entry),
        tuple(map(_labels, groups)),
    )
    vfs = tuple(map(_vfs, groups))
    return info, DeviceIdentity(text(entry.get("id"), "id"), vfs)


def _vfs(group: Json) -> tuple[Vf, ...]:
    return tuple(sorted(map(read_vf, mappings(group.get("vfs"), "vfs"))))


def read_vf(entry: Json) -> Vf:
    bus_id = text(entry.get("busID"), "a VF's busID")
    if not bus_id:
        raise Invalid("a VF has no busID")
    return Vf(bus_id, integer(entry.get("minor"), "a VF's minor"))


def _partitions(annotation: str) -> tuple[Partition, ...]:
    field, found = names.PARTITIONS, []
    for size, entries in embedded(annotation, field).items():
        for entry in mappings(entries, field):
            minors = frozenset(integer(minor, field) for minor in sequence(entry.get("minors"), field))
            if len(minors) != as_integer(size):
                raise Invalid(f"{field}: a partition under {shown(size)} has {len(minors)} GPUs")
            score = integer(entry.get("allocationScore"), f"{field}: allocationScore")
            bandwidth = amount(f"{field}: ringBusBandwidth", entry.get("ringBusBandwidth") or 0)
            found.append(Partition(minors, score, bandwidth))
    _within(len(found), MAX_PARTITIONS, "partitions")
    return tuple(found)
