"""Moves keep each team within its limit, and help the waiting pods in the fair order."""

import pytest

from tests.support import dra
from tests.support.moves import descheduled, moves, reasons, replacement
from tests.support.objects import pooled, replica, running, server
from tests.support.teams import gang_of, gpus_used, job, quota, started


def halves(*teams):
    """A node for each team, whose pod has one of its two GPUs, and another node with one GPU to which it may move."""
    for index, team in enumerate(teams):
        yield from (*pooled(f"n{index}", f"p{index}", "gg"), *pooled(f"spare{index}", f"p{index}", "g"))
        yield replica(f"x{index}", f"n{index}", gpus=[0], namespace=team, nodeSelector={"pool": f"p{index}"})


def gainers(cluster):
    return [line.rpartition(" for ")[2] for line in moves(cluster)]


def test_a_pod_of_a_team_at_its_limit_is_moved_and_its_successor_starts():
    *nodes, victim = halves("a")
    cluster = descheduled(
        *nodes, victim, quota("a", 1, 1), job("b", "big", 2), job("a", "next", created="2020-01-01T00:00:00Z")
    )

    assert moves(cluster) == ["a/x0 moves from n0 to spare0: defragment for b/big"]
    lines = cluster.instant(("DELETED", victim), ("ADDED", replacement(victim, "successor"))) + cluster.wait(60)
    assert "b/big" in started(lines)
    assert gpus_used(cluster) == {"a": 1, "b": 2}
    assert "a/next" not in started(lines)


@pytest.mark.parametrize("pods", [[job("b", "p", 2), job("b", "q", 2)], gang_of("b", "g", 2, 2)], ids=["pods", "gang"])
def test_several_pods_of_a_team_at_its_limit_are_moved_in_one_round(pods):
    cluster = descheduled(*halves("a", "a"), quota("a", 2, 2), *pods)

    assert len(moves(cluster)) == 2
    cluster.wait(120)
    assert gpus_used(cluster) == {"a": 2, "b": 4}


def test_several_pods_with_claims_leave_one_node():
    nodes = *dra.CLASSES, *dra.dra_server("n", "ggg"), *dra.dra_server("spare", "gg")
    big = dra.claiming("big", dra.gpus(3), labels={"quota.scheduling.koordinator.sh/name": "b"})
    cluster = descheduled(
        *nodes,
        quota("default", 2, 2),
        quota("b"),
        *dra.holding("x", "n", "gpu-0", of="x"),
        *dra.holding("y", "n", "gpu-1", of="y"),
        *big,
    )

    assert len(moves(cluster)) == 2


def test_a_move_takes_no_quota_from_its_teams_waiting_pods():
    cluster = descheduled(*halves("a", "a"), quota("a", 0, 6), job("a", "p", 2), job("a", "q", 2))

    assert gainers(cluster) == ["a/p", "a/q"]


def test_nothing_is_moved_for_a_pod_that_waits_for_quota():
    cluster = descheduled(*halves("a"), quota("a", 1), quota("b", 0, 1), job("b", "big", 2))

    assert (moves(cluster), reasons(cluster)["big"]) == ([], "it waits for quota")


@pytest.mark.parametrize(
    ("quotas", "why"),
    [
        ([quota("a", 0, 1)], "the team a is above its limit"),
        ([quota("org", 0, 1), quota("a", parent="org")], "the team org is above its limit"),
        ([quota("a", "lots")], "the quota of its team a cannot be read"),
    ],
)
def test_a_pod_whose_successor_would_lack_quota_stays(quotas, why):
    cluster = descheduled(*halves("a", "a"), *quotas, job("b", "big", 2))

    assert (moves(cluster), reasons(cluster)["x0"]) == ([], f"{why}, so its successor could not start")


def test_the_plans_of_a_round_do_not_together_exceed_a_limit():
    cluster = descheduled(*halves("a", "a"), quota("a", 2), quota("b", 0, 3), job("b", "p", 2), job("b", "q", 2))

    assert gainers(cluster) == ["b/p"]
    cluster.wait(600)
    assert gpus_used(cluster) == {"a": 2, "b": 2}


def test_waiting_pods_are_helped_in_the_fair_order_as_it_changes():
    ahead = *server("other", "g"), running("early", "other", gpus=[0], namespace="b")
    pods = job("b", "p", 2), job("b", "q", 2), job("c", "p", 2), job("c", "q", 2)

    cluster = descheduled(*halves(*"aaa"), quota("a", 3), *ahead, *pods)

    assert gainers(cluster) == ["c/p", "b/p", "c/q"]
