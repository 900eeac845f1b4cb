"""Why a pod within its team's guarantee has not reclaimed, and what would let it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from streams.allocation import Engine, SchedulingUnit
from streams.inspection.borrowers import is_borrowing, protection_of, reclaim_setting
from streams.inspection.explanation import Remedy
from streams.inspection.remedy_words import reclaiming
from streams.inspection.words import some
from streams.model.instants import format_time
from streams.model.quota_resources import GPUS, is_of_gpus

_MOST_WAITS = 8
_MOST_REASONS = 3


def about_reclaim(
    engine: Engine, unit: SchedulingUnit, now: int, willing: Callable[[], Engine]
) -> Iterator[Remedy | str]:
    """Yields remedies and notes. `willing` gives a copy of the engine that reclaims whatever the policy says."""
    setting, is_never = reclaim_setting(engine.policy), not all(pod.shape.preempts for pod in unit.pods)
    eager = replace(unit, pods=[replace(pod, shape=pod.shape._replace(preempts=True)) for pod in unit.pods])
    if not _is_owed(engine, unit) and (setting or engine.policy.teams.reclaim != "fairShare"):
        return
    asked = willing() if setting else engine
    if not (reclaimed := asked.try_reclaiming(eager, now)):
        return
    yield from ["It does not reclaim, since the policy turns reclaim off."] * bool(setting)
    yield from ["It does not reclaim, since it has preemptionPolicy: Never."] * is_never
    steps = " and ".join(
        [*[f"set {setting} in the policy"] * bool(setting), *["drop its preemptionPolicy: Never"] * is_never]
    )
    if reclaimed.found:
        lead = f"{steps[0].upper()}{steps[1:]}, to" if steps else "At its next turn in topostream it would"
        change = {"drop": "preemptionPolicy"} if is_never else {}
        yield replace(reclaiming("reclaim", lead, reclaimed.found), change=change)
    elif reclaimed.matures_at:
        yield (
            "Some borrowed pods have not yet had their minimum running time. "
            f"The first of those may be reclaimed from {format_time(reclaimed.matures_at)}."
        )
        yield from () if steps else _once_old_enough(engine, unit, reclaimed.matures_at)
    elif _is_owed(engine, unit):
        yield from _why_no_victims(engine, unit)


def _is_owed(engine: Engine, unit: SchedulingUnit) -> bool:
    """Whether it is within the guarantee of its team, or of an ancestor."""
    state, teams = engine.state, engine.state.teams
    with unit.without_its_holds(state):
        teams.refresh()
        pod = state.gangs.workers_of(unit.pods)[0]
        return any(teams.is_guaranteed(pod, level, unit.needed) for level in teams.of(pod).path[:-1])


def _once_old_enough(engine: Engine, unit: SchedulingUnit, time: int) -> Iterator[Remedy]:
    for _ in range(_MOST_WAITS):
        if (reclaimed := engine.try_reclaiming(unit, time)) and reclaimed.found:
            yield reclaiming("reclaim", f"Wait until {format_time(time)}, when it may", reclaimed.found)
        if not (reclaimed and reclaimed.matures_at):
            return
        time = reclaimed.matures_at


def _why_no_victims(engine: Engine, unit: SchedulingUnit) -> Iterator[str]:
    state, teams = engine.state, engine.state.teams
    if not all(state.gangs[pod.gang.name].settings.preempts for pod in unit.pods if pod.gang):
        yield "It does not reclaim, since its gang may not preempt."
        return
    teams.refresh()
    own = teams.of(unit.pods[0])
    others = (
        uid for uid, charge in list(teams.charges.items()) if charge.team is not own and charge.team.root is own.root
    )
    borrowed = [state.pods[uid].pod for uid in others if uid in state.pods and is_borrowing(state, uid)]
    if not borrowed:
        yield "There is nothing to reclaim, since no other team is above its guarantee."
        has_no_gpus = (charge.team is not own and GPUS not in charge.amounts for charge in teams.charges.values())
        if all(map(is_of_gpus, teams.tree.guaranteed)) and any(has_no_gpus):
            yield "Pods without GPUs are reclaimed only where quotas also guarantee CPU, memory or the like."
        return
    protected = defaultdict(list)
    for pod in borrowed:
        if why := protection_of(state, pod):
            protected[why].append(pod.full_name)
    if sum(map(len, protected.values())) < len(borrowed):
        yield "It has not reclaimed, since no borrowed pods were found that may go and whose room would fit it."
    for why in sorted(protected)[:_MOST_REASONS]:
        names = sorted(protected[why])
        yield f"Of the borrowed pods, {'each of ' * (len(names) > 1)}{some(names)} stays, since {why}."
