"""The resources that quotas count. Every name for a GPU becomes one, so that it does not matter how a pod asks."""

import re
from collections.abc import Mapping
from fractions import Fraction

from streams.model.device import GPU
from streams.model.device_plugins import DevicePlugins
from streams.model.dra.drivers import is_of_whole_gpus
from streams.model.koordinator import names
from streams.model.quantity import Quantity, format_amount, format_quantity
from streams.model.quota import UNLIMITED, Quantities

# Amounts by resource, each as a whole number: millionths of a GPU, millicores, or else units.
QuotaAmounts = Mapping[str, int]

GPUS = GPU
MODEL_PREFIX = "gpu.topostream/"  # followed by the model, as its nodes' label gives it
ONE_GPU = 10**6
NON_PREEMPTIBLE = "non-preemptible "  # before a resource, it is the part that such pods use

_IN_PERCENT = names.GPU_PERCENT, names.GPU_RATIO, names.GPU_CORE
_DEVICE_CLASS = re.compile(r"deviceclass\.resource\.kubernetes\.io/(.+)|(.+)\.deviceclass\.resource\.k8s\.io/devices")


def is_of_gpus(resource: str) -> bool:
    return resource == GPUS or resource.startswith(MODEL_PREFIX)


def is_part_of_a_gpu(resource: str) -> bool:
    """Such as a MIG slice, which a quota may count under its own name."""
    return resource.startswith("nvidia.com/") or resource in (names.GPU_MEMORY, names.GPU_SHARED)


def unit_of_resource(resource: str) -> int:
    return ONE_GPU if is_of_gpus(resource) else 1000 if resource == "cpu" else 1


def quota_amounts(given: Quantities, plugins: DevicePlugins) -> dict[str, int]:
    """Koordinator's names for GPUs repeat one amount, so the largest counts. Those of several vendors add up."""
    found: dict[str, int] = {}
    by_vendor: dict[str, int] = {}
    for spelling, quantity in given:
        name = _plain_name(spelling)
        resource, unit = _counted_as(name, plugins)
        amount = min(UNLIMITED, int(quantity * unit))
        if resource == GPUS and plugins.find(name):
            by_vendor[name] = amount
        else:
            found[resource] = max(amount, found.get(resource, 0))
    if by_vendor:
        found[GPUS] = min(UNLIMITED, max(sum(by_vendor.values()), found.get(GPUS, 0)))
    if len(by_vendor) > 1:
        found |= {name: amount // ONE_GPU for name, amount in by_vendor.items()}
    return found


def in_own_names(amounts: QuotaAmounts, named: Quantities, plugins: DevicePlugins) -> dict[str, str]:
    """The amounts under the names that a quota has, as quantities for its status."""
    counted, found = quota_amounts(named, plugins), {}
    for spelling, _ in named:
        name = _plain_name(spelling)
        resource, unit = (name, unit_of_resource(name)) if name in counted else _counted_as(name, plugins)
        found[spelling] = _spelled(Fraction(amounts.get(resource, 0), unit))
    return found


def describe_amount(resource: str, amount: int) -> str:
    """Such as `2 GPUs`, `1 A100 GPU` or `cpu 500m`."""
    resource = resource.removeprefix(NON_PREEMPTIBLE)
    if not is_of_gpus(resource):
        return f"{resource} {format_amount(resource, amount)}"
    model = "" if resource == GPUS else f"{resource.removeprefix(MODEL_PREFIX)} "
    number = f"{amount / ONE_GPU:.2f}".rstrip("0").removesuffix(".")
    return f"{number} {model}GPU{'s' * (number != '1')}"


def _plain_name(spelling: str) -> str:
    name = spelling.removeprefix("requests.")  # as in a ResourceQuota
    return names.OLD_SPELLINGS.get(name, name)


def _counted_as(name: str, plugins: DevicePlugins) -> tuple[str, int]:
    """The resource that a quota's name stands for, and how much of it one unit is."""
    if name in _IN_PERCENT:
        return GPUS, ONE_GPU // 100
    device_class = _DEVICE_CLASS.fullmatch(name)
    if plugins.is_whole_accelerator(name) or (device_class and is_of_whole_gpus(device_class[1] or device_class[2])):
        return GPUS, ONE_GPU
    return name, unit_of_resource(name)


def _spelled(quantity: Quantity) -> str:
    return f"{-(-1000 * quantity // 1)}m" if quantity.denominator > 1 else format_quantity(int(quantity))
