"""Which of the nodes that fit a pod is the best use of room. Scores are integers, so machines agree."""

from streams.allocation.room import Room
from streams.allocation.search.candidates import FULL
from streams.model.pod import Demand

PACKING_BITS = 36

_FIELD_BITS = 12
_FIELD_TOP = (1 << _FIELD_BITS) - 1


def spreads(packing: str) -> bool:
    """`fragmentation` acts as `binpack`."""
    return packing == "spread"


def node_score(room: Room, demand: Demand, least_free_gpu: int, spread: bool) -> int:
    """Higher is better. `least_free_gpu` is what is free, out of FULL, on the fullest GPU that fits."""
    gpu = demand.devices.gpu if demand.devices else None
    free_gpu_percent = room.gpu_percent_free
    free_host = _free_after(room, demand, "cpu") + _free_after(room, demand, "memory")
    if spread:
        free_gpus = _FIELD_TOP * free_gpu_percent // room.gpu_percent if gpu and room.gpu_percent else 0
        return free_gpus << _FIELD_BITS | free_host
    # A share joins a GPU that is in use before it opens one. A pod without GPUs goes where the fewest
    # are free, so that its CPUs strand the fewest.
    tightness = (FULL - least_free_gpu) * _FIELD_TOP // FULL
    few_gpus = max(0, _FIELD_TOP - free_gpu_percent // 2)
    return (tightness << _FIELD_BITS | few_gpus) << _FIELD_BITS | _FIELD_TOP - free_host


def _free_after(room: Room, demand: Demand, resource: str) -> int:
    """The fraction that would be left, out of half a field."""
    total = room.allocatable.get(resource, 0)
    left = total - room.used.get(resource, 0) - dict(demand.totals).get(resource, 0)
    return _FIELD_TOP // 2 * left // total if left > 0 else 0
