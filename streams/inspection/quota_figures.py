"""A team's use and quota, in the units and words that people use."""

from streams.allocation import State, TeamStatus, quota_problems
from streams.inspection.explanation import QuotaFigures
from streams.model.objects import complaint_about
from streams.model.quota import UNLIMITED, Quota
from streams.model.quota_resources import GPUS, MODEL_PREFIX, QuotaAmounts, describe_amount, unit_of_resource


def quota_figures(team: TeamStatus, resource: str, fair_share: int | None) -> QuotaFigures:
    used, limit = team.used.get(resource, 0), team.limit.get(resource, UNLIMITED)
    minimum, guarantee = _guaranteed(team.minimum, resource), _guaranteed(team.guarantee, resource)

    def words(amount: int) -> str:
        return describe_amount(resource, amount)

    def number(amount: int | None) -> float | None:
        return None if amount is None or amount >= UNLIMITED else amount / unit_of_resource(resource)

    promise = "an unlimited guarantee" if guarantee >= UNLIMITED else f"a guarantee of {words(guarantee)}"
    if guarantee < minimum:
        promise += f" (its min of {words(minimum)} has shrunk, since the mins add up to more than there is)"
    parts = [
        f"uses {words(used)}",
        f"has {promise if minimum else 'no guarantee'}",
        "no limit" if limit >= UNLIMITED else f"a limit of {words(limit)}",
    ]
    message = f"{parts[0]}, and {parts[1]} and {parts[2]}"
    if team.quota and team.quota.error:
        message = f"{parts[0]}, and its quota cannot be read"
    elif fair_share is not None:
        message += f"; its fair share is {words(fair_share)}"
    return QuotaFigures(
        name=team.name,
        quota=team.quota.title if team.quota else None,
        resource=resource,
        used=used / unit_of_resource(resource),
        borrowed=max(0, used - guarantee) / unit_of_resource(resource),
        min=number(minimum),
        guarantee=number(guarantee),
        limit=number(limit),
        fair_share=number(fair_share),
        message=f"{team.name} {message}.",
    )


def wrong_quotas(state: State) -> list[tuple[Quota, str]]:
    """Each with what is wrong, and what follows from that."""
    if not state.teams.active:
        return []
    quotas = state.objects.every(Quota) if state.teams.policy.read_quotas else ()
    found = [(each, complaint_about(each)) for each in quotas if each.error]
    found += ((each.quota, each.message) for each in quota_problems(state))
    return sorted(found, key=lambda each: (each[0].title, each[1]))


def _guaranteed(amounts: QuotaAmounts, resource: str) -> int:
    """Guarantees by model add up to one of GPUs."""
    by_model = (amount for name, amount in amounts.items() if resource == GPUS and name.startswith(MODEL_PREFIX))
    return amounts.get(resource) or sum(by_model)
