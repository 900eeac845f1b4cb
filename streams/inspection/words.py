"""Requests, devices and lists of pods in a few words."""

from collections.abc import Iterable, Sequence

from streams.allocation import Resident
from streams.model import Demand, DeviceAsk, Grant
from streams.model.device import FPGA, GPU, RDMA
from streams.model.koordinator import names
from streams.model.koordinator.allocation import describe_devices
from streams.model.quantity import format_amount, format_bytes

NOUNS = {GPU: "GPU", RDMA: "NIC", FPGA: "FPGA"}

_NAMES_SHOWN = 3


def counted(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str]) -> str:
    """Lists the first few and counts the rest. If only one is left it is named, since that is no longer."""
    shown = len(items) if len(items) <= _NAMES_SHOWN + 1 else _NAMES_SHOWN
    return ", ".join(items[:shown]) + (f" and {len(items) - shown:,} more" if len(items) > shown else "")


def holders_of(residents: Iterable[Resident]) -> tuple[str, ...]:
    return tuple(sorted({holder_name(each) for each in residents}))


def holder_name(resident: Resident) -> str:
    return f"room held for {resident.pod.full_name}" if resident.held else resident.pod.full_name


def describe_demand(demand: Demand) -> str:
    asks = demand.devices.asks if demand.devices else ()
    devices = " + ".join(map(describe_ask, asks))
    if demand.devices and demand.devices.same_pcie:
        devices += " in the same PCIe groups"
    counted_above = names.TYPE_OF_RESOURCE if asks else ()
    totals = (
        f"{name} {format_amount(name, amount)}"
        for name, amount in demand.totals
        if name != "pods" and name not in counted_above
    )
    return ", ".join(filter(None, (devices, *totals))) or "no resources"


def describe_part(ask: DeviceAsk) -> str:
    """How much of each device the pod takes; "" if it takes all of it."""
    return "" if ask.whole else f"{ask.share}%" if ask.share else format_bytes(ask.memory)


def describe_grant(grant: Grant) -> str:
    details = ", ".join(filter(None, (describe_devices(grant.devices), grant.alignment)))
    return f"{grant.node} ({details})" if details else grant.node


def describe_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def describe_ask(ask: DeviceAsk) -> str:
    devices = counted(ask.number, NOUNS[ask.type]) if ask.number else f"all matching {NOUNS[ask.type]}s"
    if ask.vf_selector is not None:
        return f"a VF on {devices}"
    return f"{describe_part(ask)} of {devices}" if describe_part(ask) else devices
