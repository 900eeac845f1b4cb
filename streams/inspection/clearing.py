"""Whether waiting can help at all. The search for the fewest pods to end is bounded, so its failure proves nothing."""

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from streams.allocation import (
    DEVICE_SEARCH_GAVE_UP,
    GANG_SEARCH_GAVE_UP,
    Diagnosis,
    Engine,
    Hint,
    PendingGang,
    Resident,
    SchedulingUnit,
    Trial,
    WaitForPods,
)
from streams.model import Assignment

_MOST_TRIES = 64


class Clearing(NamedTuple):
    victims: list[Resident]
    assignments: list[Assignment]


class Waiting(Enum):
    """What is known of waiting, when no pods were found whose end would let the unit start."""

    IN_VAIN = auto()
    FOR_OTHERS = auto()  # it may start once other pods have arrived
    UNKNOWN = auto()


def on_a_cleared_cluster(engine: Engine, unit: SchedulingUnit, diagnosis: Diagnosis) -> Clearing | Waiting:
    """For a unit for which the search for the fewest has failed. It starts from all the pods that could end."""
    if not isinstance(unit, PendingGang) and not engine.pod_placer.plugins_for(unit.pods[0]):
        # For a pod that needs only room, that search misses nothing, unless the device search does.
        return Waiting.UNKNOWN if _has_given_up(diagnosis) else Waiting.IN_VAIN
    state, counts, policy = engine.state, engine.pod_placer.counts, WaitForPods(engine.state, unit)
    residents = sorted(state.ledger.residents.values(), key=lambda each: each.pod.uid)
    mortal = list(filter(policy.may_go, residents))
    # The pods that its affinity needs stay, unless it can stand in for them itself.
    needy = {pod.relations: pod for pod in unit.pods if not counts.is_wanted_by(pod, pod)}.values()
    gone = [each for each in mortal if not any(counts.is_wanted_by(pod, each.pod) for pod in needy)]
    if not isinstance(result := _without(engine, unit, gone), Diagnosis):
        return _with_fewer(engine, unit, gone, result) if gone else Waiting.UNKNOWN
    own = {hold.key for hold in unit.holds(state)}
    if held := [each for each in residents if each.held and each.pod.uid not in own]:
        result = _without(engine, unit, gone + held)
    if not isinstance(result, Diagnosis) or _has_given_up(result) or len(gone) < len(mortal):
        return Waiting.UNKNOWN
    awaits_others = any(Hint.POD_ARRIVES in cause.hints for cause in result.rejections)
    return Waiting.FOR_OTHERS if awaits_others else Waiting.IN_VAIN


def _with_fewer(engine: Engine, unit: SchedulingUnit, gone: list[Resident], result: list[Assignment]) -> Clearing:
    nodes = {grant.node for _, grant in result}
    nearby = [each for each in gone if each.node in nodes]
    if not isinstance(fewer := _without(engine, unit, nearby), Diagnosis):
        gone, result = nearby, fewer
    # Then whole nodes are spared, and then single pods.
    by_node: dict[str, set[str]] = defaultdict(set)
    for each in gone:
        by_node[each.node].add(each.pod.uid)
    groups = [*(uids for uids in by_node.values() if len(uids) > 1), *({each.pod.uid} for each in gone)]
    for spared in groups[:_MOST_TRIES]:
        rest = [each for each in gone if each.pod.uid not in spared]
        if len(rest) < len(gone) and not isinstance(fewer := _without(engine, unit, rest), Diagnosis):
            gone, result = rest, fewer
    return Clearing(gone, result)


def _without(engine: Engine, unit: SchedulingUnit, gone: list[Resident]) -> list[Assignment] | Diagnosis:
    with Trial(engine.state.ledger, without=[each.pod.uid for each in gone]):
        return engine.unit_placer.place(unit)


def _has_given_up(diagnosis: Diagnosis) -> bool:
    return GANG_SEARCH_GAVE_UP in diagnosis.rejections or DEVICE_SEARCH_GAVE_UP in diagnosis.rejections
