"""Each check of test_properties.py passes a small log, and fails on it once one safeguard is taken out."""

from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.support.objects import MODEL, event
from tests.support.sabotage import SABOTAGE
from tests.support.team_promises import TeamChecker
from tests.support.team_runs import check_log
from tests.support.team_workloads import CALM
from tests.support.teams import NON_PREEMPTIBLE, gpu_nodes, job, quota


def one(team, name, gpus=1, **options):
    return job(team, name, gpus, kind="Job", terminationGracePeriodSeconds=30, **options)


def many(team, count, **options):
    return [one(team, f"j{index}", **options) for index in range(count)]


def log_of(*steps):
    """One node has four GPUs. The steps are 5 s apart, and each adds its objects, or deletes those that it has seen."""
    steps = [[*gpu_nodes(1, 4, labels={MODEL: "A100"}), *steps[0]], *steps[1:]]
    instants = [
        [event(item, "DELETED" if any(item in each for each in steps[:at]) else "ADDED", 5 * at) for item in step]
        for at, step in enumerate(steps)
    ]
    teams = {"reclaim": "guarantee", "half_life": timedelta(), "min_runtime": timedelta()}
    policy = {"teams": teams, "hold_after": None}
    return SimpleNamespace(instants=[*instants, [event(None, "TICK", CALM)]], policy=policy, calm_from=5 * len(steps))


HALVES = quota("a", 2), quota("b", 2)
AT_THE_LIMIT = log_of([quota("a", 0, 2), *many("a", 3)], many("a", 1))
TOO_MUCH_FOR_BOTH = log_of([*HALVES, one("a", "x", 4)], [one("b", "y", 3)])
LOGS = {
    "limits": (AT_THE_LIMIT, "passes the limit of a"),
    "unlent": (log_of([quota("a", 1, lends=False), *many("b", 4)]), "passes the unlent guarantee"),
    "quota-hints": (AT_THE_LIMIT, "waits, though it fits"),
    "fair-order": (
        log_of([quota("a", weight=1), quota("b", weight=1), *many("a", 5)], [one("b", "x")], many("a", 1)),
        "starts before b/x, which is ahead by what is borrowed",
    ),
    "reclaim": (log_of([*HALVES, *many("a", 4)], [one("b", "x")]), "has not reclaimed"),
    "own-guarantee": (TOO_MUCH_FOR_BOTH, "reclaims beyond its guarantee"),
    "victims-guarantee": (
        log_of(
            [quota("a", 2), quota("b", 2), *many("a", 3), one("c", "z", labels=NON_PREEMPTIBLE)], [one("b", "x", 2)]
        ),
        "is not above its guarantee",
    ),
    "guarantee-against-priority": (log_of([*HALVES, *many("a", 4)], [one("b", "x", 3, priority=9)]), "takes a below"),
    "nomination": (
        log_of([quota("b", 2), *many("a", 4)], [one("b", "x", 2)], [one("c", "y", 4, priority=9)]),
        "has not started after its reclaim",
    ),
    "quiet": (log_of([*HALVES, one("c", "z", 4, labels=NON_PREEMPTIBLE)], [one("b", "x")]), "timers rang"),
}


@pytest.mark.parametrize("safeguard", LOGS)
def test_a_check_fails_without(safeguard):
    log, complaint = LOGS[safeguard]
    assert check_log(log)["starts"]

    with SABOTAGE[safeguard](), pytest.raises(AssertionError, match=complaint):
        check_log(log)


def test_teams_that_reclaim_beyond_their_guarantees_never_come_to_rest():
    unchecked = patch.object(TeamChecker, "take")  # It would object to the first reclaim.
    with unchecked, SABOTAGE["own-guarantee"](), pytest.raises(AssertionError, match="does not come to rest"):
        check_log(TOO_MUCH_FOR_BOTH)
