"""The ids and bus addresses by which operators know devices. They are read only for a search or for a node on show."""

from collections.abc import Iterator
from contextlib import suppress

import orjson

from streams.allocation import NodeInfo
from streams.model.dra.slices import SliceDevice
from streams.model.fields import dig

# The attributes in which drivers put them, without their domains and in lower case.
_ID_ATTRIBUTES = ("uuid", "pcibusid", "pciaddress", "pciaddr", "ifname")


def listed_ids(node: NodeInfo) -> dict[tuple[str, int], tuple[list[str], list[str]]]:
    """For each device of the node's Device, by type and minor: its own ids, and the addresses of its VFs."""
    if not ((device := node.row.device) and device.infos):
        return {}
    addresses = {}
    for entry in orjson.loads(node.row.device_source)["spec"]["devices"]:
        with suppress(TypeError):  # An entry of a type that we do not use may have any minor.
            addresses[entry["type"], entry.get("minor") or 0] = dig(entry, "topology", "busID")
    return {
        (info.type, info.minor): (
            [each for each in (identity.id, addresses.get((info.type, info.minor))) if each and isinstance(each, str)],
            [vf.bus_id for group in identity.vf_groups for vf in group],
        )
        for info, identity in zip(device.infos, device.identities, strict=True)
    }


def published_ids(device: SliceDevice) -> Iterator[str]:
    for name, attribute in device.facts.attributes.items():
        if name.rpartition("/")[2].lower() in _ID_ATTRIBUTES and isinstance(attribute.value, str):
            yield attribute.value


def id_words(node: NodeInfo) -> str:
    """The text that a search for a device matches."""
    words = [each for own, vfs in listed_ids(node).values() for each in (*own, *vfs)]
    for device in node.room.claimable.published.devices if node.room.claimable else ():
        words += (device.id.name, *published_ids(device)) if device.reach.node else ()
    return "\n".join(words).lower()
