"""Whether a pod is within its team's guarantee, or on what the team borrows.

No pod is both. So the replacement of a pod that was reclaimed cannot reclaim in turn.
"""

from collections.abc import Callable
from operator import attrgetter

from streams.allocation.teams.team import Team
from streams.model.quota_resources import GPUS, MODEL_PREFIX, QuotaAmounts, is_of_gpus, is_part_of_a_gpu

# What a team may not be taken below: its guarantee, or with `reclaim: fairShare` its share.
Entitlement = Callable[[Team], QuotaAmounts]
guarantee_of: Entitlement = attrgetter("guarantee")


def deciding_resources(amounts: QuotaAmounts, guarantee: QuotaAmounts) -> list[str]:
    """Those by which a pod is guaranteed or borrowed.

    For a pod with GPUs it is their model, or else all GPUs, or else the kind of slice that it asks for.
    """
    if GPUS not in amounts:
        return [resource for resource in amounts if resource in guarantee]
    models = [resource for resource in amounts if resource in guarantee and resource.startswith(MODEL_PREFIX)]
    if models or GPUS in guarantee:
        return models or [GPUS]
    return [resource for resource in amounts if resource in guarantee and is_part_of_a_gpu(resource)]


def guarantor(team: Team, asked: QuotaAmounts, entitlement: Entitlement = guarantee_of) -> Team | None:
    """The team, or else its nearest ancestor, that stays within its guarantee if it gets this much more."""
    return next((level for level in team.path[:-1] if is_within(level, asked, entitlement(level))), None)


def is_within(team: Team, asked: QuotaAmounts, guarantee: QuotaAmounts) -> bool:
    if not (guarantee and (deciding := deciding_resources(asked, guarantee))):
        return False
    others = (resource for resource in asked if resource in guarantee and not is_of_gpus(resource))
    return all(team.staying[r] + team.promised[r] + asked[r] <= guarantee[r] for r in (*deciding, *others))


def is_borrowed(team: Team, amounts: QuotaAmounts, gone: QuotaAmounts, guarantee: QuotaAmounts) -> bool:
    """Whether the team is above its guarantee with this running pod, once the pods in `gone` have left."""
    deciding = deciding_resources(amounts, guarantee)
    return not deciding or any(team.staying[each] - gone.get(each, 0) > guarantee[each] for each in deciding)


def keeps_guarantee(team: Team, amounts: QuotaAmounts, gone: QuotaAmounts) -> bool:
    """Whether the team still has its guarantee once the pods in `gone` have left, of which this is one."""
    deciding = {*deciding_resources(amounts, team.guarantee), *({GPUS} & amounts.keys() & team.guarantee.keys())}
    return all(team.staying[each] - gone[each] >= team.guarantee[each] for each in deciding)
