"""A gang that fits is placed, and one that is not placed is told no more than the search knows."""

from collections import Counter
from itertools import product
from random import Random

import pytest

from streams.allocation.gangs import gang_placer
from streams.allocation.gangs.arrangements import Effort
from tests.support.jobs import BLOCK, HOST, ZONE, away_from, gang_settings, gathered, network, term
from tests.support.mixed_gangs import mixed, tight_gang
from tests.support.objects import GPU, JOINT, RATIO, RDMA, SHARED, device, node, pod, server
from tests.support.scenario import Cluster, placed, preempted

GAVE_UP = "gang search gave up"


@pytest.mark.parametrize("times", [1, 4])
def test_a_gang_that_fits_only_in_certain_combinations_starts(times):
    assert len(placed(Cluster(*tight_gang(times)).opening)) == 13 * times


@pytest.mark.parametrize("priority", [-1, 0], ids=["preemption", "a hold"])
def test_room_is_cleared_for_it_too(priority):
    blocker = pod("blocker", {GPU: 8}, nodeName="n1", priority=priority)
    bystander = pod("bystander", {"memory": "1Gi"}, nodeName="n1", priority=priority)
    cluster = Cluster(*tight_gang(), blocker, bystander)
    assert preempted(cluster.opening) == ["blocker"] * -priority
    if not priority:
        cluster.wait(600)

    assert not placed(cluster.add(pod("thief", {"cpu": 8})))
    assert len(placed(cluster.delete(blocker))) == 13


def test_members_with_nics_are_packed_too():
    sizes = 3, 3, 2, 2, 2, 2
    members = mixed(*({GPU: size, RDMA: 100 * size} for size in sizes), settings=JOINT)
    cluster = Cluster(*server("a", "gn " * 7), *server("b", "gn " * 7), *members)

    assert sorted(Counter(placed(cluster.opening).values()).values()) == [3, 3]
    assert {each.alignment for each in cluster.decisions} == {"pcie"}


def test_a_search_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(gang_placer, "Effort", lambda: Effort(steps=5))
    cluster = Cluster(*tight_gang())

    assert cluster.last.rejections == {GAVE_UP: 3}
    assert cluster.last.message.startswith("The gang default/mix may fit, but the search gave up")


def test_a_gang_of_too_many_kinds_is_not_searched_and_says_so():
    members = mixed(*({"cpu": f"{33_000 + rank}m"} for rank in range(65)))

    assert Cluster(*(node(f"n{n}") for n in range(64)), *members).last.rejections == {GAVE_UP: 64}


def test_equal_members_that_might_fit_on_other_gpus_are_not_told_that_they_cannot():
    halves = {RATIO: 100, SHARED: 2}

    assert Cluster(*server("a", "ggg"), *mixed(halves, halves, halves)).last.rejections == {GAVE_UP: 1}


class Case:
    """A small random gang, and whether it fits, found by trying every node for every member."""

    def __init__(self, seed, rule):
        rng = Random(seed)
        self.rule, self.has_devices = rule, rng.random() < 0.5
        kinds = [(rng.randint(0, 3), rng.randint(1, 8), rng.random() < 0.3) for _ in range(rng.randint(1, 5))]
        self.members = [rng.choice(kinds) for _ in range(6)]
        self.minimum = len(self.members) - (rule == "spares")
        # Each node is cut to about the size of some members, so that most cases only just fit, or only just do not.
        self.nodes = []
        for part in self.members[:2], self.members[2:3], self.members[3 : self.minimum]:
            gpus, cpus = (max(1, sum(each[n] for each in part) + rng.choice([-1, 0, 0, 0, 1])) for n in (0, 1))
            self.nodes.append((gpus, cpus, rng.choice("xxxy")))
        rng.shuffle(self.nodes)

    def objects(self):
        yield network()
        for index, (gpus, cpus, zone) in enumerate(self.nodes):
            labels = {ZONE: zone, "block": zone, "spine": "s"}
            yield node(f"n{index}", room={GPU: gpus, "cpu": cpus}, labels=labels)
            yield from [device(f"n{index}", "g" * gpus)] * self.has_devices
        settings = gang_settings(self.minimum, name="mix") | (gathered(BLOCK) if self.rule == "gathered" else {})
        for rank, (gpus, cpus, is_shy) in enumerate(self.members):
            rules = {"labels": {"app": "shy"}, "affinity": away_from(term("shy", self.rule))}
            options = rules if is_shy and self.rule in (HOST, ZONE) else {}
            yield pod(f"mix-{rank}", {"cpu": cpus} | ({GPU: gpus} if gpus else {}), settings, **options)

    def allows(self, places):
        taken = [(member, place) for member, place in zip(self.members, places, strict=True) if place is not None]
        for index, (gpus, cpus, _) in enumerate(self.nodes):
            here = [member for member, place in taken if place == index]
            if sum(each[0] for each in here) > gpus or sum(each[1] for each in here) > cpus:
                return False
        if self.rule == "gathered":
            return len({self.nodes[place][2] for _, place in taken}) == 1
        shy = [self.nodes[place][2] if self.rule == ZONE else place for member, place in taken if member[2]]
        return len(taken) >= self.minimum and (self.rule not in (HOST, ZONE) or len(set(shy)) == len(shy))

    def fits(self):
        places = [0, 1, 2, *[None] * (self.rule == "spares")]
        return any(map(self.allows, product(places, repeat=len(self.members))))


def verdict(case):
    cluster = Cluster(*case.objects())
    if nodes := placed(cluster.opening):
        places = (nodes.get(f"mix-{rank}") for rank in range(len(case.members)))
        assert case.allows([name and int(name[1:]) for name in places])
        return "placed"
    if GAVE_UP in cluster.last.rejections:
        return "gave up"
    assert not case.fits()
    return "no room"


@pytest.mark.parametrize("rule", ["none", "spares", "gathered", HOST, ZONE])
def test_it_agrees_with_brute_force(rule):
    verdicts = Counter(verdict(Case(seed, rule)) for seed in range(60))

    # Only a rule that spans nodes leaves the search unsure.
    assert verdicts.keys() - ({"gave up"} if rule == ZONE else set()) == {"placed", "no room"}
