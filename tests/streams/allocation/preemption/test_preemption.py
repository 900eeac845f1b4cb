"""Pods of a higher priority make room for themselves."""

import json

import pytest

from connectors.topics.messages import OUTCOMES
from tests.support.jobs import ZONE, away_from, fabric, gang, gathered, near, running_member, spread, term, thing
from tests.support.moves import blocked_by, descheduled, in_the_way
from tests.support.objects import (
    GPU,
    PERCENT,
    RDMA,
    SAME_PCIE,
    VF,
    budget,
    changed,
    device,
    node,
    pod,
    replica,
    running,
    server,
)
from tests.support.pipeline import Pipeline
from tests.support.scenario import Cluster, placed, preempted

FULL = "too few free gpu devices"


def urgent(asked=None, annotations=None, name="urgent", priority=100, **options):
    return pod(name, asked or {GPU: 1}, annotations, priority=priority, **options)


def victims(item, *cluster, **policy):
    return preempted(Cluster(*cluster, **policy).add(item))


def test_the_room_is_held_until_the_victim_has_ended():
    cluster = Cluster(*server("a", "gg"), replica("low", gpus=[0]))

    assert cluster.add(urgent({GPU: 2})) == ["low is preempted on a for urgent", "urgent waits: held room not yet free"]
    assert cluster.add(pod("thief", {GPU: 1})) == [f"thief waits: {FULL}"]
    assert "free room on a is held for default/urgent" in cluster.last.message
    assert cluster.wait(29) == ["urgent -> a gpu 0,1", f"low waits: {FULL}"]


def test_the_decision_has_no_destination():
    cluster = Cluster(*server("a", "g"), running("low", gpus=[0]), urgent())
    decision = cluster.decisions[0].to_dict()

    assert (decision["reason"], decision["for"], decision["dryRun"]) == ("preempt", "default/urgent", False)
    assert "to" not in decision


@pytest.mark.parametrize(
    ("item", "policy"),
    [
        (urgent(priority=0), {}),
        (urgent(preemptionPolicy="Never"), {}),
        (urgent(), {"preemption": False}),
        (urgent({GPU: 2}), {}),
        (urgent({GPU: 1, "cpu": 65}), {}),
        (urgent({GPU: 1, RDMA: 100}, SAME_PCIE), {}),
        (urgent(nodeSelector={"disk": "ssd"}), {}),
        (urgent(affinity=near(term("low"))), {}),
    ],
    ids=["equal", "never", "off", "too few", "no cpu", "not aligned", "not admitted", "needs its victim"],
)
def test_nothing_is_evicted(item, policy):
    assert victims(item, *server("a", "g n"), running("low", gpus=[0], labels={"app": "low"}), **policy) == []


def test_a_manifest_gets_its_preemption_policy_from_its_class():
    classes = [
        thing("PriorityClass", name, "scheduling.k8s.io/v1", value=9, preemptionPolicy=name)
        for name in ("Never", "PreemptLowerPriority")
    ]
    cluster = Cluster(*server("a", "g"), running("low", gpus=[0]), *classes)

    assert preempted(cluster.add(pod("x", {GPU: 1}, priorityClassName="Never"))) == []
    assert preempted(cluster.add(pod("w", {GPU: 1}, priorityClassName="Never", priority=9))) == []
    assert preempted(cluster.add(pod("y", {GPU: 1}, priorityClassName="PreemptLowerPriority"))) == ["low"]


@pytest.mark.parametrize(
    "guard",
    [
        {"labels": {"quota.scheduling.koordinator.sh/preemptible": "false"}},
        {"annotations": {"kubernetes.io/config.mirror": "x"}},
    ],
)
def test_some_pods_are_never_victims(guard):
    assert victims(urgent(), *server("a", "g"), replica("low", gpus=[0], **guard)) == []


class TestChoice:
    def test_the_lowest_go_before_the_fewest(self):
        halves = (running(name, "b", gpus=[0], share=50, priority=1) for name in "xy")
        cluster = *server("a", "g"), *server("b", "g"), running("whole", "a", gpus=[0], priority=2), *halves

        assert victims(urgent(), *cluster) == ["x", "y"]

    def test_among_equals_the_fewest_go(self):
        singles = (running(f"s{minor}", gpus=[minor]) for minor in (0, 1))

        assert victims(urgent({GPU: 2}), *server("a", "gggg"), *singles, running("pair", gpus=[2, 3])) == ["pair"]

    def test_shares_are_cleared_from_one_gpu(self):
        shares = {"a0": 0, "a1": 0, "a2": 0, "b0": 1, "b1": 1}
        pods = (running(name, gpus=[minor], share=30) for name, minor in shares.items())

        assert victims(urgent(), *server("a", "gg"), *pods) == ["b0", "b1"]

    def test_no_more_shares_go_than_are_needed(self):
        pods = (running(name, gpus=[0], share=30) for name in "xyz")

        assert len(victims(urgent({PERCENT: 60}), *server("a", "g"), *pods)) == 2

    def test_the_victim_is_the_one_beside_the_free_nic(self):
        pods = (
            running("far", gpus=[0], priority=-5),
            running("beside", gpus=[1]),
            running("keeps", nics=[0], priority=200),
        )

        assert victims(urgent({GPU: 1, RDMA: 100}, SAME_PCIE), *server("a", "gn | gn"), *pods) == ["beside"]

    def test_a_vf_is_freed(self):
        cluster = Cluster(*server("a", "n", vfs=1), pod("holder", {RDMA: 1}, VF), pod("idle", {"cpu": 1}, priority=-9))

        assert preempted(cluster.add(urgent({RDMA: 1}, VF))) == ["holder"]
        assert cluster.wait(30) == ["holder leaves a: evicted", "urgent -> a rdma 0"]

    def test_the_one_that_has_run_least_goes(self):
        old, young = (
            changed(running(name, gpus=[minor]), "status.startTime", f"2025-12-{day}T00:00:00Z")
            for name, minor, day in (("old", 0, 10), ("young", 1, 30))
        )

        assert victims(urgent(), *server("a", "gg"), old, young) == ["young"]

    def test_a_budget_is_spared_if_it_can_be(self):
        guarded = replica("guarded", gpus=[0], labels={"app": "db"}), budget("db", {"app": "db"}, minAvailable=1)
        dearer = running("dearer", "b", gpus=[0], priority=50)

        assert victims(urgent(), *server("a", "g"), *guarded, *server("b", "g"), dearer) == ["dearer"]
        assert victims(urgent(), *server("a", "g"), *guarded) == ["guarded"]

    def test_a_pod_that_is_ending_anyway_is_waited_for(self):
        ending = changed(running("ending", gpus=[0]), "metadata.deletionTimestamp", "2026-01-01T00:00:20Z")
        cluster = Cluster(*server("a", "gg"), ending, running("low", gpus=[1]))

        assert cluster.add(urgent()) == ["urgent waits: held room not yet free"]
        assert cluster.delete(ending) == ["urgent -> a gpu 0"]

    def test_a_pod_that_repels_it_is_a_victim(self):
        loner = running("loner", affinity=away_from(term("web")))

        assert victims(urgent(labels={"app": "web"}), *server("a", "g"), loner, running("bystander")) == ["loner"]


class TestWhileTheVictimEnds:
    def test_two_preemptors_do_not_count_on_one_victim(self):
        cluster = Cluster(*server("a", "gg"), running("x", gpus=[0]), running("y", gpus=[1]))

        assert sorted(preempted(cluster.add(urgent(), urgent(name="second")))) == ["x", "y"]
        assert sorted(placed(cluster.wait(30))) == ["second", "urgent"]

    def test_two_preemptors_share_a_large_victim(self):
        cluster = Cluster(*server("a", "ggg"), running("pair", gpus=[0, 1], priority=-1), running("y", gpus=[2]))

        assert preempted(cluster.add(urgent(), urgent(name="second"))) == ["pair"]
        assert sorted(placed(cluster.wait(30))) == ["second", "urgent"]

    def test_a_still_higher_priority_takes_over_the_room(self):
        cluster = Cluster(*server("a", "g"), running("low", gpus=[0]), urgent())

        assert preempted(cluster.add(urgent(name="top", priority=200))) == []
        assert list(placed(cluster.wait(30))) == ["top"]

    def test_room_that_the_descheduler_made_for_a_lower_priority_is_taken_over(self):
        cluster = descheduled(*blocked_by(in_the_way()))
        lines = cluster.add(urgent({GPU: 2})) + cluster.wait(100)

        assert (placed(lines), preempted(lines)) == ({"urgent": "a", "x": "b"}, [])

    def test_the_victims_replacement_may_not_break_the_preemptors_spread(self):
        zones = {"a": ("1", "g"), "b": ("2", "gg"), "c": ("2", "g")}
        nodes = [
            each
            for name, (zone, layout) in zones.items()
            for each in (node(name, labels={ZONE: zone}), device(name, layout))
        ]
        web = {"labels": {"app": "web"}}
        cluster = Cluster(*nodes, running("other", gpus=[0], priority=500), replica("low", "b", gpus=[0], **web))
        cluster.add(urgent({GPU: 2}, topologySpreadConstraints=[spread("web")], **web))

        assert not placed(cluster.add(pod("low-2", {GPU: 1}, **web)))
        assert "topology spread of a pod with held room" in cluster.last.rejections
        assert placed(cluster.wait(30))["urgent"] == "b"

    def test_the_room_is_let_go_with_its_preemptor(self):
        cluster = Cluster(*server("a", "gg"), running("low", gpus=[0]), urgent({GPU: 2}), pod("small", {GPU: 1}))

        assert cluster.delete(urgent()) == ["small -> a gpu 1"]

    def test_after_a_refusal_another_victim_is_chosen(self):
        pipeline = Pipeline()
        pipeline.publish(
            "ADDED", *server("a", "gg"), running("x", gpus=[0]), running("y", gpus=[1], priority=1), urgent()
        )
        assert preempted(pipeline.run()) == ["x"]
        outcome = {"type": "evict-failed", "uid": "uid-x", "plan": pipeline.decisions()[0].plan}

        pipeline.send([(OUTCOMES, "uid-x", json.dumps(outcome | {"refused": False}).encode())])
        assert preempted(pipeline.run()) == ["x"], "it was never asked"
        pipeline.send([(OUTCOMES, "uid-x", json.dumps(outcome | {"plan": pipeline.decisions()[-1].plan}).encode())])
        assert preempted(pipeline.run()) == ["y"]


class TestGangs:
    def members(self, minimum, **options):
        return [running_member("job", rank, on, minimum, gpus=[0], **options) for rank, on in enumerate("abc")]

    def test_a_spare_member_goes_alone(self):
        assert len(victims(urgent(), *fabric("abc"), *self.members(2))) == 1

    def test_otherwise_the_whole_gang_goes(self):
        assert victims(urgent(), *fabric("abc"), *self.members(3)) == ["job-0", "job-1", "job-2"]

    def test_more_than_the_spares_takes_the_whole_gang(self):
        cluster = Cluster(*fabric("abc"), *self.members(2))

        assert preempted(cluster.add(*gang("top", 2, priority=9))) == ["job-0", "job-1", "job-2"]

    def test_one_large_spare_member_may_make_room_for_two(self):
        pods = [running_member("job", rank, "abc"[rank], 2, gpus=gpus) for rank, gpus in enumerate([[0], [0, 1], [0]])]
        cluster = Cluster(*fabric("ac"), *server("b", "gg"), *pods)

        assert preempted(cluster.add(*gang("top", 2, priority=9))) == ["job-1"]

    def test_a_single_pod_goes_before_a_whole_gang(self):
        assert victims(urgent(), *fabric("abcd"), *self.members(3), running("single", "d", gpus=[0])) == ["single"]

    def test_a_gang_with_a_member_that_may_not_go_stays(self):
        first, *others = self.members(3)

        assert victims(urgent(), *fabric("abc"), changed(first, "spec.priority", 500), *others) == []

    def test_a_gang_preempts_only_if_all_of_it_then_fits(self):
        cluster = Cluster(*fabric("ab"), running("x", "a", gpus=[0]), running("y", "b", gpus=[0]))

        assert preempted(cluster.add(*gang("big", 3, priority=9))) == []
        assert preempted(cluster.add(*gang("job", 2, priority=9))) == ["x", "y"]
        assert sorted(placed(cluster.wait(30))) == ["job-0", "job-1"]

    def test_a_gang_clears_the_block_that_costs_least(self):
        pods = (running(f"on-{name}", name, gpus=[0]) for name in "abcdg")
        cluster = Cluster(*fabric("abc def g"), *pods)

        assert preempted(cluster.add(*gang("job", 3, settings=gathered(), priority=9))) == ["on-d"]
        assert not placed(cluster.add(pod("thief", {GPU: 1})))
        assert sorted(placed(cluster.wait(30)).values()) == ["d", "e", "f"]

    def test_a_preempted_gang_comes_back_whole(self):
        cluster = Cluster(*fabric("abc"), *self.members(3), urgent())

        assert list(placed(cluster.wait(30))) == ["urgent"]
        assert len(placed(cluster.delete(urgent()))) == 3


def test_a_victim_with_no_grace_period_ends_in_the_same_instant():
    cluster = Cluster(node(room={"pods": 1}), running("low", terminationGracePeriodSeconds=0))

    assert cluster.add(pod("urgent", priority=1))[-1] == "urgent -> a"
