"""Replays the seeded logs of teams past their checker.

usage: python -m tests.support.team_runs FIRST [COUNT [SECONDS]]

Without COUNT it shows one seed's transcript. After SECONDS no further seed is begun.
"""

import sys
import time
from collections import Counter
from itertools import takewhile

from streams.allocation import Engine
from streams.model.instants import SECOND, read_time
from streams.model.policy import Policy
from streams.replay.replay import Replay
from tests.support.scenario import record, transcript
from tests.support.team_promises import TeamChecker
from tests.support.team_workloads import CALM, TeamLog

MOST_STEPS_IN_AN_INSTANT = 600
MOST_EVICTIONS_AT_REST = 2  # of one pod, which may start in room that a pod of another team then reclaims
_HOLDS = "earmark/", "hold/", "quota/"


class Watched(Engine):
    """Fails where an instant would never end."""

    def __init__(self, policy):
        super().__init__(policy)
        self._steps, step = Counter(), self._upkeep.step
        self._upkeep.step = lambda now: self._count(now) or step(now)

    def tick(self, now, *limit):
        self._count(now)
        return super().tick(now, *limit)

    def _count(self, now):
        self._steps[now] += 1
        assert self._steps[now] < MOST_STEPS_IN_AN_INSTANT, "an instant never ends"


def holds_in(rows):
    found = {key: rows.get(key) for key in rows.all_keys() if key.startswith(_HOLDS)}
    return {
        key: row if "pod" in row else row | {"pod": rows.get(f"pod/{key.partition('/')[2]}")["object"]}
        for key, row in found.items()
    }


def instants_of(log):
    """Yields the engine after each instant, with its second, its events and its decisions."""
    replay = Replay(policy := Policy(**log.policy), _refuse)
    replay.engine = Watched(policy)
    by_time = {read_time(events[0]["time"], "time"): events for events in log.instants}
    for instant in replay.run([[record(each) for events in log.instants for each in events]]):
        yield replay.engine, (instant.time - min(by_time)) / SECOND, by_time.get(instant.time, ()), instant.decisions


def check(seed, is_shown=False):
    """Gives how often each case came up. Raises AssertionError, with the seed, if a promise was broken."""
    try:
        return check_log(log := TeamLog(seed), is_shown) + Counter(f"seeds with {each}" for each in log.features)
    except AssertionError as error:
        raise AssertionError(f"seed {seed}, {error}") from error


def check_log(log, is_shown=False):
    second, timers, evictions = 0, set(), Counter()
    checker = TeamChecker(log.policy)
    try:
        for engine, second, events, decisions in instants_of(log):
            if is_shown:
                print(*(f"{second:g} {each}" for each in (*map(_brief, events), *map(transcript, decisions))), sep="\n")
            checker.take(second, events, [each.to_dict() for each in decisions], holds_in(engine.rows))
            if second > log.calm_from:
                timers.update([engine.next_timer] if second > log.calm_from + CALM / 2 else ())
                evictions.update(each.pod for each in decisions if each.type == "evict")
                again = [name for name, count in evictions.items() if count > MOST_EVICTIONS_AT_REST]
                assert not again, f"the cluster does not come to rest, but evicts {again} again and again"
        period, wakings = log.policy["hold_after"], len(timers)
        assert wakings <= 2 + (3 * CALM / 2 / period.total_seconds() if period else 0), (
            f"timers rang {wakings} times at rest"
        )
    except Exception as error:
        raise AssertionError(f"at {second:g} s: {error!r}") from error
    return checker.counts


def _refuse(problem):
    assert "shrink in proportion" in str(problem) or "no parent" in str(problem) or "no node" in str(problem), problem


def _brief(event):
    if not (item := event.get("object")):
        return "TICK"
    metadata, spec = item["metadata"], item["spec"]
    details = {
        "ElasticQuota": (spec, metadata.get("annotations")),
        "Node": (spec, item.get("status", {}).get("allocatable")),
    }
    if item["kind"] == "Pod" and event["type"] == "ADDED":
        shown = [value for key, value in spec.items() if key not in ("containers", "schedulerName")]
        details["Pod"] = (
            spec["containers"][0]["resources"]["limits"],
            *shown,
            list(metadata["annotations"].values()),
            "ownerReferences" in metadata,
        )
    name = f"{metadata.get('namespace', '')}/{metadata['name']}"
    return f"{event['type']} {item['kind']} {name} {metadata.get('labels', '')} {details.get(item['kind'], '')}"


def main(first, count=0, seconds=float("inf")):
    if not count:
        print(TeamLog(first).policy)
        return not check(first, is_shown=True)
    counts, end = Counter(), time.monotonic() + seconds
    for seed in takewhile(lambda _: time.monotonic() < end, range(first, first + count)):
        counts["seeds"] += 1
        try:
            counts += check(seed)
        except AssertionError as error:
            print(error, flush=True)
            counts["failures"] += 1
    print(f"{counts.pop('seeds'):,} seeds, {counts['failures']} failures:", dict(sorted(counts.items())))
    return bool(counts["failures"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
