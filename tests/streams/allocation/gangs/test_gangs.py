"""Pods that start together."""

import json

import pytest

from tests.support.jobs import (
    GANG,
    POD_GROUP,
    ZONE,
    away_from,
    fabric,
    gang,
    gang_settings,
    gathered,
    near,
    pod_group,
    running_member,
    successor,
    term,
)
from tests.support.objects import GPU, PERCENT, RDMA, VF, changed, device, node, owned, pod, running, server
from tests.support.pipeline import Pipeline, fail_bind
from tests.support.scenario import Cluster, placed

PART = "room for only part of the gang"


def servers(names, layout="g"):
    return [item for name in names for item in server(name, layout)]


class TestStart:
    @pytest.mark.parametrize(
        ("labels", "annotations", "objects"),
        [
            ({}, gang_settings(2, name="job"), []),
            ({POD_GROUP: "job"}, {}, [pod_group("job", 2)]),
            ({f"{POD_GROUP}/name": "job", f"{POD_GROUP}/min-available": "2"}, {}, []),
            ({POD_GROUP: "job", f"{POD_GROUP}/min-available": "2"}, gang_settings(9, name="other"), []),
            ({}, gang_settings(9, name="job"), [pod_group("job", 2)]),
        ],
    )
    def test_each_way_to_declare_one(self, labels, annotations, objects):
        cluster = Cluster(*server("a", "gg"), *objects)

        assert cluster.add(pod("x", {GPU: 1}, annotations, labels=labels)) == [
            "x waits: gang incomplete: 1 of 2 members"
        ]
        assert cluster.add(pod("y", {GPU: 1}, annotations, labels=labels)) == ["x -> a gpu 0", "y -> a gpu 1"]
        assert cluster.last.to_dict()["gang"] == "default/job"

    def test_members_wait_for_their_pod_group(self):
        cluster = Cluster(node(), pod("x", labels={POD_GROUP: "job"}))

        assert "has no PodGroup" in cluster.last.message
        assert cluster.add(pod_group("job", 1)) == ["x -> a"]

    def test_a_name_holds_within_one_namespace(self):
        first, second = gang("job", 2, {})

        assert not placed(Cluster(node(), first, changed(second, "metadata.namespace", "lab")).opening)

    def test_one_that_does_not_fit_takes_nothing_and_blocks_nobody(self):
        cluster = Cluster(*servers("ab"), *gang("job", 3))

        assert cluster.opening == [f"job-{rank} waits: {PART}" for rank in range(3)]
        assert "room for 3 like default/job-0 at once, and there is room for at most 2" in cluster.last.message
        assert cluster.add(pod("single", {GPU: 1})) == ["single -> a gpu 0"]

    def test_two_that_each_need_most_of_the_cluster_take_turns(self):
        first, second = gang("one", 3), gang("two", 3)
        cluster = Cluster(*servers("abcd"), *first[:2], *second[:2])

        assert sorted(placed(cluster.add(first[2], second[2]))) == ["one-0", "one-1", "one-2"]
        assert sorted(placed(cluster.delete(*first))) == ["two-0", "two-1", "two-2"]

    @pytest.mark.parametrize(("vfs", "starts"), [(2, False), (3, True)])
    def test_members_count_against_each_others_vfs(self, vfs, starts):
        cluster = Cluster(*server("a", "gggn", vfs=vfs), *gang("job", 3, {GPU: 1, RDMA: 1}, settings=VF))

        assert len(placed(cluster.opening)) == 3 * starts
        assert starts or "free VF" in cluster.last.message

    def test_members_beyond_the_minimum_follow_as_room_allows(self):
        cluster = Cluster(*servers("abc"), *gang("job", 5, minimum=2))

        assert list(placed(cluster.opening)) == ["job-0", "job-1", "job-2"]
        assert cluster.add(*server("d", "g")) == ["job-3 -> d gpu 0"]

    def test_the_minimum_may_be_met_without_a_member_that_fits_nowhere(self):
        huge = gang("job", 1, {GPU: 8}, minimum=2)

        assert list(placed(Cluster(*servers("ab"), *huge, *gang("job", 3, minimum=2)[1:]).opening)) == [
            "job-1",
            "job-2",
        ]

    def test_a_small_member_does_not_take_the_only_room_of_a_large_one(self):
        small, large = gang("job", 2, {PERCENT: 50})[0], gang("job", 2, {GPU: 2})[1]
        cluster = Cluster(*server("a", "gg"), *server("b", "g"), small, large)

        assert placed(cluster.opening) == {"job-0": "b", "job-1": "a"}

    def test_the_reason_names_the_member_that_blocks_it(self):
        first, second = gang("job", 2)
        cluster = Cluster(*servers("ab"), first, changed(second, "spec.nodeSelector", {"disk": "ssd"}))

        assert not placed(cluster.opening)
        assert "default/job-1" in cluster.decisions[0].message
        assert "node selector not matched" in cluster.decisions[0].message

    def test_a_gated_member_does_not_count_until_it_is_let_go(self):
        first, second = gang("job", 2)
        cluster = Cluster(*servers("ab"), first, changed(second, "spec.schedulingGates", [{"name": "quota"}]))

        assert "1 more are gated" in cluster.last.message
        assert len(placed(cluster.modify(second))) == 2

    def test_members_that_shun_each_other_need_a_node_each(self):
        members = gang("job", 3, labels={"app": "job"}, affinity=away_from(term("job")))
        cluster = Cluster(*servers("ab", "gggg"), *members)

        assert not placed(cluster.opening)
        assert sorted(placed(cluster.add(*server("c", "g"))).values()) == ["a", "b", "c"]

    def test_members_that_want_each_other_start_in_the_zone_that_holds_them_all(self):
        zones = {"a": "1", "b": "2", "c": "2"}
        nodes = [item for name, zone in zones.items() for item in (node(name, labels={ZONE: zone}), device(name, "g"))]
        members = gang("job", 2, labels={"app": "job"}, affinity=near(term("job", ZONE)))

        assert sorted(placed(Cluster(*nodes, *members).opening).values()) == ["b", "c"]

    @pytest.mark.parametrize(
        ("settings", "named"),
        [
            (gang_settings("two"), "min-available"),
            (gang_settings(-1), "negative"),
            (gang_settings(waiting_time="10"), "waiting-time"),
            (gang_settings(match_policy="always"), "match-policy"),
            (gang_settings(groups="default/other"), "groups"),
            (gang_settings(network_topology_spec="{"), "network-topology-spec"),
            (gang_settings(network_topology_spec='{"gatherStrategies":[]}'), "gatherStrategies"),
        ],
    )
    def test_a_setting_that_cannot_be_read_is_named(self, settings, named):
        cluster = Cluster(*servers("a"), *gang("job", 1, settings=settings))

        assert cluster.opening == ["job-0 waits: invalid gang"]
        assert named in cluster.last.message


class TestGroups:
    BOTH = gang_settings(groups=json.dumps(["default/master", "default/worker"]))

    def test_neither_starts_until_both_are_whole(self):
        cluster = Cluster(*servers("abc"), *gang("master", 1, settings=self.BOTH))
        first, second = gang("worker", 2, settings=self.BOTH)

        assert "default/worker, which starts with default/master, has no members yet" in cluster.last.message
        assert not placed(cluster.add(first))
        assert sorted(placed(cluster.add(second))) == ["master-0", "worker-0", "worker-1"]

    def test_neither_starts_until_both_fit(self):
        cluster = Cluster(
            *servers("ab"), *gang("master", 1, settings=self.BOTH), *gang("worker", 2, settings=self.BOTH)
        )

        assert not placed(cluster.opening)
        assert len(placed(cluster.add(*server("c", "g")))) == 3

    @pytest.mark.parametrize("more", [{}, gathered()])
    @pytest.mark.parametrize("in_the_way", [[], [running("x", "a", gpus=[0]), running("y", "b", gpus=[0])]])
    def test_one_gangs_spare_member_does_not_take_the_others_room(self, more, in_the_way):
        options = {"settings": self.BOTH | more, "priority": 5}
        cluster = Cluster(*fabric("ab"), *in_the_way)
        lines = cluster.add(*gang("master", 2, minimum=1, **options), *gang("worker", 1, **options))

        assert sorted(placed(lines + cluster.wait(30))) == ["master-0", "worker-0"]

    def test_a_lost_master_is_repaired_while_its_workers_run(self):
        (master,), workers = gang("master", 1, settings=self.BOTH), gang("worker", 2, settings=self.BOTH)
        cluster = Cluster(*servers("abc"), master, *workers, pod("rival", {GPU: 1}))

        assert list(placed(cluster.delete(master) + cluster.add(successor(master)))) == ["master-0"]
        assert not placed(cluster.delete(successor(master)))
        assert list(placed(cluster.delete(*workers))) == ["rival"]
        assert not cluster.engine.state.holds.queued
        assert not cluster.engine.state.gangs.progress

    def test_a_worker_does_not_preempt_its_master(self):
        workers = gang("worker", 2, settings=self.BOTH, priority=5)
        cluster = Cluster(*servers("abc"), *gang("master", 1, settings=self.BOTH), *workers)
        cluster.instant(("DELETED", workers[1]), ("DELETED", node("c")))

        assert cluster.add(successor(workers[1])) == ["worker-1 waits: too few free gpu devices"]

    def test_the_reason_names_a_master_that_cannot_join_its_workers(self):
        master = gang("master", 1, {}, settings=self.BOTH, nodeSelector={"role": "cpu"})
        workers = gang("worker", 2, settings=self.BOTH | gathered())
        cluster = Cluster(*fabric("ab"), node("z", labels={"role": "cpu"}), *master, *workers)

        assert (
            "in the BlockLayer ab for 2 of the 3 that it needs, but then not for default/master-0"
            in cluster.last.message
        )


@pytest.mark.parametrize(
    ("policy", "one_more", "one_of_two_lost"),
    [("once-satisfied", True, True), ("waiting-and-running", True, False), ("only-waiting", False, False)],
)
class TestMatchPolicies:
    def test_a_later_member(self, policy, one_more, one_of_two_lost):
        *first, third, fourth, fifth, sixth = gang("job", 7, {}, minimum=3, settings=gang_settings(match_policy=policy))
        cluster = Cluster(node(), *first)

        assert bool(placed(cluster.add(third))) == one_more
        assert len(placed(cluster.add(fourth, fifth, sixth))) == (3 if one_more else 4)

    def test_one_replacement_for_two_lost_members(self, policy, one_more, one_of_two_lost):
        members = gang("job", 3, {}, settings=gang_settings(match_policy=policy))
        cluster = Cluster(node(), *members)
        cluster.delete(*members[:2])

        assert bool(placed(cluster.add(successor(members[0])))) == one_of_two_lost


class TestRepair:
    def test_a_lost_members_room_is_kept_for_its_replacement(self):
        members = gang("job", 2)
        cluster = Cluster(*servers("ab"), *members, pod("rival", {GPU: 1}))

        assert cluster.delete(members[1]) == ["job-1 leaves b: deleted"]
        assert cluster.add(successor(members[1])) == ["job-1 -> b gpu 0"]

    def test_two_replacements_on_one_node_each_find_their_room(self):
        members = gang("job", 4)
        cluster = Cluster(*server("a", "gggg"), *members, pod("rival", {GPU: 1}))
        cluster.delete(*members[:2])

        assert list(placed(cluster.add(successor(members[0])) + cluster.add(successor(members[1])))) == [
            "job-0",
            "job-1",
        ]

    def test_a_new_launcher_does_not_use_up_a_workers_room(self):
        workers, launcher = gang("job", 2, minimum=3), pod("launcher", {"cpu": 1}, gang_settings(3, name="job"))
        cluster = Cluster(*servers("ab"), *workers, launcher, pod("rival", {GPU: 1}))
        assert placed(cluster.opening) == {"job-0": "a", "job-1": "b", "launcher": "a"}
        cluster.instant(("DELETED", workers[1]), ("DELETED", launcher), ("MODIFIED", node("a", unschedulable=True)))

        assert placed(cluster.add(successor(launcher)) + cluster.add(successor(workers[1]))) == {
            "launcher": "b",
            "job-1": "b",
        }

    def test_it_goes_before_a_starving_gang_that_waits_for_its_end(self):
        members = gang("job", 2)
        cluster = Cluster(*servers("ab"), *members, *gang("next", 2))
        cluster.wait(700)
        cluster.delete(members[1])

        assert list(placed(cluster.add(successor(members[1])))) == ["job-1"]
        assert sorted(cluster.engine.state.holds.queued) == ["uid-next-0", "uid-next-1"]

    def test_a_starving_spare_member_takes_the_place_of_a_lost_one(self):
        members = gang("job", 3, minimum=2)
        cluster = Cluster(*servers("abc"), running("x", gpus=[0]), *members)
        cluster.wait(700)
        cluster.modify(changed(members[0], "metadata.deletionTimestamp", "2026-01-01T00:12:12Z"))

        assert list(placed(cluster.delete(members[0]))) == ["job-2"]

    @pytest.mark.parametrize(("owner", "goes_alone"), [("first", True), ("second", False), (None, False)])
    def test_after_all_have_succeeded_only_the_same_job_goes_on(self, owner, goes_alone):
        *members, last = gang("job", 3, {}, minimum=2)
        members = [owned(each, "first", "Job") for each in members]
        cluster = Cluster(node(), *members)
        cluster.modify(*(changed(each, "status.phase", "Succeeded") for each in members))

        assert bool(placed(cluster.add(owned(last, owner, "Job") if owner else last))) == goes_alone

    def test_room_that_no_replacement_claims_is_let_go(self):
        members = gang("job", 2)
        cluster = Cluster(*servers("ab"), *members, pod("rival", {GPU: 1}))
        cluster.delete(members[1])

        assert not placed(cluster.wait(29))
        assert "is held for default/job-1" in cluster.last.message
        assert cluster.wait(1) == ["rival -> b gpu 0"]

    @pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
    def test_only_a_member_that_failed_is_missed(self, phase):
        members = gang("job", 2)
        cluster = Cluster(*servers("ab"), *members, pod("rival", {GPU: 1}))

        assert ("rival" in placed(cluster.modify(changed(members[1], "status.phase", phase)))) == (phase == "Succeeded")

    def test_nothing_is_kept_once_all_have_gone(self):
        members = gang("job", 2)
        cluster = Cluster(*servers("ab"), *members, pod("rival", {GPU: 1}))
        cluster.delete(members[0])

        assert "rival" in placed(cluster.delete(members[1]))
        assert not cluster.engine.state.holds.queued

    def test_a_new_run_under_the_same_name_starts_whole_again(self):
        members = gang("job", 2, {})
        cluster = Cluster(node(), *members)
        cluster.delete(*members)

        assert cluster.add(successor(members[0])) == ["job-0 waits: gang incomplete: 1 of 2 members"]

    def test_members_that_are_found_bound_count(self):
        first = running_member("job", 0, "a", 2, gpus=[0])

        assert Cluster(*servers("ab"), first, gang("job", 2)[1]).opening == ["job-1 -> b gpu 0"]

    def test_a_member_that_fails_to_bind_keeps_its_room(self):
        pipeline = Pipeline()
        pipeline.publish("ADDED", *servers("ab"), *gang("job", 2), pod("rival", {GPU: 1}))
        pipeline.run()

        assert fail_bind(pipeline, "job-1") == ["job-1 leaves b: bind-failed"]
        pipeline.restart()
        assert pipeline.run() == ["job-1 -> b gpu 0"]

    def test_a_half_bound_gang_is_reported_after_its_waiting_time(self):
        members = gang("job", 2, settings={GANG + "waiting-time": "2m"})
        cluster = Cluster(*servers("ab"), *members)
        cluster.instant(("DELETED", node("b")), ("DELETED", members[1]), ("ADDED", successor(members[1])))

        assert cluster.wait(119) == []
        assert cluster.wait(1) == ["job-1 waits: gang half bound past its waiting time"]
        assert "only 1 of 2 members (default/job-0)" in cluster.last.message
        assert "too few free gpu devices" in cluster.last.message
        assert placed(cluster.add(*server("c", "g"))) == {"job-1": "c"}
