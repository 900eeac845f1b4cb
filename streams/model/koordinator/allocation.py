"""The `device-allocated` annotation, read and written in Koordinator's exact form."""

from streams.model.device import DEVICE_TYPES, GPU, Amounts, DeviceAllocation, Vf
from streams.model.device_request import DeviceAsk
from streams.model.fields import Invalid, Json, integer, mapping, mappings
from streams.model.koordinator import names
from streams.model.koordinator.device import read_amounts, read_vf
from streams.model.quantity import format_bytes


def read_allocations(devices: Json) -> tuple[DeviceAllocation, ...]:
    found = []
    for type_ in DEVICE_TYPES:
        for entry in mappings(devices.get(type_), type_):
            taken = read_amounts(type_, entry.get("resources"), "resources")
            if not taken.share and not taken.memory:
                raise Invalid(f"a {type_} entry does not say how much it holds")
            extension = mapping(entry.get("extension"), "extension")
            vfs = tuple(read_vf(vf).bus_id for vf in mappings(extension.get("vfs"), "vfs")) if extension else ()
            found.append(DeviceAllocation(type_, integer(entry.get("minor"), "minor"), taken, vfs))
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
    return " + ".join(_of_one_type(type_, devices[type_]) for type_ in DEVICE_TYPES if devices and devices.get(type_))


def _of_one_type(type_: str, entries: list[Json]) -> str:
    resources = entries[0]["resources"]
    share = resources.get(names.SHARE_RESOURCE[type_])
    if "extension" in entries[0]:
        note = " (VF)"
    elif share == "100":
        note = ""
    else:
        note = f" ({share}%, {resources.get(names.GPU_MEMORY)})" if type_ == GPU else f" ({share}%)"
    return f"{type_} {','.join(str(entry.get('minor', 0)) for entry in entries)}{note}"
