"""A pod's gang as a whole: what it asks for, who is in it, and which member keeps it waiting."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from streams.allocation import Diagnosis, Engine, PodInfo, Resident, State
from streams.inspection.explanation import GangMembers, Member, MemberGroup
from streams.inspection.words import counted, describe_asks
from streams.model import Pod

_KINDS_SHOWN = 3


def blocker_of(engine: Engine, info: PodInfo, diagnosis: Diagnosis) -> Pod | None:
    """None if no one member is the cause, as when all are alike, some are missing or the team is over its limit."""
    state, placer = engine.state, engine.pod_placer
    if not (info.starts_with and info.pod.uid in state.queue):
        return None
    pods = [state.pods[each.uid].pod for each in engine.unit_of(info.pod.uid).pods]
    if diagnosis.member:
        are_alike = len({pod.shape for pod in pods}) == 1 and not any(map(placer.plugins_for, pods))
        return None if are_alike else state.pods[diagnosis.member].pod
    unmet = ((pod, placer.prefilter(pod)) for pod in pods)
    return next((pod for pod, found in unmet if found and found.cause in diagnosis.rejections), None)


def describe_together(pods: Iterable[Pod], state: State) -> str:
    counts = Counter(map(describe_asks, _largest_first(pods, state)))
    kinds = [f"{counted(count, 'pod')} of {asks}" for asks, count in counts.items()]
    rest = sum(list(counts.values())[_KINDS_SHOWN:])
    return "; ".join(kinds[:_KINDS_SHOWN] + [counted(rest, "other pod")] * bool(rest))


def members_of(state: State, pod: Pod) -> GangMembers | None:
    """It includes the gangs that must start with the pod's own."""
    if not pod.gang or pod.gang.name not in state.gangs.by_name:
        return None
    gangs = state.gangs.group_of(pod.gang.name)
    pods = _largest_first((each for gang in gangs for each in gang.members.values()), state)
    groups = defaultdict(list)
    for each in pods:
        resident = state.pods[each.uid].resident()
        member = Member(each.full_name, resident.node if resident else None)
        groups[describe_asks(each), _status_of(each, resident, state)].append(member)
    return GangMembers(
        gangs=tuple(gang.name for gang in gangs),
        minimum=sum(gang.settings.minimum for gang in gangs),
        size=len(pods),
        placed=sum(len(gang.placed) for gang in gangs),
        asks=describe_together(pods, state),
        groups=tuple(MemberGroup(asks, status, tuple(members)) for (asks, status), members in groups.items()),
    )


def _status_of(pod: Pod, resident: Resident | None, state: State) -> str:
    if pod.terminating:
        return "terminating"
    return "placed" if resident else "not-ours" if not state.is_ours(pod) else "gated" if pod.gated else "waiting"


def _largest_first(pods: Iterable[Pod], state: State) -> list[Pod]:
    def order(pod: Pod) -> tuple[int, int, str]:
        return -state.accelerators_of(Resident(pod, "", ())), len(pod.full_name), pod.full_name

    return sorted(pods, key=order)
