"""How many GPUs a pod counts as, whichever way it asks. That may depend on the node, as it does for a time slice."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.resident import Resident, gpu_percent_in
from streams.model import Demand, Pod
from streams.model.device import GPU
from streams.model.device_plugins import DevicePlugins
from streams.model.dra.drivers import type_named
from streams.model.dra.extended import EXTENDED
from streams.model.dra.requests import Choice, ClaimAsk
from streams.model.ecosystem import nvidia
from streams.model.koordinator import names
from streams.model.quota_resources import ONE_GPU

_ONE_PERCENT = ONE_GPU // 100


class GpuKind(NamedTuple):
    """All that the count depends on in a node. A cluster has few of these."""

    model: str = ""
    number: int = 1  # for a pod that asks for all of them
    memory: int = 0  # of its smallest GPU, if a Device says
    parts: tuple[tuple[str, int], ...] = ()  # by resource: how much of a GPU one unit is, where they are divided


def gpu_kind_of(node: NodeInfo) -> GpuKind:
    room, labels = node.room, node.row.node.labels if node.row.node else {}
    layout, inventory = room.devices and room.devices.layout, room.inventory
    memories = [layout.infos[at].capacity.memory for at in layout.gpus] if layout else []
    model = inventory.model or nvidia.plain_model(next(filter(None, map(labels.get, nvidia.MODEL_LABELS)), ""))
    parts = () if memories or inventory.is_whole_gpus else tuple(sorted(inventory.parts.items()))
    return GpuKind(model, max(1, room.gpu_percent // 100), min(memories, default=0), parts)


def gpus_on(node: NodeInfo) -> int:
    """Its healthy GPUs. The Node's own amounts leave the others out already."""
    unhealthy = len(node.failed.minors) if node.failed else 0
    return max(0, node.room.physical_percent * _ONE_PERCENT - unhealthy * ONE_GPU)


def gpus_asked(demand: Demand, kind: GpuKind, plugins: DevicePlugins) -> int:
    """A request with several choices counts as its largest, since the choice is made after the quota is checked."""
    by_totals = _in_totals(demand, kind, plugins)
    claims = (claim for claim in demand.claims if not (by_totals and claim.name == EXTENDED))
    requests = (request for claim in claims for request in claim.spec.requests)
    amounts = (max(((each.number or kind.number) * each.percent for each in _of_gpus(r)), default=0) for r in requests)
    return by_totals + sum(amounts) * _ONE_PERCENT


def gpus_held(resident: Resident, pod: Pod, kind: GpuKind, plugins: DevicePlugins, pays: Callable[[str], bool]) -> int:
    """`pod` is the resident's, with its claims. Of the pods that share a claim, only one `pays` for it."""
    total = by_totals = _in_totals(resident.pod.shape.demand, kind, plugins)
    name_of = {claim.key: claim.name for claim in pod.claims}
    for key, allocation in dict(resident.claims).items() if pod.claims or pod.claim_refs else ():
        if pays(key) and not (by_totals and name_of.get(key) == EXTENDED):
            devices = sum(type_named(each.device.driver) == GPU for each in allocation.devices)
            total += devices * _percent_of_each(pod.shape.demand.claims, name_of.get(key)) * _ONE_PERCENT
    return total


@lru_cache(maxsize=16384)
def _in_totals(demand: Demand, kind: GpuKind, plugins: DevicePlugins) -> int:
    parts = dict(kind.parts)
    total = sum(parts[name] * amount for name, amount in demand.totals if name in parts)
    rest = [(name, amount) for name, amount in demand.totals if name not in parts]
    others = ((name, amount) for name, amount in rest if name not in names.TYPE_OF_RESOURCE and plugins.find(name))
    total += sum(int(plugins.usual_part(name) * ONE_GPU) * amount for name, amount in others)
    if not (gpu := demand.gpu) or not any(names.TYPE_OF_RESOURCE.get(name) == GPU for name, _ in rest):
        return total + gpu_percent_in(rest) * _ONE_PERCENT
    each = gpu.share * _ONE_PERCENT or min(ONE_GPU, gpu.memory * ONE_GPU // max(1, kind.memory))
    return total + (gpu.number or kind.number) * each


def _of_gpus(choices: Iterable[Choice]) -> list[Choice]:
    return [each for each in choices if each.type == GPU and not each.admin]


def _percent_of_each(claims: Iterable[ClaimAsk], name: str | None) -> int:
    choices = (each for claim in claims if claim.name == name for each in _of_gpus(claim.spec.choices()))
    return min((each.percent for each in choices), default=100)
