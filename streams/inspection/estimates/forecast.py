"""Runs several forecasts, and makes an estimate of them for each waiting pod."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from math import inf

from streams.allocation import Engine, Event, PodInfo, State, in_fair_order
from streams.inspection.estimates.arrivals import Arrivals, recent_arrivals
from streams.inspection.estimates.estimate import NOTHING_KNOWN, PAST_RUNS, TOO_FAR, UNKNOWN_ENDS, Estimate
from streams.inspection.estimates.future import Future, Start, Starts
from streams.inspection.estimates.lengths import Draw, RunLengths, job_deadline_by, may_know_ends
from streams.inspection.estimates.obstacles import obstacles
from streams.inspection.estimates.wording import goes_by_limits, worded
from streams.model import Pod
from streams.model.instants import SECOND, format_time, read_time

MOST_WORK = 50_000  # for all the forecasts together
_FORECASTS = 5
_CHEAP_TO_COPY = 500  # pods and nodes
_WIDENING = 1.25  # One start in three would be outside the range of so few forecasts.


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
    state, events = engine.state, list(events)
    if not (events or state.count_waiting()):
        return {}
    if not (events or _is_worth_copying(state)):
        places = _places(state, only)
        return {uid: worded(replace(place, unknown=NOTHING_KNOWN)) for uid, place in places.items()}
    recent, present = recent_arrivals(state, now), engine.copy()
    if state.teams.active and not state.decisions_made:  # A state from the history has lost the teams' timers.
        present.reconsider()
    for event in events:
        present.apply(event)
    if not (places := _places(present.state, only)):
        return {}

    # What the engine does at once is the same in all forecasts. A dump's pods have not even been tried yet.
    lengths = RunLengths(present.state)
    first = Future(present, now, lengths, Draw(0, 1), iter(()))
    at_once = first.run((), most_work)
    stuck = obstacles(present, now, lengths, places.keys() - at_once.starts.keys())
    # An affinity may need one of the pods that were ended there, or one that has yet to start.
    hopeless = {uid for uid in stuck if not _has_affinity(present.state.pods[uid].pod)}
    wanted = places.keys() - at_once.starts.keys() - hopeless
    outcomes = list(_outcomes(present, now, lengths, recent, wanted, most_work)) if wanted else []
    found = {}
    for uid, place in places.items():
        estimate = _from_starts(place, uid, outcomes if uid in wanted else [at_once], now)
        if estimate.start and (info := state.pods.get(uid) or present.state.pods.get(uid)):
            deadline = job_deadline_by(read_time(estimate.start, "start"), info.pod, present.state)
            estimate = replace(estimate, job_deadline=format_time(deadline) if deadline else None)
        found[uid] = worded(replace(place, unknown=stuck[uid]) if estimate.unknown and uid in stuck else estimate)
    return found


def _has_affinity(pod: Pod) -> bool:
    return bool(pod.relations and pod.relations.affinity)


def _is_worth_copying(state: State) -> bool:
    """Where no end is known, copies could tell only why a start is unknown. A large cluster is spared that."""
    if len(state.pods) + len(state.ledger.nodes) <= _CHEAP_TO_COPY:
        return True
    is_any_leaving = state.victims or state.ledger.terminating
    return bool(may_know_ends(state) or is_any_leaving or not all(info.tried for info in state.pending()))


def _outcomes(
    present: Engine, now: int, lengths: RunLengths, recent: list[PodInfo], wanted: set[str], most_work: int
) -> Iterator[Starts]:
    """Without past runs, one forecast ends pods at their limits, and another after their grace periods."""
    number = _FORECASTS if lengths.has_past_runs else 2
    arrivals = Arrivals(recent if lengths.has_past_runs else [], present.state, lengths)
    for each in range(number):
        future = Future(present.copy(), now, lengths, Draw(each, number), iter(arrivals))
        yield future.run(wanted, most_work // number)


def _places(state: State, only: Collection[str] | None) -> dict[str, Estimate]:
    queue, found = in_fair_order(state), {}
    lengths, seen = Counter(state.pool_of(info.pod) for info in queue), Counter[str]()
    firsts: dict[str, int] = {}
    for info in queue:
        seen[pool := state.pool_of(info.pod)] += 1
        place = firsts.setdefault(info.starts_with or info.pod.uid, seen[pool])
        if only is None or info.pod.uid in only:
            found[info.pod.uid] = Estimate(place=place, queue_length=lengths[pool])
    return found


def _from_starts(place: Estimate, uid: str, futures: list[Starts], now: int) -> Estimate:
    """The start is that of the middle forecast. One in which the pod did not start counts as the latest."""
    starts = sorted((each.starts.get(uid) for each in futures), key=lambda start: start.time if start else inf)
    known: list[Start] = list(filter(None, starts))
    if not (middle := starts[(len(starts) - 1) // 2]):
        has_run_out = any(each.has_run_out and uid not in each.starts for each in futures)
        return replace(place, unknown=TOO_FAR if has_run_out else UNKNOWN_ENDS)
    rests_on = tuple(sorted(frozenset().union(*(start.rests_on for start in known))))
    widening = _WIDENING if PAST_RUNS in rests_on else 1
    earliest = now if goes_by_limits(rests_on) else now + int((known[0].time - now) / widening)
    latest = now + int((known[-1].time - now) * widening)
    return replace(
        place,
        start=_to_the_second(middle.time, now),
        earliest=_to_the_second(earliest, now),
        latest=_to_the_second(latest, now) if starts[-1] else None,
        seconds_left=(middle.time - now) // SECOND,
        node=middle.node,
        after=middle.after,
        rests_on=rests_on,
    )


def _to_the_second(time: int, now: int) -> str:
    return format_time(max(now, time // SECOND * SECOND))
