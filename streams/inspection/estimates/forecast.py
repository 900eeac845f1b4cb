"""Runs several forecasts, and makes an estimate of them for each waiting pod."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from math import inf

from streams.allocation import Engine, Event, State, in_fair_order
from streams.inspection.estimates.arrivals import recent_arrivals, repeated
from streams.inspection.estimates.estimate import LIMITS, TERMINATIONS, TOO_FAR, UNKNOWN_ENDS, Estimate
from streams.inspection.estimates.future import Future, Start, departure_of
from streams.inspection.estimates.lengths import Draw, RunLengths
from streams.inspection.estimates.obstacles import obstacles
from streams.inspection.estimates.wording import worded
from streams.model.instants import SECOND, format_time

MOST_WORK = 15_000  # for all the forecasts together
_FORECASTS = 5


def forecast(
    engine: Engine,
    now: int,
    only: Collection[str] | None = None,
    events: Iterable[Event] = (),
    most_work: int = MOST_WORK,
) -> dict[str, Estimate]:
    """An estimate for each waiting pod, by UID. The engine is not changed.

    With `only` it stops once those pods have started, which changes none of their estimates. `events` are applied to
    the copies first.
    """
    if not ((events := list(events)) or engine.state.count_waiting()):
        return {}
    recent, present = recent_arrivals(engine.state, now), engine.copy()
    for event in events:
        present.apply(event)
    places = {uid: place for uid, place in _places(present.state).items() if only is None or uid in only}
    if not places:
        return {}
    # What the engine does at once is the same in all forecasts. A dump's pods have not even been tried yet.
    lengths = RunLengths(present.state)
    first = Future(present, now, lengths, Draw(0, 1), iter(()))
    first.settle()
    stuck = obstacles(present, now, lengths, places.keys() - first.starts.keys())
    futures = [first]
    if wanted := places.keys() - first.starts.keys() - stuck.keys():
        ending = [each for each in recent if departure_of(each, present, lengths, each.started_at, Draw(0, 1))]
        number, recent = (_FORECASTS, ending) if lengths.has_past_runs else (2, [])
        futures = []
        for each in range(number):
            futures.append(Future(present.copy(), now, lengths, Draw(each, number), repeated(recent, present.state)))
            futures[-1].run(wanted, most_work // number)
            del futures[-1].engine
    return {
        uid: worded(
            replace(place, unknown=stuck[uid])
            if uid in stuck
            else _from_starts(place, uid, [first] if uid in first.starts else futures, now),
            now,
        )
        for uid, place in places.items()
    }


def _places(state: State) -> dict[str, Estimate]:
    queue, found = in_fair_order(state), {}
    lengths, seen = Counter(state.pool_of(info.pod) for info in queue), Counter[str]()
    firsts: dict[str, int] = {}
    for info in queue:
        seen[pool := state.pool_of(info.pod)] += 1
        place = firsts.setdefault(info.starts_with or info.pod.uid, seen[pool])
        found[info.pod.uid] = Estimate(place=place, queue_length=lengths[pool])
    return found


def _from_starts(place: Estimate, uid: str, futures: list[Future], now: int) -> Estimate:
    """The start is that of the middle forecast. One in which the pod did not start counts as the latest."""
    starts = sorted((each.starts.get(uid) for each in futures), key=lambda start: start.time if start else inf)
    known: list[Start] = list(filter(None, starts))
    if not (middle := starts[(len(starts) - 1) // 2]):
        has_run_out = any(each.has_run_out and uid not in each.starts for each in futures)
        return replace(place, unknown=TOO_FAR if has_run_out else UNKNOWN_ENDS)
    rests_on = frozenset().union(*(start.rests_on for start in known))
    # A limit says only when a pod will have ended, and not how much sooner it may.
    earliest = now if middle.rests_on & {LIMITS, TERMINATIONS} == middle.rests_on != frozenset() else known[0].time
    return replace(
        place,
        start=_to_the_second(middle.time, now),
        earliest=_to_the_second(earliest, now),
        latest=_to_the_second(known[-1].time, now) if starts[-1] else None,
        seconds_left=(middle.time - now) // SECOND,
        node=middle.node,
        after=middle.after,
        rests_on=tuple(sorted(rests_on)),
    )


def _to_the_second(time: int, now: int) -> str:
    return format_time(max(now, time // SECOND * SECOND))
