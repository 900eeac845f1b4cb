"""What each team used, waited and lost, as `usage` and `compare` give it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from streams.model.instants import SECOND
from streams.model.quota_resources import ONE_GPU
from streams.replay.metering.account import TeamAccount, within_guarantee
from streams.replay.metering.meter import TeamMeter
from streams.replay.metering.waits import TeamWait
from topostream.summary import Waits, waits_of


@dataclass(frozen=True, slots=True)
class ModelUsage:
    model: str  # "" for nodes whose labels name none
    gpu_hours: float
    guaranteed_gpu_hours: float
    borrowed_gpu_hours: float
    gpus_end: float


@dataclass(frozen=True, slots=True, kw_only=True)
class TeamUsage:
    """The figures are of the team's own pods with GPUs, so those of all teams add up to the cluster's."""

    name: str
    pool: str
    parent: str | None
    gpu_hours: float
    guaranteed_gpu_hours: float
    borrowed_gpu_hours: float
    gpu_hours_with_children: float
    models: tuple[ModelUsage, ...]
    guarantee_mean: float  # in GPUs, without the part that is its children's
    guarantee_end: float
    gpus_end: float
    borrowed_end: float
    pods: int  # counts only the pods that were seen pending
    never_started: int
    waiting_end: int
    waits: Waits
    guaranteed_pods: int  # those of `pods` that were within the guarantee when they arrived
    guaranteed_never_started: int
    guaranteed_waits: Waits  # until they first started
    evictions: dict[str, int]  # by reason
    lost_gpu_hours: dict[str, float]  # by reason: the part of `gpu_hours` that the evicted pods had


def team_usages(meter: TeamMeter, cut_at: int | None = None) -> tuple[TeamUsage, ...]:
    """Finishes the meter. A team comes just before those below it."""
    meter.finish(cut_at)
    waits, waiting = meter.waits.finish(meter.now)
    accounts = meter.accounts.by_name

    def lineage(account: TeamAccount) -> tuple[str, list[str]]:
        names = [account.name]
        while account.parent and account.parent not in names:
            names.append((account := accounts[account.pool, account.parent]).name)
        return account.pool, names[::-1]

    return tuple(
        _usage_of(each, waits.get(each, []), waiting[each], meter.now - meter.start)
        for each in sorted(accounts.values(), key=lineage)
        if each.has_quota or each in waits or _has_figures(each)
    )


def team_titles(teams: Sequence[TeamUsage]) -> dict[tuple[str, str], str]:
    """By pool and name. The pool is shown only where there are several."""
    has_pools = len({each.pool for each in teams}) > 1
    return {(each.pool, each.name): f"{each.name} in {each.pool}" if has_pools else each.name for each in teams}


def gpu_hours(integral: int) -> float:
    return round(integral / (ONE_GPU * 3600 * SECOND), 6)


def model_usages(accounts: Iterable[TeamAccount]) -> tuple[ModelUsage, ...]:
    used, guaranteed, in_use = Counter[str](), Counter[str](), Counter[str]()
    for account in accounts:
        used += account.used
        guaranteed += account.guaranteed
        in_use += account.in_use
    return tuple(
        ModelUsage(
            model,
            gpu_hours(used[model]),
            gpu_hours(guaranteed[model]),
            gpu_hours(used[model] - guaranteed[model]),
            in_use[model] / ONE_GPU,
        )
        for model in sorted(used | in_use)
    )


def _has_figures(account: TeamAccount) -> bool:
    totals = account.used.total(), account.in_use.total(), account.evictions.total()
    return any((*totals, account.promised, account.used_below))


def _usage_of(account: TeamAccount, waits: list[TeamWait], waiting: int, length: int) -> TeamUsage:
    used, guaranteed, in_use = account.used.total(), account.guaranteed.total(), account.in_use.total()
    within = [each for each in waits if each.is_guaranteed]
    return TeamUsage(
        name=account.name,
        pool=account.pool,
        parent=account.parent or None,
        gpu_hours=gpu_hours(used),
        guaranteed_gpu_hours=gpu_hours(guaranteed),
        borrowed_gpu_hours=gpu_hours(used - guaranteed),
        gpu_hours_with_children=gpu_hours(used + account.used_below),
        models=model_usages([account]),
        guarantee_mean=round((account.promised / length if length else account.guaranteed_gpus) / ONE_GPU, 6),
        guarantee_end=account.guaranteed_gpus / ONE_GPU,
        gpus_end=in_use / ONE_GPU,
        borrowed_end=(in_use - sum(within_guarantee(account.in_use, account.guarantee).values())) / ONE_GPU,
        pods=len(waits),
        never_started=sum(each.started_after is None for each in waits),
        waiting_end=waiting,
        waits=waits_of([each.length for each in waits]),
        guaranteed_pods=len(within),
        guaranteed_never_started=sum(each.started_after is None for each in within),
        guaranteed_waits=waits_of([e.length if e.started_after is None else e.started_after for e in within]),
        evictions=dict(sorted(account.evictions.items())),
        lost_gpu_hours={reason: gpu_hours(lost) for reason, lost in sorted(account.lost.items())},
    )
