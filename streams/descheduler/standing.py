"""How well a placed pod is served by the devices that it holds."""

from streams.allocation.account import Resident
from streams.allocation.search.alignment import Alignment
from streams.model.device import GPU, Unit
from streams.topology.row import NodeRow


def units_held(resident: Resident, row: NodeRow) -> list[Unit]:
    held = {(holding.kind, holding.minor) for holding in resident.holdings}
    return [unit for unit in row.device.units if (unit.kind, unit.minor) in held] if held and row.device else []


def alignment_of(units: list[Unit]) -> Alignment:
    """UNKNOWN also for a pod without both GPUs and NICs, as in its grant."""
    gpus = [unit for unit in units if unit.kind == GPU]
    others = {unit.kind for unit in units} - {GPU} if gpus else set()
    levels = (_between(gpus, [unit for unit in units if unit.kind == kind]) for kind in others)
    return max(levels, default=Alignment.UNKNOWN)


def alignment_name(resident: Resident, units: list[Unit]) -> str | None:
    """As its grant would give it: None for a pod without both GPUs and NICs."""
    kinds = {holding.kind for holding in resident.holdings}
    return alignment_of(units).name.lower() if GPU in kinds and len(kinds) > 1 else None


def _between(gpus: list[Unit], nics: list[Unit]) -> Alignment:
    groups, numas = {gpu.pcie for gpu in gpus}, {gpu.numa for gpu in gpus}
    if None not in groups and groups == {nic.pcie for nic in nics}:
        return Alignment.PCIE
    if any(unit.numa is None for unit in (*gpus, *nics)):
        return Alignment.UNKNOWN
    return Alignment.NUMA if numas == {nic.numa for nic in nics} else Alignment.NODE
