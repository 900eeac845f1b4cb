"""Where a pod's team stands, and the pod in the queue."""

from collections import Counter
from collections.abc import Iterator, Sequence

from streams.allocation import (
    Engine,
    PodInfo,
    Purpose,
    State,
    TeamStatus,
    fair_shares_by_team,
    in_fair_order,
    team_statuses,
)
from streams.inspection.borrowers import is_borrowing, protection_of, reclaim_setting
from streams.inspection.explanation import TeamStanding
from streams.inspection.overage import Overage
from streams.inspection.quota_figures import quota_figures
from streams.inspection.words import counted, some
from streams.model import Pod
from streams.model.quota_resources import NON_PREEMPTIBLE, is_of_gpus

_MOST_TEAMS_AHEAD = 10


def has_team(state: State, pod: Pod, node: str = "") -> bool:
    """Whether there are teams in the pod's pool."""
    if not state.teams.active:
        return False
    state.teams.refresh()
    return state.teams.order.applies_in(state.teams.of(pod, node).pool)


def standing_of_placed(engine: Engine, pod: Pod, node: str) -> TeamStanding:
    state = engine.state
    if not (borrows := is_borrowing(state, pod.uid)):
        message = "It is not on anything that its team has borrowed, so it is not reclaimed."
    elif reclaim_setting(engine.policy):
        message = "Its team is borrowing, but reclaim is turned off."
    elif protection := protection_of(state, pod):
        message = f"Its team is borrowing, but it is not reclaimed, since {protection}."
    elif not state.teams.tree.guaranteed and engine.policy.teams.reclaim == "guarantee":
        message = "No team has a guarantee, so it is not reclaimed."
    else:
        message = "Its team is borrowing, so it may be reclaimed."
    return _standing(state, pod, node, None, borrows, message)


def standing_of_waiting(engine: Engine, pod: Pod, over: Overage | None) -> TeamStanding:
    state, teams, unit = engine.state, engine.state.teams, engine.unit_of(pod.uid)
    planned = [hold.key for hold in [state.holds.received_by(pod.uid)] if hold]
    with unit.without_its_holds(state) as trial:
        trial.remove(planned)
        teams.refresh()
        borrows = not teams.is_guaranteed(state.gangs.workers_of(unit.pods)[0], teams.of(pod), unit.needed)
    team, own = teams.of(pod), {pod.uid, *(each.uid for each in unit.pods)}
    queue = [info.pod for info in in_fair_order(state) if teams.of(info.pod).pool == team.pool]
    place = next((index for index, each in enumerate(queue) if each.uid in own), len(queue))
    ahead = Counter(teams.of(each).name for each in queue[:place])
    message = "It would borrow." if borrows else "It would leave its team within its guarantee."
    if pod.quota and not (team.quota and team.quota.name == pod.quota) and not teams.tree.is_built_in(pod.quota):
        message = f"It names the quota {pod.quota}, which its pool does not have. {message}"
    if ahead:
        listed = some([f"{count:,} of {name}" for name, count in ahead.most_common()])
        message += f" It is number {place + 1:,} of {len(queue):,} in the queue, behind {listed}."
    else:
        message += " It is first in the queue."
    return _standing(
        state,
        pod,
        "",
        over,
        borrows,
        message,
        place=place + 1,
        place_in_team=ahead[team.name] + 1,
        ahead=ahead.most_common(_MOST_TEAMS_AHEAD),
    )


def about_eviction(state: State, uid: str) -> Iterator[str]:
    if not (victim := state.victims.get(uid)):
        return
    holds = (hold for hold in state.holds.with_purpose(Purpose.PREEMPTION) if hold.is_reclaimed)
    gainers = [hold.pod for hold in holds if (made := state.attempts.get(hold.pod.uid)) and made.plan == victim.plan]
    if not gainers:
        yield "It is being evicted."
        return
    names = some(sorted(pod.full_name for pod in gainers))
    yield f"It is being evicted, with the reason reclaim: what its team had borrowed goes to {names}."


def about_crowding(state: State, info: PodInfo) -> Iterator[str]:
    """For a pool without teams, in which another namespace has most of the GPUs and of the pods ahead."""
    pod, pool = info.pod, state.pool_of(info.pod)
    queue = [each.pod for each in state.waiting() if state.pool_of(each.pod) == pool]
    place = next((index for index, each in enumerate(queue) if each.uid == pod.uid), 0)
    for namespace, count in Counter(each.namespace for each in queue[:place]).most_common(1):
        if namespace == pod.namespace or 2 * count <= place:
            return
        gpus = Counter[str]()
        for each in state.ledger.residents.values():
            if not each.held and state.pool_of(each.pod) == pool:
                gpus[each.pod.namespace] += state.accelerators_of(each)
        if 2 * gpus[namespace] > gpus.total():
            yield (
                f"The namespace {namespace} has {gpus[namespace] / 100:,.10g} of the "
                f"{counted(gpus.total() / 100, 'GPU')} in use, and {count:,} of the {counted(place, 'pod')} ahead of "
                "this one. To share the cluster, give the teams quotas, or set teams.fairShare: true in the policy."
            )


def _deciding(state: State, pod: Pod, team: TeamStatus) -> list[str]:
    """The resources besides GPUs that make a waiting pod guaranteed, or that keep it from being so."""
    asked = state.teams.asks(pod, state.teams.of(pod))[0][0]
    guaranteed = [each for each in asked if each in team.guarantee and not is_of_gpus(each)]
    if not any(is_of_gpus(each) and each in team.guarantee for each in asked):
        return guaranteed
    return [each for each in guaranteed if team.used.get(each, 0) + asked[each] > team.guarantee[each]]


def _standing(
    state: State,
    pod: Pod,
    node: str,
    over: Overage | None,
    borrows: bool,
    message: str,
    *,
    place: int | None = None,
    place_in_team: int | None = None,
    ahead: Sequence[tuple[str, int]] = (),
) -> TeamStanding:
    statuses, shares = {(each.pool, each.name): each for each in team_statuses(state)}, fair_shares_by_team(state)
    team, quotas = state.teams.of(pod, node), []
    for level in filter(None, (statuses.get((each.pool, each.name)) for each in team.path)):
        quotas.append(quota_figures(level, level.resource, shares[level.pool, level.name]))
        others = [over.resource.removeprefix(NON_PREEMPTIBLE)] if over and over.name == level.name else []
        others += _deciding(state, pod, level) if not node and level.name == team.name else ()
        quotas += (quota_figures(level, each, None) for each in dict.fromkeys(others) if each != level.resource)
    return TeamStanding(
        name=team.name,
        pool=team.pool,
        quotas=tuple(quotas),
        borrows=borrows,
        limited_by=over.name if over else None,
        place=place,
        place_in_team=place_in_team,
        ahead=dict(ahead),
        message=message,
    )
