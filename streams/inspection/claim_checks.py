"""What is wrong with one node's resource claims and published devices, as it is now."""

from collections import defaultdict
from collections.abc import Iterator

from streams.allocation import ClaimRoom, Engine, NodeInfo, Resident, State, failed_devices, stock_of
from streams.inspection import flaws
from streams.inspection.claimed import Taking, all_asks, takers_of, takings_on, where_is
from streams.inspection.flaws import Flaw
from streams.inspection.words import describe_pool, describe_taint, holder_name, some
from streams.model import Alignment, Demand, Shape
from streams.model.accelerators import CLAIM
from streams.model.device import GPU
from streams.model.dra import cel
from streams.model.dra.claims import ResourceClaim
from streams.model.dra.extended import EXTENDED
from streams.model.dra.slices import DeviceId
from streams.model.quantity import format_quantity


def claim_flaws_on(node: NodeInfo, engine: Engine) -> Iterator[Flaw]:
    """Give it the node without its held room. The node "" has the claims that are for no one node, and no pod."""
    state, room = engine.state, node.room.claimable or ClaimRoom()
    residents = sorted(node.residents.values(), key=lambda each: (each.pod.full_name, each.pod.uid))
    takings = [each for each in takings_on(node, state.ledger) if any(map(_is_present, each.residents))]
    yield from _double_grants(node.name, takings)
    yield from _overdrawn(node.name, room, takings)
    for resident in residents:
        if resident.is_claim:
            yield from _unused(resident, state)
        elif resident.pod.claims:
            yield from _unknown_devices(node, resident)
            yield from _failed_devices(node, resident)
            yield from _misaligned(node, room, resident, engine)
    yield from _unusable_pools(room, state)
    yield from _tainted(room)
    yield from _offered_twice(node)


def _is_present(resident: Resident) -> bool:
    return resident.is_claim or not resident.held


def _reporter(takings: list[Taking]) -> str:
    """Claims on several nodes may share a flaw. The first of those nodes has the finding."""
    return min((each.node for taking in takings for each in taking.residents if each.node), default="")


def _claims_in(takings: list[Taking]) -> list[str]:
    return sorted({each.claim.claim for each in takings})


def _double_grants(node: str, takings: list[Taking]) -> Iterator[Flaw]:
    by_device: dict[DeviceId, list[Taking]] = defaultdict(list)
    for each in takings:
        by_device[each.use.device].append(each)
    for device, rivals in by_device.items():
        if len(rivals) > 1 and any(each.use.share is None for each in rivals) and _reporter(rivals) == node:
            claims = _claims_in(rivals)
            whom = f"the claims {some(claims)}" if len(claims) > 1 else f"the claim {claims[0]} more than once"
            message = f"The device {device} is allocated to {whom}."
            yield Flaw(flaws.DOUBLE_GRANT, f"{device} {claims}", takers_of(rivals), (str(device),), message)


def _overdrawn(node: str, room: ClaimRoom, takings: list[Taking]) -> Iterator[Flaw]:
    """Devices that overlap overdraw several counters at once, which is one flaw."""
    published, wiring = room.published, room.published.wiring

    def counters_of(taking: Taking) -> set[int]:
        position = published.positions.get(device := taking.use.device)
        capacities = () if position is None or taking.use.share is None else wiring.shareable[position] or ()
        return {*capacities, *(at for at, amount in published.consumes.get(device, ()) if amount)}

    seen: list[list[Taking]] = []
    left = stock_of(published, (each.claim for each in takings), False).left
    for counter in (at for at, amount in enumerate(left) if amount < 0):
        rivals = [each for each in takings if counter in counters_of(each)]
        if rivals not in seen and _reporter(rivals) == node:
            seen.append(rivals)
            size, devices = published.counters[counter], sorted({each.use.device for each in rivals})
            taken = f"{format_quantity(size - left[counter])} of {wiring.counter_names[counter]}"
            names, claims = some([each.name for each in devices]), _claims_in(rivals)
            message = f"The allocations of {names} to {some(claims)} take {taken}, where there is only "
            subject, message = f"{devices} {claims}", f"{message}{format_quantity(size)}."
            yield Flaw(flaws.DOUBLE_GRANT, subject, takers_of(rivals), tuple(map(str, devices)), message)


def _unused(resident: Resident, state: State) -> Iterator[Flaw]:
    key, devices = resident.claims[0].claim, resident.claimed()
    if not devices or any(not each.held for each in state.ledger.claims.users[key].values()):
        return
    claim = state.objects.find(ResourceClaim, key)
    consumers = claim.consumers if claim else ()
    pods = tuple(sorted(state.pods[uid].pod.full_name for uid in consumers if uid in state.pods))
    why = "It is reserved for no pod, so no controller will release it."
    if pods:
        why = f"It is reserved for {some(pods)}, but not in use: a bind may be under way, or may have failed."
    elif consumers:
        why = "It is reserved, but for no pod that is known to be running or pending."
    message = f"The claim {key} holds {some([each.name for each in devices])}. {why}"
    yield Flaw(flaws.UNUSED_CLAIM, resident.pod.uid, pods, tuple(map(str, devices)), message, may_pass=True)


def _unknown_devices(node: NodeInfo, resident: Resident) -> Iterator[Flaw]:
    """Where a Device or a plugin offers the devices, checks.py reports a claim that is unknown."""
    pod, granted = resident.pod, {each.claim for each in resident.claims}
    is_unknown = CLAIM in pod.shape.demand.foreign
    if not node.room.claimable or (is_unknown and node.room.offer.types):
        return
    for claim in (each for each in pod.claims if each.key not in granted):
        name = claim.name if claim.key.endswith("/") else claim.key
        if claim.found and not claim.found.error:
            message = f"It is bound, but its claim {name} is not allocated, so the kubelet will not start it."
        elif is_unknown and (claim.name != EXTENDED or len(pod.claims) == 1):
            fault = f"cannot be read ({claim.found.error})" if claim.found else "has not been seen"
            message = f"Its claim {name} {fault}, so any published device there may be in use."
        else:
            continue
        yield Flaw(flaws.NO_ALLOCATION, f"{claim.name} {pod.uid}", (pod.full_name,), (), message, may_pass=True)


def _failed_devices(node: NodeInfo, resident: Resident) -> Iterator[Flaw]:
    for device, words in failed_devices(node.room, resident).items():
        subject, message = f"{device} {resident.pod.uid}", f"It holds the device {device}, which {words}."
        yield Flaw(flaws.FAILED_DEVICE, subject, (holder_name(resident),), (str(device),), message)


def _misaligned(node: NodeInfo, room: ClaimRoom, resident: Resident, engine: Engine) -> Iterator[Flaw]:
    if len(resident.allocations) > 1 or (level := node.alignment_name(resident)) not in ("numa", "node"):
        return
    by_type: dict[str, list[DeviceId]] = defaultdict(list)
    for device in resident.claimed():
        by_type[where_is(device, room).type].append(device)
    by_type.pop("", None)
    message = f"Its alignment is {level}: {'; '.join(_places(each, room) for each in by_type.values())}."
    asks = all_asks(resident.pod, engine.state.objects) or ()
    if not cel.why_unusable(each for ask in asks for choice in ask.spec.choices() for each in choice.selectors):
        asked = Shape(Demand(claims=asks))
        if (best := engine.shape_placer.grant_in(node.without(node.residents), asked)) and best.alignment:
            can_do = f" The node could give it {best.alignment}, with other devices."
            message += can_do if best.level < Alignment[level.upper()] else " The node has no better for this request."
    devices = tuple(str(device) for each in by_type.values() for device in each)
    yield Flaw(flaws.MISALIGNED, resident.pod.uid, (resident.pod.full_name,), devices, message)


def _places(devices: list[DeviceId], room: ClaimRoom) -> str:
    places = [where_is(each, room) for each in devices]
    roots = ",".join(sorted({each.pcie or "no known root" for each in places}))
    numas = ",".join(sorted({"?" if each.numa is None else str(each.numa) for each in places}))
    return f"{','.join(each.name for each in devices)} in {roots} on NUMA {numas}"


def _unusable_pools(room: ClaimRoom, state: State) -> Iterator[Flaw]:
    for id_, pool in room.published.pools.items():
        if not pool.is_usable:
            name, why = "/".join(id_), describe_pool(state.ledger.claims.pools.slices[id_])
            message = f"No device of the pool {name} can be allocated, since {why}."
            is_local = all(each.node for each in pool.reaches)
            yield Flaw(flaws.UNUSABLE_POOL, name, (), (), message, may_pass=True, is_local=is_local)


def _tainted(room: ClaimRoom) -> Iterator[Flaw]:
    groups: dict[tuple[str, str, bool], list[DeviceId]] = defaultdict(list)
    for device in room.published.devices:
        for taint in dict.fromkeys(device.taints):
            groups["/".join(device.id[:2]), describe_taint(taint), bool(device.reach.node)].append(device.id)
    for (pool, words, is_local), devices in groups.items():
        message = f"The taint {words} is on {some([each.name for each in devices])}, in the pool {pool}."
        yield Flaw(flaws.TAINTED, f"{pool} {words} {is_local}", (), (*map(str, devices),), message, is_local=is_local)


def _offered_twice(node: NodeInfo) -> Iterator[Flaw]:
    room = node.room
    if not (room.claimable and room.has_gpus_to_claim):
        return
    others = [name for name in room.inventory.parts if room.allocatable.get(name) and name not in room.claimable.served]
    others = ["its Device"] if node.row.device and GPU in room.offer.types else others
    if others:
        risk = "If they are the same GPUs, a scheduler that does not know it can grant one twice."
        message = f"It offers GPUs both through ResourceSlices and through {' and '.join(others)}. {risk}"
        yield Flaw(flaws.OFFERED_TWICE, "", (), (), message)
