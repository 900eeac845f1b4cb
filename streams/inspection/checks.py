"""What is wrong on one node, as it is now. docs/checks.md defines each finding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from streams.allocation import WHOLE_NODE, Cause, DeviceSearch, DeviceState, Engine, NodeInfo, Resident, ShapePlacer
from streams.inspection.claim_checks import claim_flaws_on
from streams.inspection.flaws import (
    DOUBLE_GRANT,
    FAILED_DEVICE,
    FAILED_GPU,
    FALSE_LABEL,
    MISALIGNED,
    MISMATCH,
    NO_ALLOCATION,
    Flaw,
)
from streams.inspection.words import NOUNS, counted, describe_demand, holders_of, some
from streams.model import Alignment, Amounts, Demand, DeviceAsk, DeviceInfo, DeviceRequest
from streams.model.accelerators import CLAIM
from streams.model.alignment import alignment_of
from streams.model.device import GPU, RDMA
from streams.model.gpu_health import disagreement
from streams.model.koordinator import names
from streams.model.quantity import format_bytes

# The smallest request that a node with the well-planned label must be able to align.
GPU_WITH_NIC = DeviceRequest((DeviceAsk(GPU, 1, 100, 100), DeviceAsk(RDMA, 1, 1)), (GPU, RDMA))


def flaws_on(node: NodeInfo, engine: Engine, joint: Iterable[DeviceRequest] = ()) -> Iterator[Flaw]:
    """Finds every kind of flaw but stranded GPUs. `joint` are the requests to check a well-planned label with."""
    if held := [uid for uid, each in node.residents.items() if each.held and not each.is_claim]:
        node = node.without(held)
    placer, claims = engine.shape_placer, engine.state.ledger.claims
    residents = sorted(node.residents.values(), key=lambda each: (each.pod.full_name, each.pod.uid))
    yield from list(_double_grants(node, residents)) or _beyond_the_total(node, residents)
    for resident in residents:
        yield from _held_by_other_means(node, resident)
        if resident.allocations:
            infos = node.devices_of(resident)
            yield from _failed_devices(node, resident, infos)
            yield from _too_few_listed(resident)
            yield from _misaligned(node, resident, infos, placer)
    yield from _unreadable(node)
    yield from _of_the_hardware(node)
    yield from _false_label(node, placer, joint)
    if claims.users or claims.pools.slices:
        yield from claim_flaws_on(node, engine)


def _double_grants(node: NodeInfo, residents: list[Resident]) -> Iterator[Flaw]:
    takers: dict[tuple[str, int], list[tuple[Resident, Amounts]]] = defaultdict(list)
    vf_takers: dict[str, list[Resident]] = defaultdict(list)
    for resident in residents:
        for allocation in resident.allocations:
            takers[allocation.type, allocation.minor].append((resident, allocation.amounts))
            for vf in allocation.vfs:
                vf_takers[vf].append(resident)
    for (type_, minor), shared in sorted(takers.items()):
        uids = sorted({each.pod.uid for each, _ in shared})
        if len(uids) > 1 and (excess := _excess(node.room.devices, type_, minor, [taken for _, taken in shared])):
            pods, device = holders_of(each for each, _ in shared), f"{type_} {minor}"
            message = f"{NOUNS[type_]} {minor} is granted to {some(pods)}, who hold {excess} between them."
            yield Flaw(DOUBLE_GRANT, f"{device} {uids}", pods, (device,), message)
    for vf, sharers in sorted(vf_takers.items()):
        if len(uids := sorted({each.pod.uid for each in sharers})) > 1:
            pods = holders_of(sharers)
            yield Flaw(DOUBLE_GRANT, f"{vf} {uids}", pods, (f"VF {vf}",), f"The VF {vf} is granted to {some(pods)}.")


def _beyond_the_total(node: NodeInfo, residents: list[Resident]) -> Iterator[Flaw]:
    """Checks a node without a Device by its totals. A total of 0 is skipped: its device plugin may be restarting."""
    if (room := node.room_before_reservation()).devices or not node.row.node:
        return
    capacities = node.row.node.capacity()
    exceeded = [name for name in room.inventory.parts if 0 < room.allocatable[name] < room.used.get(name, 0)]
    for name in exceeded:
        pods = holders_of(each for each in residents if name in dict(each.pod.shape.demand.totals))
        used, capacity = f"Its pods have {name} {room.used[name]} between them", capacities[name]
        if room.used[name] > capacity:
            yield Flaw(DOUBLE_GRANT, name, pods, (), f"{used}, and it has {capacity}.")
        else:
            healthy = f"only {room.allocatable[name]} of its {capacity} are healthy"
            yield Flaw(FAILED_DEVICE, name, pods, (), f"{used}, but {healthy}, so a failed one is in use.")
    if not room.has_gpu_aliases or exceeded:
        return
    if (inventory := room.inventory).has_aliases:
        booked, total = inventory.percent_asked(room.used.items()), inventory.percent_listed(capacities.items())
        resources = room.used.keys() & inventory.parts
    else:
        booked, total = room.gpu_percent_booked(), room.gpu_percent
        resources = {name for name in room.used if names.TYPE_OF_RESOURCE.get(name) == GPU}
    if booked > total:
        pods = holders_of(each for each in residents if not resources.isdisjoint(dict(each.pod.shape.demand.totals)))
        under = " and ".join(sorted(resources))
        message = f"Its pods have {counted(booked / 100, 'GPU')} between them, as {under}, and it has {total / 100:g}."
        yield Flaw(DOUBLE_GRANT, GPU, pods, (), message)


def _of_the_hardware(node: NodeInfo) -> Iterator[Flaw]:
    if failed := node.failed:
        yield Flaw(FAILED_GPU, "", (), tuple(f"{GPU} {minor}" for minor in failed.minors), failed.message)
    if node.row.node and (message := disagreement(node.row.node, node.row.device, node.room.inventory)):
        yield Flaw(MISMATCH, "", (), (), message)


def _too_few_listed(resident: Resident) -> Iterator[Flaw]:
    request, pod = resident.pod.shape.demand.devices, resident.pod
    listed = sum(each.type == GPU for each in resident.allocations)
    if request and request.gpu and 0 < listed < (asked := request.gpu.number or 0):
        message = f"It asks for {asked} GPUs, but its device-allocated annotation lists only {listed}."
        yield Flaw(NO_ALLOCATION, f"{GPU} {pod.uid}", (pod.full_name,), (), message)


def _excess(state: DeviceState | None, type_: str, minor: int, taken: list[Amounts]) -> str:
    """A device that is not listed, or that is listed without resources after a failure, counts as having 100%."""
    position = state.layout.positions.get((type_, minor)) if state else None
    if not state or position is None or not state.layout.infos[position].capacity.share:
        share = sum(each.share for each in taken)
        return f"{share}% of it" if share > 100 else ""
    has, free = state.layout.infos[position].capacity, state.free[position]
    if free.share < 0:
        return f"{has.share - free.share}% of it"
    if has.memory and free.memory < 0:
        return f"{format_bytes(has.memory - free.memory)} of its {format_bytes(has.memory)}"
    return f"{has.core - free.core}% of its cores" if has.core and free.core < 0 else ""


def _failed_devices(node: NodeInfo, resident: Resident, infos: list[DeviceInfo]) -> Iterator[Flaw]:
    listed = {(info.type, info.minor): info.healthy for info in infos}
    # If the Device is gone or unreadable, nothing is known about the health of any device.
    lists_any = bool(node.row.device and node.row.device.infos)
    for type_, minor in sorted({each[:2] for each in resident.allocations if lists_any and not listed.get(each[:2])}):
        state = "reports as unhealthy" if (type_, minor) in listed else "no longer lists"
        message = f"It holds {NOUNS[type_]} {minor}, which the node's Device {state}."
        yield Flaw(
            FAILED_DEVICE,
            f"{type_} {minor} {resident.pod.uid}",
            (resident.pod.full_name,),
            (f"{type_} {minor}",),
            message,
        )


def _unreadable(node: NodeInfo) -> Iterator[Flaw]:
    for fence, pod in sorted(node.fencing_pods(), key=lambda pair: (pair[1].full_name, pair[0])):
        if fence == WHOLE_NODE:
            message = f"It cannot be read ({pod.error}), so topostream gives the node no more pods."
        elif node.row.device and fence in node.residents[pod.uid].unrecorded():
            noun, scheduler = NOUNS[fence], pod.recorded_scheduler or "not named"
            lack = f"It asks for {noun}s, but its device-allocated annotation is missing, unreadable or lists none"
            message = f"{lack}, so any {noun} there may be in use. Its scheduler is {scheduler}."
        else:
            continue  # `_held_by_other_means` reports it.
        yield Flaw(NO_ALLOCATION, f"{fence} {pod.uid}", (pod.full_name,), (), message)


def _held_by_other_means(node: NodeInfo, resident: Resident) -> Iterator[Flaw]:
    pod, offer = resident.pod, node.room.offer
    for use in pod.shape.demand.foreign:
        if types := offer.at_risk_from(use):
            nouns = " or ".join(NOUNS[each] for each in use.types if each in types)
            message = (
                f"It has {use.by}, and we cannot see which devices serve that, so any {nouns} there may be in use."
            )
            yield Flaw(NO_ALLOCATION, f"{use.by} {pod.uid}", (pod.full_name,), (), message, may_pass=use == CLAIM)
            return


def _misaligned(node: NodeInfo, resident: Resident, infos: list[DeviceInfo], placer: ShapePlacer) -> Iterator[Flaw]:
    if (level := alignment_of(infos)) not in (Alignment.NUMA, Alignment.NODE):
        return
    request, state, by_kind = resident.pod.shape.demand.devices, node.room.devices, defaultdict(list)
    for info in infos:
        by_kind[info.type].append(info)
    message = f"Its alignment is {level.name.lower()}: {'; '.join(map(_places, by_kind.values()))}."
    if request and request.same_pcie:
        message += " It demands SamePCIe."
    if request and state and isinstance(best := placer.true_alignment(state.emptied(), request), Alignment):
        can_do = f" The node could give it {best.name.lower()}, with other devices."
        message += can_do if best < level else " The node has no better for this request."
    devices = tuple(f"{info.type} {info.minor}" for info in infos)
    yield Flaw(MISALIGNED, resident.pod.uid, (resident.pod.full_name,), devices, message)


def _places(infos: list[DeviceInfo]) -> str:
    minors = ",".join(map(str, sorted({info.minor for info in infos})))
    numas = ",".join(map(str, sorted({info.numa or 0 for info in infos})))
    groups = ",".join(sorted({info.pcie or "no group" for info in infos}))
    return f"{NOUNS[infos[0].type]} {minors} in {groups} on NUMA {numas}"


def _false_label(node: NodeInfo, placer: ShapePlacer, joint: Iterable[DeviceRequest]) -> Iterator[Flaw]:
    if not (state := node.room.devices) or not state.layout.well_planned:
        return
    for request in (GPU_WITH_NIC, *joint):
        found = placer.true_alignment(state, request)
        if found == Alignment.PCIE or DeviceSearch(state, request).check_gpus():
            continue
        # A request that even the empty node could not align does not count against the label.
        if request is not GPU_WITH_NIC and placer.true_alignment(state.emptied(), request) != Alignment.PCIE:
            continue
        idle = state.idle_gpus()
        beside = {(RDMA, info.minor) for info in state.layout.infos if info.pcie in {gpu.pcie for gpu in idle}}
        pods = holders_of(each for each in node.residents.values() if any(h[:2] in beside for h in each.allocations))
        asked = "1 GPU + a NIC" if request is GPU_WITH_NIC else describe_demand(Demand(devices=request))
        outcome = f"is refused: {found}" if isinstance(found, Cause) else f"gets {found.name.lower()} alignment"
        gpus = counted(len(idle), "idle GPU")
        message = f"It is labelled well planned and has {gpus}, but a pod of {asked} {outcome}."
        message += f" The NICs beside them are held by {some(pods)}." if pods else ""
        yield Flaw(FALSE_LABEL, "", pods, tuple(f"gpu {gpu.minor}" for gpu in idle), message)
        return
