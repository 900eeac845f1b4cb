"""What a Node and its Device say is wrong with the node's GPUs. Audit, the Events and the metrics all read it here."""

from math import ceil
from typing import NamedTuple

from streams.model.device import GPU, Device
from streams.model.device_plugins import Inventory
from streams.model.koordinator import names
from streams.model.node import Node
from streams.model.wording import some_of


class FailedGpus(NamedTuple):
    number: int
    message: str
    minors: tuple[int, ...] = ()  # known only from a Device


def failed_gpus(node: Node, device: Device | None, inventory: Inventory) -> FailedGpus | None:
    """The kubelet keeps an unhealthy device in `capacity`, and takes it out of `allocatable`."""
    minors = tuple(
        sorted(info.minor for info in (device.infos if device else ()) if info.type == GPU and not info.healthy)
    )
    if not (minors or node.unhealthy):
        return None
    lost = {name: amount for name, amount in node.unhealthy if name in inventory.counted}
    number = ceil(inventory.percent_listed(lost.items()) / 100)
    if minors and len(minors) >= number:
        return FailedGpus(
            len(minors), f"Its Device reports GPU {some_of(list(map(str, minors)))} as unhealthy.", minors
        )
    if not lost:
        return None
    capacity = node.capacity()
    amounts = " and ".join(f"{amount} of {capacity[name]} {name}" for name, amount in lost.items())
    message = f"The kubelet reports {amounts} as unhealthy, and does not say which."
    if all(amount == capacity[name] for name, amount in lost.items()):
        message = f"The kubelet reports {amounts} as unhealthy, as it also does while a device plugin restarts."
    return FailedGpus(number, message)


def disagreement(node: Node, device: Device | None, inventory: Inventory) -> str | None:
    """Says so if the Node's resources are not the GPUs that the Device lists."""
    if not device or device.error:
        return None
    capacity, gpus = node.capacity(), sum(info.type == GPU for info in device.infos)
    whole = {name: capacity[name] for name in names.VENDOR_GPUS if name in inventory.parts}
    divided = {name: capacity[name] for name in inventory.counted if inventory.is_divided(name)} if gpus else {}
    # While a plugin restarts the Node lists nothing, which is no disagreement.
    if not divided and sum(whole.values()) in (0, gpus):
        return None
    listed = " and ".join(f"{amount} {name}" for name, amount in (whole | divided).items())
    message = f"Its Device lists {gpus} GPU{'s' * (gpus != 1)}, but the Node lists {listed}."
    if whole:
        message += f" A pod gets a whole GPU of the Device for each {min(whole)}, and must fit the Node's amount too."
    if divided.keys() - whole.keys():
        message += " While a pod has a part of a card, no GPU of the Device is granted."
    return message
