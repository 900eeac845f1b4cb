"""Why a pod is on its node, and which node came second."""

from contextlib import nullcontext

from streams.allocation import (
    Cause,
    Engine,
    NodeInfo,
    PodInfo,
    PodPlacer,
    Resident,
    Trial,
    choose_for_claims,
    without_allocated,
)
from streams.inspection.claimed import claimed_devices
from streams.inspection.explanation import Alternative, HeldDevice, Placement
from streams.inspection.misses import FITS, nodes_by_cause
from streams.inspection.words import allocations_in, counted, describe_grant, some
from streams.model import Demand, Grant, Pod
from streams.model.device import with_both_memory_forms
from streams.model.instants import format_time
from streams.model.quantity import format_amount
from streams.topology.row import NodeRow


def as_decided(engine: Engine, reserved: PodInfo) -> Placement:
    """Explains our own choice. `engine` is in the state from just before the reserve."""
    state, grant, resident = engine.state, reserved.grant, reserved.resident()
    assert grant
    assert resident
    info = state.pods[reserved.pod.uid]
    with engine.unit_of(info.pod.uid).without_its_holds(state):
        count, other = _others(engine.pod_placer, info.pod, grant.node)
        decided_by, why = _reason(engine, info, reserved, other)
    return _placement(engine, resident, reserved, count + 1, other, decided_by, why)


def as_it_stands(engine: Engine, info: PodInfo) -> Placement:
    """Describes a placement that we did not choose, or for which the earlier state is not available."""
    pod, pod_placer, resident = info.pod, engine.pod_placer, info.resident()
    assert resident
    count, other, best, is_over = 0, None, None, False
    users = (engine.state.ledger.claims.users.get(each.key, {}) for each in pod.claims if not each.is_shared)
    with Trial(engine.state.ledger, without=sorted({pod.uid}.union(*users))):
        if can_be_asked := not (pod.error or pod_placer.prefilter(pod)):
            teams = engine.state.teams
            is_over = teams.active and pod_placer.limits.over_quota([pod], 1, "It") is not None
            with teams.without_limits() if is_over else nullcontext():
                count, other = _others(pod_placer, pod, resident.node)
                best = found if isinstance(found := pod_placer.schedule(pod), Grant) else None
                count += bool(pod_placer.place_on(pod, resident.node))
    if info.grant:
        why = f"topostream chose it in decision {info.decision}; `topostream explain` replays that moment."
    else:
        why = f"It was bound by {pod.recorded_scheduler or 'another scheduler'}, whose reasons are not recorded."
    if is_over:
        why += " Placed afresh now, it would wait for quota."
    elif best:
        verb = "stay on" if best.node == resident.node else "go to"
        why += f" Placed afresh now, it would {verb} {describe_grant(best)}."
    elif can_be_asked:
        why += " Placed afresh now, it would fit nowhere."
    return _placement(engine, resident, info, count, other, None, why)


def _others(pod_placer: PodPlacer, pod: Pod, node: str) -> tuple[int, Grant | None]:
    """How many other nodes would take it, and the best of them."""
    fitting = nodes_by_cause(pod, pod_placer).get(FITS)
    if fitting is None:
        return 0, None
    others = fitting & ~pod_placer.table.named([node])
    return int(others.sum()), pod_placer.place(pod, others)


def _reason(engine: Engine, info: PodInfo, reserved: PodInfo, other: Grant | None) -> tuple[str, str]:
    """The first rule of the ranking that tells the two nodes apart."""
    pod, grant, pod_placer = info.pod, reserved.grant, engine.pod_placer
    assert grant
    if pod.gang and info.mode.together:
        group = engine.state.gangs.group_of(pod.gang.name)
        gathered = any(each.settings.gather_rules is not None for each in group)
        if not gathered and engine.state.gangs.gathers_by_default(group, [pod]):
            how = "as closely as their alignment and node preferences allowed"
            return "gang", f"The members of its gang, {pod.gang.name}, were seated together, {how}."
        where = ", in the tightest part of the network in which the search found room" if gathered else ""
        return "gang", f"The members of its gang, {pod.gang.name}, were seated together{where}."
    if not other:
        return "only node", "No other node could take it."
    best = pod_placer.place(pod)
    if best and best.node != grant.node and pod_placer.avoidance.suspects_in(pod, best):
        return "suspect device", f"Pods had failed on the devices that it would have got on {best.node}."
    if not best or best.node != grant.node:
        return "held room", "Room had been cleared and held for it there."
    if other.node in info.failures.nodes and grant.node not in info.failures.nodes:
        return "failed bind", f"An earlier bind had failed on {other.node}."
    slots = [pod_placer.table.slots[each.node] for each in (grant, other)]
    shape = without_allocated(pod, engine.state).shape
    ranks = pod_placer.shapes.ranks(shape, pod_placer.table.mask(slots))[slots].tolist()
    match, result = pod_placer.shapes.match(pod.shape), pod_placer.filter(pod, and_score=True)
    if grant.level < other.level:
        theirs = f"{other.alignment or 'unknown'} on {other.node}"
        return "alignment", f"Its devices are better aligned here: {grant.alignment}, against {theirs}."
    preferences = [0 if match.preferences is None else match.preferences[match.slots == slot][0] for slot in slots]
    if preferences[0] > preferences[1]:
        return "preference", f"The pod prefers it to {other.node}, by its node affinity or by PreferNoSchedule taints."
    if result and result.scores is not None and result.scores[slots[0]] > result.scores[slots[1]]:
        by = "nearness to its gang, pod affinity or spread"
        return "relations", f"It suits the pod better than {other.node}, by {by}."
    if words := _earlier_choice(shape.demand, *(pod_placer.table.nodes[slot] for slot in slots)):
        return "earlier choice", words
    if ranks[0] == ranks[1]:
        return "name", f"It tied with {other.node} in every rule, and its name comes first."
    packing = f"{engine.policy.packing} {pod_placer.shapes.packing.aim}"
    here, there = (_free(pod_placer, slot) for slot in slots)
    return "packing", f"It packs better ({packing}): it had {here} free, and {other.node} {there}."


def _earlier_choice(demand: Demand, node: NodeInfo, other: NodeInfo) -> str | None:
    if not demand.claims:
        return None
    here, there = choose_for_claims(node.room, demand), choose_for_claims(other.room, demand)
    if isinstance(here, Cause) or isinstance(there, Cause) or here.fallbacks >= there.fallbacks:
        return None
    ours, theirs = ([need.name for need in each.needs if "/" in need.name] for each in (here, there))
    ours, theirs = [name for name in ours if name not in theirs], [name for name in theirs if name not in ours]
    return f"It gets an earlier choice of firstAvailable here: {some(ours)}, against {some(theirs)} on {other.name}."


def _free(pod_placer: PodPlacer, slot: int) -> str:
    room = pod_placer.table.nodes[slot].room
    host = " and ".join(f"{name} {format_amount(name, room.free(name))}" for name in ("cpu", "memory"))
    return f"{counted(room.physical_percent_free / 100, 'GPU')}, {host}" if room.physical_percent else host


def _placement(
    engine: Engine, resident: Resident, info: PodInfo, count: int, other: Grant | None, decided_by: str | None, why: str
) -> Placement:
    ledger = engine.state.ledger
    node_info = ledger.nodes.get(resident.node) or NodeInfo(resident.node, ledger.plugins, ledger.claims)
    return Placement(
        node=resident.node,
        devices=_devices(resident, node_info.row),
        alignment=node_info.alignment_name(resident),
        decision=info.decision if info.grant else None,
        time=format_time(info.reserved_at) if info.grant else None,
        decided_by=decided_by,
        why=why,
        fitting_nodes=count,
        runner_up=other and Alternative(other.node, other.devices, other.alignment, allocations_in(other)),
        claimed_devices=tuple(claimed_devices(resident, node_info)),
    )


def _devices(resident: Resident, row: NodeRow) -> tuple[HeldDevice, ...]:
    pairs = zip(row.device.infos, row.device.identities, strict=True) if row.device else ()
    known = {(device.type, device.minor): (device, identity.id) for device, identity in pairs}
    found = []
    for device_type, minor, amounts, vfs in resident.allocations:
        if (device_type, minor) in known:
            device, device_id = known[device_type, minor]
            share = with_both_memory_forms(amounts, device).share
            found.append(
                HeldDevice(device_type, minor, device_id, share, vfs, device.numa, device.pcie, device.healthy)
            )
        else:
            found.append(HeldDevice(device_type, minor, "", amounts.share, vfs, None, None, healthy=not known))
    return tuple(found)
