"""What is wrong on one node, as it is now. docs/audit.md defines each finding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from streams.allocation.account import Account, Resident
from streams.allocation.placer import Placer
from streams.allocation.room import ALL, DeviceState, Layout
from streams.allocation.search.alignment import Alignment
from streams.allocation.search.candidates import Taste
from streams.allocation.search.search import Search
from streams.descheduler.standing import alignment_of, units_held
from streams.inspection.words import NOUNS, counted, describe_demand, holders_of, some
from streams.model.device import GPU, RDMA, Amounts, Unit
from streams.model.device_request import Ask, DeviceRequest
from streams.model.koordinator import names
from streams.model.pod import Demand
from streams.model.quantity import format_bytes

DOUBLE_GRANT, FAILED_DEVICE, NO_ALLOCATION = "double-grant", "failed-device", "no-allocation"
MISALIGNED, FALSE_LABEL, STRANDED = "misaligned", "false-well-planned", "stranded"
FAULTS = (DOUBLE_GRANT, FAILED_DEVICE, NO_ALLOCATION)
KINDS = (*FAULTS, MISALIGNED, FALSE_LABEL, STRANDED)

# The least that a well-planned label promises.
GPU_WITH_NIC = DeviceRequest((Ask(GPU, 1, 100, 100), Ask(RDMA, 1, 1)), (GPU, RDMA))


class Flaw(NamedTuple):
    kind: str
    subject: str  # tells it from the node's other flaws of that kind, for as long as it lasts
    pods: tuple[str, ...]
    devices: tuple[str, ...]
    message: str
    gpus: int = 0  # that are stranded


def flaws_on(account: Account, placer: Placer, joint: Iterable[DeviceRequest] = ()) -> Iterator[Flaw]:
    """All kinds but stranded GPUs. `joint` are the requests against which a well-planned label is held."""
    if held := [uid for uid, each in account.residents.items() if each.held]:
        account = account.without(held)
    residents = sorted(account.residents.values(), key=lambda each: (each.pod.full_name, each.pod.uid))
    yield from list(_double_grants(account, residents)) or _beyond_the_total(account, residents)
    for resident in residents:
        if resident.holdings:
            units = units_held(resident, account.row)
            yield from _failed_devices(account, resident, units)
            yield from _too_few_listed(resident)
            yield from _misaligned(account, resident, units, placer)
    yield from _unreadable(account)
    yield from _false_label(account, placer, joint)


def _double_grants(account: Account, residents: list[Resident]) -> Iterator[Flaw]:
    takers: dict[tuple[str, int], list[tuple[Resident, Amounts]]] = defaultdict(list)
    vf_takers: dict[str, list[Resident]] = defaultdict(list)
    for resident in residents:
        for holding in resident.holdings:
            takers[holding.kind, holding.minor].append((resident, holding.amounts))
            for vf in holding.vfs:
                vf_takers[vf].append(resident)
    for (kind, minor), shared in sorted(takers.items()):
        uids = sorted({each.pod.uid for each, _ in shared})
        if len(uids) > 1 and (excess := _excess(account.room.devices, kind, minor, [taken for _, taken in shared])):
            pods, device = holders_of(each for each, _ in shared), f"{kind} {minor}"
            message = f"{NOUNS[kind]} {minor} is granted to {some(pods)}, who hold {excess} between them."
            yield Flaw(DOUBLE_GRANT, f"{device} {uids}", pods, (device,), message)
    for vf, sharers in sorted(vf_takers.items()):
        if len(uids := sorted({each.pod.uid for each in sharers})) > 1:
            pods = holders_of(sharers)
            yield Flaw(DOUBLE_GRANT, f"{vf} {uids}", pods, (f"VF {vf}",), f"The VF {vf} is granted to {some(pods)}.")


def _beyond_the_total(account: Account, residents: list[Resident]) -> Iterator[Flaw]:
    """All that can be told without a Device. A total of 0 may only mean that its plugin is restarting."""
    room = account.room
    for name in () if room.devices else names.VENDOR_GPUS:
        if 0 < (total := room.allocatable.get(name, 0)) < (used := room.used.get(name, 0)):
            pods = holders_of(each for each in residents if name in dict(each.pod.shape.demand.totals))
            yield Flaw(DOUBLE_GRANT, name, pods, (), f"Its pods have {name} {used} between them, and it has {total}.")


def _too_few_listed(resident: Resident) -> Iterator[Flaw]:
    request, pod = resident.pod.shape.demand.devices, resident.pod
    listed = sum(each.kind == GPU for each in resident.holdings)
    if request and request.gpu and 0 < listed < (asked := request.gpu.number or 0):
        message = f"It asks for {asked} GPUs, but its device-allocated annotation lists only {listed}."
        yield Flaw(NO_ALLOCATION, f"{GPU} {pod.uid}", (pod.full_name,), (), message)


def _excess(state: DeviceState | None, kind: str, minor: int, taken: list[Amounts]) -> str:
    """A device that is not listed, or is listed without resources as a failed one may be, still has only 100%."""
    position = state.layout.positions.get((kind, minor)) if state else None
    if not state or position is None or not state.layout.units[position].capacity.share:
        share = sum(each.share for each in taken)
        return f"{share}% of it" if share > 100 else ""
    has, free = state.layout.units[position].capacity, state.free[position]
    if free.share < 0:
        return f"{has.share - free.share}% of it"
    if has.memory and free.memory < 0:
        return f"{format_bytes(has.memory - free.memory)} of its {format_bytes(has.memory)}"
    return f"{has.core - free.core}% of its cores" if has.core and free.core < 0 else ""


def _failed_devices(account: Account, resident: Resident, units: list[Unit]) -> Iterator[Flaw]:
    listed = {(unit.kind, unit.minor): unit.healthy for unit in units}
    # A Device that is gone or unreadable says nothing about any of them.
    lists_any = bool(account.row.device and account.row.device.units)
    for kind, minor in sorted({each[:2] for each in resident.holdings if lists_any and not listed.get(each[:2])}):
        state = "reports as unhealthy" if (kind, minor) in listed else "no longer lists"
        message = f"It holds {NOUNS[kind]} {minor}, which the node's Device {state}."
        yield Flaw(
            FAILED_DEVICE,
            f"{kind} {minor} {resident.pod.uid}",
            (resident.pod.full_name,),
            (f"{kind} {minor}",),
            message,
        )


def _unreadable(account: Account) -> Iterator[Flaw]:
    for kind, pod in sorted(account.fencers(), key=lambda fence: (fence[1].full_name, fence[0])):
        if kind == ALL:
            message = f"It cannot be read ({pod.fault}), so topostream gives the node no more pods."
        else:
            lack = (
                f"It asks for {NOUNS[kind]}s, but its device-allocated annotation is missing, unreadable or lists none"
            )
            message = (
                f"{lack}, so any {NOUNS[kind]} there may be in use. Its scheduler is {pod.scheduler or 'not named'}."
            )
        yield Flaw(NO_ALLOCATION, f"{kind} {pod.uid}", (pod.full_name,), (), message)


def _misaligned(account: Account, resident: Resident, units: list[Unit], placer: Placer) -> Iterator[Flaw]:
    if (level := alignment_of(units)) not in (Alignment.NUMA, Alignment.NODE):
        return
    request, state, by_kind = resident.pod.shape.demand.devices, account.room.devices, defaultdict(list)
    for unit in units:
        by_kind[unit.kind].append(unit)
    message = f"Its alignment is {level.name.lower()}: {'; '.join(map(_places, by_kind.values()))}."
    if request and request.same_pcie:
        message += " It demands SamePCIe."
    if request and state and isinstance(best := placer.in_truth(_idle(state.layout), request), Alignment):
        can_do = f" The node could give it {best.name.lower()}, with other devices."
        message += can_do if best < level else " The node has no better for this request."
    devices = tuple(f"{unit.kind} {unit.minor}" for unit in units)
    yield Flaw(MISALIGNED, resident.pod.uid, (resident.pod.full_name,), devices, message)


def _places(units: list[Unit]) -> str:
    minors, numas = (
        ",".join(map(str, sorted(each))) for each in ({u.minor for u in units}, {u.numa or 0 for u in units})
    )
    groups = ",".join(sorted({unit.pcie or "no group" for unit in units}))
    return f"{NOUNS[units[0].kind]} {minors} in {groups} on NUMA {numas}"


def _false_label(account: Account, placer: Placer, joint: Iterable[DeviceRequest]) -> Iterator[Flaw]:
    if not (state := account.room.devices) or not state.layout.well_planned:
        return
    for request in (GPU_WITH_NIC, *joint):
        found = placer.in_truth(state, request)
        if found == Alignment.PCIE or Search(state, request, Taste()).anchor_objection():
            continue
        # A request that the node could never serve well is not the label's fault.
        if request is not GPU_WITH_NIC and placer.in_truth(_idle(state.layout), request) != Alignment.PCIE:
            continue
        idle = idle_gpus(state)
        beside = {(RDMA, unit.minor) for unit in state.layout.units if unit.pcie in {gpu.pcie for gpu in idle}}
        pods = holders_of(each for each in account.residents.values() if any(h[:2] in beside for h in each.holdings))
        asked = "1 GPU + a NIC" if request is GPU_WITH_NIC else describe_demand(Demand(devices=request))
        outcome = f"is refused: {found}" if isinstance(found, str) else f"gets {found.name.lower()} alignment"
        message = (
            f"It is labelled well planned and has {counted(len(idle), 'idle GPU')}, but a pod of {asked} {outcome}."
        )
        message += f" The NICs beside them are held by {some(pods)}." if pods else ""
        yield Flaw(FALSE_LABEL, "", pods, tuple(f"gpu {gpu.minor}" for gpu in idle), message)
        return


def idle_gpus(state: DeviceState) -> list[Unit]:
    units = state.layout.units
    return [units[at] for at in state.layout.healthy_gpus if state.free[at] == units[at].capacity]


@lru_cache(maxsize=256)
def _idle(layout: Layout) -> DeviceState:
    free_vfs = tuple((True,) * len(unit.vf_groups) for unit in layout.units)
    return DeviceState(layout, tuple(unit.capacity for unit in layout.units), free_vfs)
