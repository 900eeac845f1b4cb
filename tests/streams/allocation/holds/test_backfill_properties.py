"""The promises about backfill, over seeded logs. Set SEEDS for more."""

import os
from collections import Counter
from datetime import timedelta
from random import Random

import pytest

from streams.model import Policy
from streams.model.instants import SECOND, read_time
from tests.support.objects import GPU
from tests.support.properties import decisions_of, decisions_with_restarts, run
from tests.support.timed import timed_log

SEEDS = range(int(os.environ.get("SEEDS", "8")))
POLICY = Policy(hold_after=timedelta(minutes=2))
MIXED = {"liars": 0.2, "unknown": 0.3, "priorities": (0, 0, 0, 0, 5)}


def follow(seed):
    """Goes by the log's own objects, the decisions and the rows of holds. Yields each case that comes up."""
    instants = timed_log(seed, 50)
    specs = {each["object"]["metadata"]["uid"]: each["object"]["spec"] for events in instants[1:] for each in events}
    running, promised = {}, {}  # by UID: a node and the latest end; the time by which a held pod must start
    for engine, instant in run(instants, POLICY):
        for each in instant.decisions:
            assert each.type != "evict", f"seed {seed}: {each.pod} is evicted, although every limit is true"
            if each.type == "unreserve":
                del running[each.uid]
            elif each.type == "reserve":
                stay = specs[each.uid]["activeDeadlineSeconds"] + specs[each.uid]["terminationGracePeriodSeconds"]
                running[each.uid] = each.node, read_time(each.time, "time") + stay * SECOND
                yield "backfilled" if "backfilled" in engine.rows.get(f"pod/{each.uid}") else "started"
        for name in "abc":
            asked = (
                specs[uid]["containers"][0]["resources"]["limits"][GPU] for uid, on in running.items() if on[0] == name
            )
            assert sum(map(int, asked)) <= 4, f"seed {seed}: {name} is overcommitted"
        keys = (key for key in engine.rows.all_keys() if key.startswith("earmark/"))
        holds = {key.partition("/")[2]: engine.rows.get(key) for key in keys}
        holds = {uid: row for uid, row in holds.items() if row["purpose"] == "starving"}
        for uid, row in holds.items():
            blockers = (
                each for other in holds.values() if other["owner"] == row["owner"] for each in other["blockers"]
            )
            due = max((running[each][1] for each in blockers if each in running), default=None)
            assert due, f"seed {seed}: {uid} waits, although its room is free"
            assert due <= promised.setdefault(uid, due), f"seed {seed}: the start of {uid} has been put off"
        for uid in promised.keys() - holds.keys():
            assert uid in running or not engine.rows.get(f"pod/{uid}"), f"seed {seed}: {uid} has lost its hold"
            del promised[uid]
        yield from ["several holds"] * (len({row["owner"] for row in holds.values()}) > 1)


def test_with_true_limits_no_held_pod_is_put_off_and_nobody_is_evicted():
    counts = Counter(case for seed in SEEDS for case in follow(seed))

    assert min(counts["backfilled"], counts["several holds"]) >= len(SEEDS)


def test_that_check_fails_if_a_pod_may_stay_too_long(monkeypatch):
    monkeypatch.setattr("streams.allocation.holds.backfill._lendable_until", lambda *_: 2**62)

    with pytest.raises(AssertionError, match="put off"):
        Counter(case for seed in SEEDS for case in follow(seed))


@pytest.mark.parametrize("seed", SEEDS[::7])
def test_an_engine_restored_at_any_point_decides_as_one_that_never_stopped(seed):
    instants = timed_log(seed, 36, **MIXED)

    assert decisions_with_restarts(instants, POLICY) == decisions_of(instants, POLICY)


@pytest.mark.parametrize("seed", SEEDS[1::5])
def test_the_order_within_an_instant_changes_nothing(seed):
    instants, rng = timed_log(seed, **MIXED), Random(seed)

    assert decisions_of([rng.sample(each, len(each)) for each in instants], POLICY) == decisions_of(instants, POLICY)
