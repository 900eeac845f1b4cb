"""The longest time limit with which a waiting pod or gang would be let into held room now."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from streams.allocation import Engine, SchedulingUnit
from streams.inspection.explanation import Remedy
from streams.inspection.remedy_words import starting
from streams.inspection.words import describe_seconds, some
from streams.model.ecosystem.time_limits import TimeLimit
from streams.model.instants import SECOND

_LIMITS = range(60, 30 * 86_400, 60)  # in seconds


def with_a_limit(engine: Engine, unit: SchedulingUnit, now: int) -> Iterator[Remedy]:
    def limited(seconds: int) -> SchedulingUnit:
        limit = TimeLimit(seconds * SECOND, seconds * SECOND)
        return replace(
            unit, pods=[replace(pod, lifecycle=pod.lifecycle._replace(time_limit=limit)) for pod in unit.pods]
        )

    if not engine.backfill.for_unit(limited(_LIMITS[0]), now):
        return
    too_long = bisect_left(_LIMITS, True, key=lambda seconds: not engine.backfill.for_unit(limited(seconds), now))
    if not (start := engine.backfill.for_unit(limited(seconds := _LIMITS[too_long - 1]), now)):
        return
    nodes = {grant.node for _, grant in start.assignments}
    owners = sorted({hold.pod.full_name for hold in start.passed if hold.grant.node in nodes})
    advice = (
        f"If {describe_seconds(seconds)} is enough, set activeDeadlineSeconds to at most {seconds}"
        f"{' throughout the gang' * (len(unit.pods) > 1)}, to use the room that is held for {some(owners)}"
    )
    yield replace(starting("limit", advice, start.assignments), change={"activeDeadlineSeconds": seconds})
