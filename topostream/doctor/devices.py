"""Where the cluster's devices are listed."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from streams.inspection.words import NOUNS, counted, some
from streams.model.accelerators import foreign_uses
from streams.model.device import GPU, RDMA, DeviceInfo
from streams.model.dra.drivers import PCIE_ROOT, DevicePlace, placement_of, type_named
from streams.model.dra.slices import ResourceSlice
from streams.model.koordinator import names
from topostream.doctor.checks import NOTE, OK, WARNING, Check, about
from topostream.doctor.hardware import Hardware

SOURCES = "Node", "Device", "ResourceSlice"


def check_devices(hardware: Hardware) -> Iterator[Check]:
    for kind in (*SOURCES, "DeviceClass"):
        if unread := hardware.unread.get(kind):
            yield unread.leaves("devices/unread", f"the {kind} objects")
    yield from _unreadable(hardware)
    yield from _from_devices(hardware)
    yield from _from_slices(hardware)
    yield from _from_plugins(hardware)
    if not (hardware.equipped_nodes or hardware.slices or hardware.first_unread(*SOURCES)):
        message = f"no GPU or NIC that we know is listed on the cluster's {counted(len(hardware.nodes), 'node')}"
        yield Check(WARNING, "devices/none", message, "install a device plugin, a DRA driver or koordlet")


def _unreadable(hardware: Hardware) -> Iterator[Check]:
    errors = {
        "Node": {name: each.error for name, each in hardware.nodes.items()},
        "Device": {name: each.error for name, each in hardware.devices.items()},
        "ResourceSlice": {each.name: each.error for each in hardware.slices},
    }
    for kind, by_name in errors.items():
        if bad := sorted(name for name, error in by_name.items() if error):
            message = f"{counted(len(bad), kind)} cannot be read, such as {bad[0]}: {by_name[bad[0]]}"
            yield about(bad, WARNING, "devices/unreadable", message, "correct it, or the program that writes it")


def _from_devices(hardware: Hardware) -> Iterator[Check]:
    if nodes := sorted(hardware.device_nodes):
        types = Counter(info.type for device in hardware.devices.values() for info in device.infos)
        listed = ", ".join(counted(types[type_], noun) for type_, noun in NOUNS.items() if types[type_])
        yield about(nodes, OK, "devices/device", f"Device objects list {listed} on {counted(len(nodes), 'node')}")
    if flat := [name for name in nodes if not any(map(_has_place, hardware.devices[name].infos))]:
        message = f"the Devices of {some(flat)} give no PCIe group or NUMA node, so nothing is aligned there"
        yield about(flat, WARNING, "devices/no-topology", message, "have the node agent fill in each `topology`")
    only_ours = names.TYPE_OF_RESOURCE.keys() - set(names.VENDOR_GPUS)
    bare = sorted(
        name
        for name, node in hardware.nodes.items()
        if name not in hardware.devices and any(amount and key in only_ours for key, amount in node.allocatable)
    )
    if bare and "Device" not in hardware.unread:
        message = f"Koordinator's resources are listed on {some(bare)} with no Device, so pods get no allocation there"
        yield about(bare, WARNING, "devices/no-device", message, "run koordlet there, with its gate Accelerators")


def _from_slices(hardware: Hardware) -> Iterator[Check]:
    by_driver = defaultdict[str, list[ResourceSlice]](list)
    for each in filter(lambda each: each.devices, hardware.slices):
        by_driver[each.pool[0]].append(each)
    for driver, slices in sorted(by_driver.items()):
        devices = [device for each in slices for device in each.devices]
        nodes = sorted({each.node for each in slices if each.node})
        where = f" on {counted(len(nodes), 'node')}" if all(each.node for each in slices) else ""
        message = f"the DRA driver {driver} lists {counted(len(devices), 'device')}{where}"
        yield about(nodes, OK, "devices/dra", message)
        places = (placement_of(each.facts) for each in devices)
        if type_named(driver) in (GPU, RDMA) and not any(map(_has_place, places)):
            message = f"{driver} gives no PCIe root or NUMA node, so its devices are not aligned"
            remedy = f"use a release of it that publishes {PCIE_ROOT}"
            yield about(nodes, WARNING, "devices/no-topology", message, remedy)
    if by_driver and not hardware.has_classes and "DeviceClass" not in hardware.unread:
        message = "there is no DeviceClass, so no claim can get the drivers' devices"
        yield Check(WARNING, "devices/no-class", message, "apply the classes that come with the drivers")


def _has_place(device: DeviceInfo | DevicePlace) -> bool:
    return device.pcie is not None or device.numa is not None


def _from_plugins(hardware: Hardware) -> Iterator[Check]:
    for resource, nodes in sorted(hardware.plugin_nodes.items()):
        yield about(sorted(nodes), OK, "devices/plugin", f"{resource} is listed on {counted(len(nodes), 'node')}")
    listed = {name for node in hardware.nodes.values() for name, amount in node.allocatable if amount}
    known = {node for nodes in hardware.plugin_nodes.values() for node in nodes} | hardware.device_nodes
    # Beside a known accelerator, such a name is usually its memory or cores.
    elsewhere = {key for name, node in hardware.nodes.items() if name not in known for key, _ in node.allocatable}
    if unknown := sorted(name for name in listed & elsewhere if any(foreign_uses(((name, 1),), {}, False))):
        message = f"{some(unknown)} may be of accelerators, but our table does not count them as such"
        yield about(unknown, NOTE, "devices/unknown", message, "if they are, add them to the policy's devicePlugins")
