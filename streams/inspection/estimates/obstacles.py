"""Finds the waiting pods that would not start even if every pod with a known end were gone, and why."""

from collections.abc import Collection

from streams.allocation import Diagnosis, Engine, SchedulingUnit
from streams.inspection.estimates.estimate import NEVER_FITS, SERVICES, UNKNOWN_ENDS
from streams.inspection.estimates.future import departure_of, end_pods, placed_pods
from streams.inspection.estimates.lengths import Draw, RunLengths
from streams.model.services import is_service


def obstacles(engine: Engine, now: int, lengths: RunLengths, uids: Collection[str]) -> dict[str, str]:
    """By UID. It ends more and more pods on a copy, and asks the engine after each step."""
    engine = engine.copy()
    state, steps = engine.state, {"": list[str](), UNKNOWN_ENDS: [], SERVICES: []}
    for info in placed_pods(state):
        if info.pod.gang and state.gangs[info.pod.gang.name].count_waiting():  # The waiting members need it.
            continue
        has_an_end = departure_of(info, engine, lengths, now, Draw(0, 1))
        steps["" if has_an_end else SERVICES if is_service(info.pod) else UNKNOWN_ENDS].append(info.pod.uid)
    found = {uid: NEVER_FITS for uid in uids if uid in state.queue}
    for reason, ending in steps.items():
        if not (left := [uid for uid in found if found[uid] == NEVER_FITS]) or (reason and not ending):
            continue
        end_pods(engine, ending)
        engine.observe(now)
        fits: dict[object, bool] = {}
        for uid in left:
            info = state.pods[uid]
            if (key := info.starts_with or engine.pod_placer.equivalence_key(info.pod)) not in fits:
                fits[key] = _could_start(engine, engine.unit_of(uid), now)
            if fits[key]:
                found[uid] = reason
    return {uid: reason for uid, reason in found.items() if reason}


def _could_start(engine: Engine, unit: SchedulingUnit, now: int) -> bool:
    if not isinstance(engine.unit_placer.place(unit), Diagnosis):
        return True
    if not engine.policy.preemption or engine.unit_placer.prefilter(unit):
        return False
    reclaimed = engine.try_reclaiming(unit, now)
    return bool((reclaimed and (reclaimed.found or reclaimed.matures_at)) or engine.try_preempting(unit, now))
