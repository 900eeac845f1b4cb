"""Breaks ties between device choices by what each would leave free on the node."""

from collections import Counter
from collections.abc import Sequence

from streams.allocation.cache.room import DeviceState
from streams.allocation.devices.candidates import DeviceCandidate
from streams.model.alignment import groups_of, numas_of
from streams.model.device import GPU


class Leftovers:
    def __init__(self, state: DeviceState, device_type: str) -> None:
        pairs = zip(state.layout.infos, state.free, strict=True)
        of_type = ((info, free) for info, free in pairs if info.type == device_type)
        self._idle = [info for info, free in of_type if info.healthy and free == info.capacity]
        minors = {info.minor for info in self._idle}
        partitions = state.layout.partitions if device_type == GPU else ()
        self._intact = [partition.minors for partition in partitions if partition.minors <= minors]
        self._sizes = sorted({len(partition) for partition in self._intact}, reverse=True)

    def waste(self, picked: Sequence[list[DeviceCandidate]]) -> tuple[object, ...]:
        """A sort key in which lower is better. `picked` has the GPUs first, then one list for each NIC type."""
        gpus, *others = picked
        groups, numas, minors = groups_of(gpus), numas_of(gpus), {gpu.minor for gpu in gpus}
        broken = Counter(len(partition) for partition in self._intact if partition & minors)
        remnant = [info for info in self._idle if info.minor not in minors]
        return (
            sum(len(groups - groups_of(nics)) for nics in others),
            sum(nic.numa not in numas for nics in others for nic in nics),
            # Only shared GPUs count here. For whole GPUs, keeping a partition intact matters more than their cost.
            sum(gpu.cost for gpu in gpus if gpu.charge.share < 100),
            [broken[size] for size in self._sizes],
            sum(gpu.cost for gpu in gpus),
            sum(info.pcie in groups for info in remnant),
            sum(info.numa in numas for info in remnant),
            sum(nic.cost for nics in others for nic in nics),
            [sorted(device.minor for device in devices) for devices in picked],
        )
