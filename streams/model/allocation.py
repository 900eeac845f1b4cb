"""The `device-allocated` annotation, read and written in Koordinator's exact form."""

from typing import NamedTuple

from streams.model import names
from streams.model.device import Amounts, Vf, read_amounts, read_vf
from streams.model.device_request import Ask
from streams.model.fields import Invalid, Json, integer, mapping, mappings
from streams.model.quantity import format_bytes


class Holding(NamedTuple):
    kind: str
    minor: int
    amounts: Amounts
    vfs: tuple[str, ...]


def read_holdings(devices: Json) -> tuple[Holding, ...]:
    found = []
    for kind in names.DEVICE_TYPES:
        for entry in mappings(devices.get(kind), kind):
            taken = read_amounts(kind, entry.get("resources"), "resources")
            if not taken.share and not taken.memory:
                raise Invalid(f"a {kind} entry does not say how much it holds")
            extension = mapping(entry.get("extension"), "extension")
            vfs = tuple(read_vf(vf).bus_id for vf in mappings(extension.get("vfs"), "vfs")) if extension else ()
            found.append(Holding(kind, integer(entry.get("minor"), "minor"), taken, vfs))
    return tuple(found)


def annotation_entry(ask: Ask, minor: int, taken: Amounts, device_id: str, vf: Vf | None) -> Json:
    resources = {}
    if ask.core is not None:
        resources[names.GPU_CORE] = str(taken.core)
    if ask.kind == names.GPU:
        resources[names.GPU_MEMORY] = format_bytes(taken.memory)
    resources[names.SHARE_RESOURCE[ask.kind]] = str(taken.share)
    entry: Json = {"minor": minor, "resources": resources}
    if device_id:
        entry["id"] = device_id
    if vf:
        entry["extension"] = {"vfs": [({"minor": vf.minor} if vf.minor else {}) | {"busID": vf.bus_id}]}
    return entry
