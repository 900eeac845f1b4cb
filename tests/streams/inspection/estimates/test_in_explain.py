"""The estimate in an explanation, and the remedy of a time limit."""

import pytest

import topostream
from tests.support.command import EXAMPLES
from tests.support.jobs import gang_settings
from tests.support.logs import added, at, deleted, log_of, stamp, until
from tests.support.teams import gpu_nodes, job, quota
from tests.support.timed import HOUR, MINUTE, timed


@pytest.mark.parametrize("recorded", [False, True])
def test_a_dump(recorded):
    found = topostream.explain("tune", EXAMPLES / "limits.yaml", recorded=recorded).to_dict()["estimate"]

    assert (found["start"], found["rests_on"], found["place"]) == ("2026-01-01T16:00:00Z", ("limits",), 2)


def test_only_a_pod_that_is_on_no_node_has_an_estimate(write):
    pods = timed("x", 1, HOUR), timed("gated", schedulingGates=[{"name": "later"}]), timed("y")
    log = write(log_of(added(0, *gpu_nodes(1, 1), *pods), deleted(10, pods[-1])))

    assert [topostream.explain(name, log).estimate for name in "xy"] == [None, None]
    assert topostream.explain("y", log, at=at(5)).estimate.start == stamp(HOUR)
    gated = topostream.explain("gated", log).estimate
    assert (gated.start, gated.place, gated.unknown) == (None, None, "not-queued")


def test_a_reclaim_that_waits_for_the_borrowers_minimum_running_time(write):
    borrower = job("b", "borrower", 4, terminationGracePeriodSeconds=0)
    log = write(log_of(added(0, *gpu_nodes(1, 4), quota("a", 4, 4), borrower), added(60, job("a", "p", 4))))

    found = topostream.explain("p", log, policy=topostream.Policy(teams={"minRuntime": "1h"}))

    assert found.estimate.start == stamp(HOUR)


@pytest.mark.parametrize("members", [1, 2])
def test_the_longest_limit_with_which_it_would_start_now(write, members):
    def explained(limit=None, blockers_limit=2 * HOUR):
        gang = gang_settings(members, name="g") if members > 1 else None
        pods = [timed(f"p{number}", 1, limit, gang, terminationGracePeriodSeconds=30) for number in range(members)]
        first = added(0, *gpu_nodes(1, 4), timed("blocker", 1, blockers_limit)), added(1, timed("big", 4))
        return topostream.explain("p0", write(log_of(*first, added(20 * MINUTE, *pods), until(20 * MINUTE))))

    (remedy,) = (each for each in explained().remedies if each.kind == "limit")

    assert (remedy.change, remedy.nodes) == ({"activeDeadlineSeconds": 99 * MINUTE}, ("n0",))
    assert "held for default/big" in remedy.message
    assert [explained(minutes * MINUTE).status for minutes in (99, 100)] == ["placed", "waiting"]
    assert "limit" not in [each.kind for each in explained(blockers_limit=None).remedies]
