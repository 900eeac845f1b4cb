"""The `device-allocated` annotation, read and written in Koordinator's exact form."""

from streams.model.device import DEVICE_TYPES, GPU, Amounts, DeviceAllocation, Vf
from streams.model.device_request import DeviceAsk
from streams.model.fields import Invalid, Json, integer, mapping, mappings
from streams.model.koordinator import names
from streams.model.koordinator.device import read_amounts, read_vf
from streams.model.quantity import format_bytes


def read_allocations(devices: Json) -> tuple[DeviceAllocation, ...]:
    found = []
    for device_type in DEVICE_TYPES:
        for entry in mappings(devices.get(device_type), device_type):
            taken = read_amounts(device_type, entry.get("resources"), "resources")
            if not taken.share and not taken.memory:
                raise Invalid(f"a {device_type} entry does not say how much it holds")
            extension = mapping(entry.get("extension"), "extension")
            vfs = tuple(read_vf(vf).bus_id for vf in mappings(extension.get("vfs"), "vfs")) if extension else ()
            found.append(DeviceAllocation(device_type, integer(entry.get("minor"), "minor"), taken, vfs))
    return tuple(found)


def annotation_entry(ask: DeviceAsk, minor: int, taken: Amounts, device_id: str, vf: Vf | None) -> Json:
    resources = {}
    if ask.core is not None:
        resources[names.GPU_CORE] = str(taken.core)
    if ask.type == GPU:
        resources[names.GPU_MEMORY] = format_bytes(taken.memory)
    resources[names.SHARE_RESOURCE[ask.type]] = str(taken.share)
    entry: Json = {"minor": minor, "resources": resources}
    if device_id:
        entry["id"] = device_id
    if vf:
        entry["extension"] = {"vfs": [({"minor": vf.minor} if vf.minor else {}) | {"busID": vf.bus_id}]}
    return entry


def describe_devices(devices: Json | None) -> str:
    """The annotation in a few words, such as `gpu 0,1 + rdma 0 (VF)`."""
    return " + ".join(
        _of_one_type(device_type, devices[device_type])
        for device_type in DEVICE_TYPES
        if devices and devices.get(device_type)
    )


def _of_one_type(device_type: str, entries: list[Json]) -> str:
    resources = entries[0]["resources"]
    share = resources.get(names.SHARE_RESOURCE[device_type])
    if "extension" in entries[0]:
        note = " (VF)"
    elif share == "100":
        note = ""
    else:
        note = f" ({share}%, {resources.get(names.GPU_MEMORY)})" if device_type == GPU else f" ({share}%)"
    return f"{device_type} {','.join(str(entry.get('minor', 0)) for entry in entries)}{note}"
