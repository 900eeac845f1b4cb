"""Why a pod is on its node, and which node came second."""

from streams.allocation.account import Resident
from streams.allocation.engine import Engine
from streams.allocation.entry import Entry
from streams.allocation.fitter import Fitter
from streams.allocation.gangs.anchor import rules_of
from streams.allocation.grant import Grant
from streams.allocation.packing.scores import PACKING_BITS
from streams.allocation.party import party_of
from streams.allocation.trial import Trial
from streams.descheduler.standing import alignment_name, units_held
from streams.inspection.explanation import Alternative, HeldDevice, Placement
from streams.inspection.misses import FITS, nodes_by_cause
from streams.inspection.remedies import own_room_lifted
from streams.inspection.words import counted, describe_grant
from streams.model.device import with_both_memory_forms
from streams.model.instants import format_time
from streams.model.pod import Pod
from streams.model.quantity import format_amount
from streams.topology.row import NodeRow

_AIMS = {
    "fragmentation": "costs the pods to come less GPU capacity here",
    "binpack": "prefers the fuller node",
    "spread": "prefers the emptier node",
}


def as_decided(engine: Engine, reserved: Entry) -> Placement:
    """`engine` is as it was just before that reserve."""
    state, grant, resident = engine.state, reserved.grant, reserved.resident()
    assert grant
    assert resident
    entry = state.entries[reserved.pod.uid]
    with own_room_lifted(party_of(entry, state), state):
        count, other = _others(engine.fitter, entry.pod, grant.node)
        decided_by, why = _reason(engine, entry, reserved, other)
    return _placement(engine, resident, reserved, count + 1, other, decided_by, why)


def as_it_stands(engine: Engine, entry: Entry) -> Placement:
    """For a choice that was not ours, or whose moment is not at hand."""
    pod, fitter, resident = entry.pod, engine.fitter, entry.resident()
    assert resident
    count, other, best = 0, None, None
    with Trial(engine.state.ledger) as trial:
        trial.lift([pod.uid])
        if can_be_asked := not (pod.fault or fitter.objection(pod)):
            count, other = _others(fitter, pod, resident.node)
            best = fitter.place(pod)
            count += bool(fitter.place_on(pod, resident.node))
    if entry.grant:
        why = f"topostream chose it in decision {entry.decision}; `topostream explain` replays that moment."
    else:
        why = f"It was bound by {pod.scheduler or 'another scheduler'}, whose reasons the input does not hold."
    if best:
        verb = "stay on" if best.node == resident.node else "go to"
        why += f" Placed afresh now, it would {verb} {describe_grant(best)}."
    elif can_be_asked:
        why += " Placed afresh now, it would fit nowhere."
    return _placement(engine, resident, entry, count, other, None, why)


def _others(fitter: Fitter, pod: Pod, node: str) -> tuple[int, Grant | None]:
    """How many other nodes would take it, and the best of them."""
    fitting = nodes_by_cause(pod, fitter).get(FITS)
    if fitting is None:
        return 0, None
    others = fitting & ~fitter.table.named([node])
    return int(others.sum()), fitter.place(pod, others)


def _reason(engine: Engine, entry: Entry, reserved: Entry, other: Grant | None) -> tuple[str, str]:
    """The first rule of the ranking that tells the two nodes apart."""
    pod, grant, fitter = entry.pod, reserved.grant, engine.fitter
    assert grant
    if pod.gang and entry.role.together:
        gathered = rules_of(engine.state.gangs.group_of(pod.gang.name)) is not None
        where = "in the tightest part of the network that held them" if gathered else "each on the best node left"
        return "gang", f"The members of its gang, {pod.gang.name}, were seated together, {where}."
    if not other:
        return "only node", "No other node could take it."
    best = fitter.place(pod)
    if not best or best.node != grant.node:
        return "held room", "Room had been cleared and held for it there."
    if other.node in entry.failures.nodes and grant.node not in entry.failures.nodes:
        return "failed bind", f"An earlier bind had failed on {other.node}."
    slots = [fitter.table.slots[each.node] for each in (grant, other)]
    merits = fitter.placer.merits(pod.shape, fitter.table.mask(slots))[slots].tolist()
    limits = fitter.limits(pod)
    if grant.level != other.level:
        theirs = f"{other.alignment or 'unknown'} on {other.node}"
        return "alignment", f"Its devices are better aligned here: {grant.alignment}, against {theirs}."
    if merits[0] >> PACKING_BITS != merits[1] >> PACKING_BITS:
        return "preference", f"The pod prefers it to {other.node}, by its node affinity or by PreferNoSchedule taints."
    if limits and limits.liking is not None and limits.liking[slots[0]] != limits.liking[slots[1]]:
        return (
            "relations",
            f"It suits the pod better than {other.node}, by nearness to its gang, pod affinity or spread.",
        )
    if merits[0] == merits[1]:
        return "name", f"It tied with {other.node} in every rule, and its name comes first."
    packing, (here, there) = engine.policy.packing, (_free(fitter, slot) for slot in slots)
    return "packing", f"It packs better ({packing} {_AIMS[packing]}): it had {here} free, and {other.node} {there}."


def _free(fitter: Fitter, slot: int) -> str:
    room = fitter.table.accounts[slot].room
    host = " and ".join(f"{name} {format_amount(name, room.free(name))}" for name in ("cpu", "memory"))
    return f"{counted(room.gpu_percent_free / 100, 'GPU')}, {host}" if room.gpu_percent else host


def _placement(
    engine: Engine, resident: Resident, entry: Entry, count: int, other: Grant | None, decided_by: str | None, why: str
) -> Placement:
    account = engine.state.ledger.accounts.get(resident.node)
    row = account.row if account else NodeRow(resident.node)
    return Placement(
        node=resident.node,
        devices=_devices(resident, row),
        alignment=alignment_name(resident, units_held(resident, row)),
        decision=entry.decision if entry.grant else None,
        time=format_time(entry.reserved_at) if entry.grant else None,
        decided_by=decided_by,
        why=why,
        fitting_nodes=count,
        runner_up=other and Alternative(other.node, other.devices, other.alignment),
    )


def _devices(resident: Resident, row: NodeRow) -> tuple[HeldDevice, ...]:
    pairs = zip(row.device.units, row.device.identities, strict=True) if row.device else ()
    known = {(unit.kind, unit.minor): (unit, identity.id) for unit, identity in pairs}
    found = []
    for kind, minor, amounts, vfs in resident.holdings:
        if (kind, minor) in known:
            unit, device_id = known[kind, minor]
            share = with_both_memory_forms(amounts, unit).share
            found.append(HeldDevice(kind, minor, device_id, share, vfs, unit.numa, unit.pcie, unit.healthy))
        else:
            found.append(HeldDevice(kind, minor, "", amounts.share, vfs, None, None, healthy=not known))
    return tuple(found)
