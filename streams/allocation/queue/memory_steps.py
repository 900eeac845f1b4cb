"""Requests for GPU memory in bytes may all differ, but a node has only a few answers for them."""

from bisect import bisect_left
from functools import lru_cache

import numpy as np

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.room import Room
from streams.model import Amounts, DeviceInfo
from streams.model.device import with_both_memory_forms


def in_steps(asked: Integers, room: Room) -> tuple[list[int], Integers]:
    """A few amounts, and for each that is asked the index of one that this room treats alike. 0 stands for itself."""
    if not room.devices and room.has_gpu_aliases:  # Several names draw on one total, where every byte counts.
        amounts, indices = np.unique(asked, return_inverse=True)
        return amounts.tolist(), indices
    state = room.devices
    most = (_most_bytes(state.layout.infos[at], state.free[at]) for at in state.layout.healthy_gpus) if state else ()
    steps = sorted({0, *most})
    return [*steps, steps[-1] + 1], np.searchsorted(steps, asked)


@lru_cache(maxsize=4096)
def _most_bytes(gpu: DeviceInfo, free: Amounts) -> int:
    """The bytes are charged as a share too, which may run out first."""

    def is_too_much(memory: int) -> bool:
        return not with_both_memory_forms(Amounts(0, 0, memory), gpu).fit_in(free)

    return bisect_left(range(1, free.memory + 1), True, key=is_too_much)
