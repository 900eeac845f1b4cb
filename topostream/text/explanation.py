"""An explanation for a person to read."""

from collections.abc import Iterator

from streams.inspection import stages
from streams.inspection.explanation import ClaimedDevice, Explanation, GangMembers, HeldDevice, Placement
from streams.inspection.words import counted, describe_place, describe_seconds, some
from topostream.text.layout import Section

_STATES = {
    "waiting": "is waiting",
    "fits": "is pending, but fits",
    "gated": "is gated",
    "terminating": "is terminating",
    "backing-off": "is backing off",
    "not-ours": "is for another scheduler",
}
_STAGES = {
    stages.BOUND: "is on {}",
    stages.RESERVED: "has room reserved on {}, and is not bound yet",
    stages.REPLAYED: "is on {} in this replay",
    stages.TERMINATING: "is terminating on {}",
}
_ALIGNMENTS = {
    "pcie": "its GPUs and NICs are in the same PCIe groups",
    "numa": "its GPUs and NICs are on the same NUMA nodes, but not in the same PCIe groups",
    "node": "its GPUs and NICs are not on the same NUMA nodes",
    "unknown": "the Device or the slices do not say where its devices are",
}


def explanation_sections(result: Explanation) -> Iterator[Section]:
    placement = result.placement
    if result.ended:
        ran = placement and result.stage != stages.RESERVED
        where = " in this replay" * (result.stage == stages.REPLAYED)
        state = f"ran on {placement.node}{where}, and ended" if placement and ran else "ended without starting"
        title = f"{result.pod} {state} at {result.ended}; this is its last moment"
    else:
        state = _STAGES[result.stage].format(placement.node) if placement and result.stage else _STATES[result.status]
        title = f"{result.pod} {state}, as of {result.time}"
    yield Section(title, None, list(_facts(result)))
    if members := result.members:
        yield Section(f"Its gang, {' with '.join(members.gangs)}", None, list(_members(members)))
    if team := result.team:
        yield Section(f"Its team, {team.name}", None, [*((each.message,) for each in team.quotas), (team.message,)])
    if placement:
        yield Section("Devices", ("device", "share", "NUMA", "group", "id", ""), list(map(_device, placement.devices)))
        headers = "device", "share", "NUMA", "PCIe root", "pool", "claim", "request", ""
        yield Section("Claimed devices", headers, list(map(_claimed_device, placement.claimed_devices)))
        yield Section("Why this node", None, list(_choice(placement)))
    yield Section(
        "Nodes by cause", None, [(f"{count:,}", cause) for cause, count in result.rejections.items() if count]
    )
    yield Section("Nearest misses", None, [(f"{miss.message}.",) for miss in result.misses])
    title = "What would let it start" + (" (any one)" if len(result.remedies) > 1 else "")
    yield Section(title, None, [("-", remedy.message) for remedy in result.remedies])
    yield Section("Notes", None, [("-", note) for note in result.notes])


def _facts(result: Explanation) -> Iterator[tuple[str, str]]:
    yield "Asks", result.asks + (f"; priority {result.priority}" if result.priority else "")
    if result.pool:
        yield "Pool", result.pool
    if result.waited_seconds:
        yield "Waited", describe_seconds(result.waited_seconds)
    if not (placement := result.placement):
        yield "Why", result.message
        if (estimate := result.estimate) and estimate.place:
            yield "Queue", f"number {estimate.place:,} of {estimate.queue_length:,}"
        if estimate:
            yield "Start", estimate.message
        return
    if placement.decision:
        yield "Placed", f"at {placement.time}, by topostream's decision {placement.decision}"
    if placement.alignment:
        yield "Alignment", f"{placement.alignment}: {_ALIGNMENTS[placement.alignment]}"


def _members(members: GangMembers) -> Iterator[tuple[str, str]]:
    yield "Members", f"{members.size:,}, of which {members.placed:,} placed; it needs {members.minimum:,}"
    for group in members.groups:
        yield f"{len(group.pods):,} {group.status}", f"{some([each.pod for each in group.pods])}: {group.asks}"
    if members.blocker:
        yield "Blocked by", f"{members.blocker}; the causes below are that member's"


def _device(each: HeldDevice) -> tuple[str, ...]:
    share = f"VF {','.join(each.vfs)}" if each.vfs else f"{each.share}%"
    numa = "?" if each.numa is None else str(each.numa)
    return f"{each.type} {each.minor}", share, numa, each.pcie or "?", each.id, "" if each.healthy else "FAILED"


def _claimed_device(each: ClaimedDevice) -> tuple[str, ...]:
    share, numa = "admin" if each.admin_access else f"{each.share}%", "?" if each.numa is None else str(each.numa)
    failure = f"FAILED: it {each.failure}" if each.failure else ""
    return each.name, share, numa, each.pcie or "?", f"{each.driver}/{each.pool}", each.claim, each.request, failure


def _choice(placement: Placement) -> Iterator[tuple[str, str]]:
    other = placement.runner_up
    yield "Why", placement.why
    yield "Choice", f"{counted(placement.fitting_nodes, 'node')} could take it{'' if placement.decided_by else ' now'}"
    yield (
        "Runner-up" if placement.decided_by else "Best other",
        describe_place(other.node, other.devices, other.claims, other.alignment) if other else "none",
    )
