"""Requests, devices and lists of pods in a few words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import orjson

from streams.allocation import Resident
from streams.model import Demand, DeviceAsk, Grant, Json, Pod
from streams.model.device import FPGA, GPU, RDMA
from streams.model.dra.allocation import describe_claims
from streams.model.dra.requests import Choice, ClaimAsk, ClaimConstraint
from streams.model.dra.slices import ResourceSlice
from streams.model.koordinator import names
from streams.model.koordinator.allocation import describe_devices
from streams.model.node import Taint
from streams.model.quantity import format_amount, format_bytes, format_quantity

NOUNS = {GPU: "GPU", RDMA: "NIC", FPGA: "FPGA"}

_NAMES_SHOWN = 3
_NOTHING = "no resources"


def counted(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str]) -> str:
    """Lists the first few and counts the rest. If only one is left it is named, since that is no longer."""
    shown = len(items) if len(items) <= _NAMES_SHOWN + 1 else _NAMES_SHOWN
    return ", ".join(items[:shown]) + (f" and {len(items) - shown:,} more" if len(items) > shown else "")


def holders_of(residents: Iterable[Resident]) -> tuple[str, ...]:
    return tuple(sorted({holder_name(each) for each in residents}))


def holder_name(resident: Resident) -> str:
    if resident.is_claim:
        return f"the claim {resident.pod.full_name}"
    return f"room held for {resident.pod.full_name}" if resident.held else resident.pod.full_name


def describe_asks(pod: Pod) -> str:
    """Its demand, and the claims that are not in it because they are shared and allocated, or not known yet."""
    asked = {each.name for each in pod.shape.demand.claims}
    others = [f"the claim {each.claim or each.name}" for each in pod.claim_refs if each.name not in asked]
    demand = describe_demand(pod.shape.demand)
    return ", ".join(others if others and demand == _NOTHING else [*others, demand])


def describe_demand(demand: Demand) -> str:
    asks = demand.devices.asks if demand.devices else ()
    # Only a vendor's own GPUs will do for its resource. NVIDIA's goes without saying.
    vendor = next((f" of {name}" for name, _ in demand.totals if name in names.VENDOR_GPUS[1:]), "")
    devices = " + ".join(describe_ask(ask) + vendor * (ask.type == GPU) for ask in asks)
    if demand.devices and demand.devices.same_pcie:
        devices += " in the same PCIe groups"
    devices = " + ".join(filter(None, (devices, describe_claim_asks(demand.claims))))
    counted_above = names.TYPE_OF_RESOURCE if asks else ()
    totals = (
        f"{name} {format_amount(name, amount)}"
        for name, amount in demand.totals
        if name != "pods" and name not in counted_above
    )
    return ", ".join(filter(None, (devices, *totals))) or _NOTHING


def describe_claim_asks(claims: Iterable[ClaimAsk]) -> str:
    """Requests for the same kind of device are added up. Extended resources are left out, since totals name them."""
    numbers: Counter[Choice] = Counter()
    choices = []
    for request in (each for claim in claims for each in claim.spec.requests if not each[0].resource):
        first = request[0]
        if len(request) > 1 or not first.number:
            words = " or else ".join(map(_describe_choice, request))
            choices.append(f"({words})" if len(request) > 1 else words)
        else:
            numbers[first._replace(name="", selectors=(), number=1, tolerations=())] += first.number
    return " + ".join([*(_describe_choice(each._replace(number=n)) for each, n in numbers.items()), *choices])


def _describe_choice(choice: Choice) -> str:
    noun = NOUNS.get(choice.type, "device") if choice.capacity or choice.percent == 100 else "MIG device"
    words = f"{counted(choice.number, noun) if choice.number else f'all matching {noun}s'} of {choice.class_name}"
    if choice.capacity:
        words += f" ({', '.join(f'{name} {format_quantity(size)}' for name, size in choice.capacity)})"
    return f"admin access to {words}" if choice.admin else words


def describe_constraint(constraint: ClaimConstraint) -> str:
    return f"{'distinctAttribute' if constraint.is_distinct else 'matchAttribute'} {constraint.attribute}"


def describe_taint(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def describe_pool(slices: Mapping[str, ResourceSlice]) -> str:
    """Why the pool with these slices is not usable."""
    generation = max(each.generation for each in slices.values())
    current = [each for each in slices.values() if each.generation == generation]
    if wrong := {each.slices_in_pool for each in current} - {len(current)}:
        return f"its generation {generation} has {counted(len(current), 'slice')}, and should have {max(wrong)}"
    return next(_contradictions(current), "its slices define a counter twice, or use one that they do not define")


def _contradictions(slices: list[ResourceSlice]) -> Iterator[str]:
    listed = Counter(device.id.name for each in slices for device in each.devices)
    return (f"it lists the device {name} more than once" for name in sorted(listed) if listed[name] > 1)


def describe_part(ask: DeviceAsk) -> str:
    """How much of each device the pod takes; "" if it takes all of it."""
    return "" if ask.whole else f"{ask.share}%" if ask.share else format_bytes(ask.memory)


def allocations_in(grant: Grant) -> dict[str, Json] | None:
    """The devices and node selector of each of its claims, by the name in the pod's `resourceClaims`."""
    return {name: orjson.loads(each.source) for name, each in grant.claims.items()} if grant.claims else None


def describe_all_devices(devices: Json | None, claims: Mapping[str, Json] | None) -> str:
    return " + ".join(filter(None, (describe_devices(devices), describe_claims((claims or {}).values()))))


def describe_place(node: str, devices: Json | None, claims: Mapping[str, Json] | None, alignment: str | None) -> str:
    details = ", ".join(filter(None, (describe_all_devices(devices, claims), alignment)))
    return f"{node} ({details})" if details else node


def describe_grant(grant: Grant) -> str:
    return describe_place(grant.node, grant.devices, allocations_in(grant), grant.alignment)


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
