"""A grant's devices in a few words, such as `gpu 0,1 + rdma 0 (VF)`."""

from streams.model import names
from streams.model.fields import Json


def describe_devices(devices: Json | None) -> str:
    return " + ".join(_of_one_type(kind, devices[kind]) for kind in names.DEVICE_TYPES if devices and devices.get(kind))


def _of_one_type(kind: str, entries: list[Json]) -> str:
    resources = entries[0]["resources"]
    share = resources.get(names.SHARE_RESOURCE[kind])
    if "extension" in entries[0]:
        note = " (VF)"
    elif share == "100":
        note = ""
    else:
        note = f" ({share}%, {resources.get(names.GPU_MEMORY)})" if kind == names.GPU else f" ({share}%)"
    return f"{kind} {','.join(str(entry.get('minor', 0)) for entry in entries)}{note}"
