"""The JSON of the page's list of waiting pods."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from streams.allocation import Engine, PodInfo, State, in_fair_order, queue_order
from streams.inspection.all_partitions import engine_with
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.explainer import diagnose
from streams.inspection.members import blocker_of, describe_together
from streams.inspection.standing import has_team
from streams.inspection.words import describe_asks
from streams.model import Json, Pod
from streams.model.instants import SECOND


def waiting_units(state: State) -> list[list[PodInfo]]:
    """The pods that are on no node, in queue order. The members of a gang that start together are one entry."""
    units: dict[object, list[PodInfo]] = {}
    unplaced = (info for uid, info in state.pods.items() if uid not in state.ledger.residents)
    turns = {info.pod.uid: turn for turn, info in enumerate(in_fair_order(state) if state.teams.active else ())}

    def place(info: PodInfo) -> tuple[object, ...]:
        return not state.is_pending(info), turns.get(info.pod.uid, len(turns)), queue_order(info.pod)

    for info in sorted(unplaced, key=place):
        gang = info.starts_with if state.is_pending(info) else None
        units.setdefault((gang, state.pool_of(info.pod)) if gang else info.pod.uid, []).append(info)
    return list(units.values())


def is_found(members: list[PodInfo], engine: Engine, finds: Callable[[str], bool]) -> bool:
    pod = members[0].pod
    # The Teams view also lists the namespaces of pools without quotas, and links to their pods.
    team, pool = engine.state.teams.of(pod).name if engine.state.teams.active else None, _pool_of(pod, engine)
    words = *(each.pod.full_name for each in members), pod.gang and pod.gang.name
    return finds("\n".join(filter(None, (*words, team and f"team={team}", pool and f"pool={pool}"))).lower())


def waiting_entry(members: list[PodInfo], engines: Sequence[Engine], now: int, estimate: Estimate | None) -> Json:
    pod = members[0].pod
    engine = engine_with(engines, pod.uid)
    status, diagnosis = diagnose(engine, info := engine.state.pods[pod.uid])
    blocker, is_gang = blocker_of(engine, info, diagnosis), len(members) > 1
    return {
        "pod": pod.full_name,
        "gang": pod.gang and pod.gang.name,
        "team": _team_of(pod, engine),
        "pool": _pool_of(pod, engine),
        "members": len(members),
        "asks": describe_asks(pod),
        "gang_asks": describe_together((each.pod for each in members), engine.state) if is_gang else None,
        "blocker": blocker.full_name if blocker and is_gang else None,
        "waited_seconds": max(0, now - pod.created) // SECOND,
        "status": status,
        "message": diagnosis.message,
        "estimate": estimate and asdict(estimate),
    }


def _team_of(pod: Pod, engine: Engine) -> str | None:
    return engine.state.teams.of(pod).name if has_team(engine.state, pod) else None


def _pool_of(pod: Pod, engine: Engine) -> str | None:
    return engine.state.pool_of(pod) if engine.policy.pool_label else None
