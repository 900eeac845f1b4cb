"""A claim that several pods share counts once, and is reclaimed with all of them."""

from tests.support import dra
from tests.support.teams import job, quota, reclaimed, started


def sharing(team, count, gpus):
    claim = dra.resource_claim(f"{team}-gpus", dra.gpus(gpus), namespace=team)
    return claim, *(dra.with_claims(job(team, f"j{index}", {}), f"{team}-gpus") for index in range(count))


def test_all_the_pods_of_a_borrowed_claim_are_reclaimed():
    cluster = dra.on(*dra.dra_server("n", "gg"), quota("a", 1), quota("b", 1), *sharing("a", 3, 2))

    assert sorted(reclaimed(cluster.add(*sharing("b", 1, 1)))) == ["a/j0", "a/j1", "a/j2"]
    assert started(cluster.wait(30)) == ["b/j0"]
