"""Pods as they wait, are placed and end."""

import pytest

from streams.allocation import Engine
from streams.model.events import BindFailed, PodEnded
from streams.model.fields import Invalid
from streams.model.pod import read_pod
from streams.model.policy import Policy
from streams.replay.instant import Overlap
from streams.topology.row import NodeRow
from tests.support.objects import ALLOCATED, GPU, RDMA, changed, device, node, pod, running, server
from tests.support.scenario import Cluster, outcome, transcript

FULL = "too few free gpu devices"


def priority_class(name, value, **more):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
        **more,
    }


class TestQueue:
    def test_priority_then_age_then_namespace_and_name(self):
        early, late = "2025-01-01T00:00:00Z", "2025-06-01T00:00:00Z"
        pods = (
            pod("a", created=late, namespace="z"),
            pod("c", created=late),
            pod("b", created=late),
            pod("old", created=early),
            pod("urgent", created=late, priority=5),
        )

        assert Cluster(node()).add(*pods) == ["urgent -> a", "old -> a", "b -> a", "c -> a", "z/a -> a"]

    def test_a_pod_that_cannot_be_placed_does_not_block_the_next(self):
        assert Cluster(*server("a", "g")).add(pod("big", {GPU: 2}, priority=9), pod("small", {GPU: 1})) == [
            "big waits: too few installed gpu devices",
            "small -> a gpu 0",
        ]

    def test_priority_comes_from_the_class_wherever_it_stands_in_the_instant(self):
        pods = pod("a", priorityClassName="low"), pod("b"), pod("c", priorityClassName="system-node-critical")
        classes = priority_class("low", 1), priority_class("usual", 5, globalDefault=True)

        assert Cluster(node()).add(*pods, *classes) == ["c -> a", "b -> a", "a -> a"]

    def test_a_missing_class_is_reported(self):
        cluster = Cluster(node())

        assert cluster.add(pod("x", priorityClassName="gone")) == ["x -> a"]
        assert "no PriorityClass 'gone'" in cluster.problems[0].cause

    def test_gated_and_terminating_pods_are_left_alone(self):
        cluster = Cluster(node())
        leaving = changed(pod("leaving"), "metadata.deletionTimestamp", "2026-01-01T00:00:00Z")

        assert cluster.add(pod("gated", schedulingGates=[{"name": "quota"}]), leaving) == []
        assert cluster.modify(pod("gated")) == ["gated -> a"]


class TestRetry:
    @pytest.mark.parametrize(
        ("change", "expected"),
        [
            (("DELETED", running("old")), "x -> a gpu 0"),
            (("MODIFIED", changed(running("old"), "status.phase", "Failed")), "x -> a gpu 0"),
            (("MODIFIED", device("a", "gg")), "x -> a gpu 1"),
            (("ADDED", node("b", room={GPU: 1})), "x -> b"),
            (("MODIFIED", pod("x", {"cpu": 1})), "x -> a"),
        ],
    )
    def test_a_waiting_pod_is_placed_as_soon_as_room_appears(self, change, expected):
        cluster = Cluster(*server("a", "gG"), running("old", gpus=[0]))

        assert cluster.add(pod("x", {GPU: 1})) == [f"x waits: {FULL}"]
        assert cluster.instant(change) == [expected]

    def test_a_terminating_pod_still_holds_its_devices(self):
        old = running("old", gpus=[0])
        cluster = Cluster(*server("a", "g"), old, pod("x", {GPU: 1}))

        assert cluster.modify(changed(old, "metadata.deletionTimestamp", "2026-01-01T00:00:00Z")) == []

    def test_unschedulable_is_repeated_only_when_the_causes_change(self):
        cluster = Cluster(*server("a", "g"), running("old", gpus=[0]), pod("idle", nodeName="a"))

        assert cluster.add(pod("x", {GPU: 1})) == [f"x waits: {FULL}"]
        assert cluster.delete(pod("idle")) == []
        assert cluster.modify(pod("x", {GPU: 1}, labels={"new": "label"})) == []
        assert cluster.add(*server("b", "g"), running("other", "b", gpus=[0])) == []
        assert cluster.modify(node("b", unschedulable=True)) == [f"x waits: cordoned, {FULL}"]
        assert cluster.last.rejections == {"cordoned": 1, FULL: 1}
        assert cluster.last.message == f"No node can take {GPU} 1: cordoned on 1 node; {FULL} on 1 node."
        assert cluster.delete(node("b")) == [f"x waits: {FULL}"]

    def test_room_that_is_no_news_to_waiting_pods_has_no_node_scored_for_them(self):
        nodes = [item for number in range(30) for item in server(f"n{number}", "g")]
        small = [pod(f"small-{number}", {"cpu": "1m"}, nodeName=f"n{number}") for number in range(30)]
        cluster = Cluster(
            *nodes, *(pod(f"huge-{number}", {GPU: 2, "memory": 1 + number}) for number in range(50)), *small
        )
        before = cluster.engine.counters.nodes_scored

        assert cluster.instant(("DELETED", small[3]), ("ADDED", pod("more", {"cpu": "2m"}, nodeName="n3"))) == []
        assert cluster.engine.counters.nodes_scored == before
        assert cluster.engine.counters.device_states_checked == 1

    def test_nodes_in_one_state_are_checked_once(self):
        servers = (item for number in range(200) for item in server(f"n{number}"))
        cluster = Cluster(*servers, pod("x", {GPU: 1, RDMA: 1}))

        assert cluster.engine.counters.device_states_checked == 1


class TestRecordedHistory:
    def test_every_pending_pod_is_ours(self):
        assert outcome(pod("x", schedulerName="default-scheduler"), node()) == "-> a"

    @pytest.mark.parametrize(
        ("end", "reason"),
        [
            (("DELETED", pod("x")), "deleted"),
            (("MODIFIED", changed(pod("x"), "status.phase", "Succeeded")), "finished"),
        ],
    )
    def test_our_choice_outlives_the_recorded_binding_and_is_undone_once(self, end, reason):
        cluster = Cluster(*server("a", "g"), *server("b", "g"))

        assert cluster.add(pod("x", {GPU: 1})) == ["x -> a gpu 0"]
        assert cluster.modify(running("x", "b", gpus=[0])) == []
        assert cluster.add(pod("y", {GPU: 1})) == ["y -> b gpu 0"]
        assert cluster.instant(end) == [f"x leaves a: {reason}"]
        assert cluster.last.devices == cluster.decisions[0].devices
        assert cluster.delete(pod("x")) == []

    def test_a_pod_that_we_never_reserved_gets_no_unreserve(self):
        cluster = Cluster(*server("a", "g"), running("old", gpus=[0]), pod("x", {GPU: 2}))

        assert cluster.delete(running("old"), pod("x")) == []

    def test_a_pod_first_seen_on_our_gpu_counts_too_and_is_noted(self):
        cluster = Cluster(*server("a", "gg"), pod("ours", {GPU: 1}))
        cluster.add(running("beside", gpus=[1]), running("theirs", gpus=[0]), pod("x", {GPU: 1}))

        assert cluster.overlaps == [Overlap("a", "default/theirs", ("default/ours",))]
        assert cluster.delete(pod("ours")) == ["ours leaves a: deleted"]
        assert cluster.delete(pod("theirs")) == ["x -> a gpu 0"]

    def test_a_typed_deletion_needs_only_the_name(self):
        cluster = Cluster(node(), pod("x"))

        assert cluster.delete({"kind": "Pod", "metadata": {"name": "x"}}) == ["x leaves a: deleted"]

    def test_the_deletion_of_a_nodes_predecessor_leaves_it_be(self):
        old, new = (changed(node(), "metadata.uid", uid) for uid in ("old", "new"))
        cluster = Cluster(old)
        cluster.instant(("ADDED", new), ("DELETED", old))

        assert cluster.add(pod("x")) == ["x -> a"]


class TestUnreadableObjects:
    def test_a_bound_pod_fences_its_whole_node_until_it_is_readable(self):
        cluster = Cluster(node(), pod("garbled", {"cpu": "lots"}, nodeName="a"))

        assert cluster.add(pod("x")) == ["x waits: node fenced"]
        assert "default/garbled" in cluster.last.message
        assert "'lots' is not a quantity" in cluster.problems[0].cause
        assert cluster.modify(pod("garbled", {"cpu": 1}, nodeName="a")) == ["x -> a"]

    def test_a_bad_update_does_not_free_a_reserved_pods_devices(self):
        cluster = Cluster(*server("a", "g"), pod("first", {GPU: 1}), pod("second", {GPU: 1}))

        assert cluster.modify(pod("first", {GPU: "0.5"})) == []
        assert "whole number" in cluster.problems[0].cause

    @pytest.mark.parametrize("allocation", ["", "[]", '{"gpu":[]}', '{"gpu":[{"minor":0}]}', '{"gpu":[{"minor":"x"}]}'])
    def test_an_allocation_that_accounts_for_nothing_fences_the_type(self, allocation):
        old = pod("old", {GPU: 1}, {ALLOCATED: allocation}, nodeName="a")

        assert outcome(pod("x", {GPU: 1}), *server(), old) == "waits: gpu fenced"

    def test_a_node_takes_no_pods(self):
        cluster = Cluster(node())
        cluster.modify(node(room={"cpu": "many"}))

        assert cluster.add(pod("x")) == ["x waits: unreadable Node object"]

    @pytest.mark.parametrize(
        ("bad", "cause"),
        [
            (changed(device(), "spec.devices.1.minor", 0), "gpu minor 0 is listed twice"),
            (changed(device("a", "nn"), "spec.devices.1.vfGroups.0.vfs.0.busID", "0000:00:00.1"), "listed twice"),
            (changed(device(), "spec.devices.0.health", "fine"), "health must be true or false"),
            (device(annotations={"scheduling.koordinator.sh/gpu-partitions": "{"}), "not valid JSON"),
            (changed(device(), "spec.devices.0.type", "GPU"), "type must be a lower-case word"),
            (device("a", "g" * 257), "257 devices; the limit is 256"),
            (device("a", "nn", vfs=16_385), "the limit is 32,768"),
        ],
    )
    def test_a_device_is_not_replaced_by_node_totals(self, bad, cause):
        cluster = Cluster(node(room={GPU: 8}), bad)

        assert cause in cluster.problems[0].cause
        assert cluster.add(pod("gpu", {GPU: 1}), pod("plain")) == ["gpu waits: unreadable Device object", "plain -> a"]


class TestEngineAlone:
    """Without the stand-in cluster, as on a live one."""

    def engine(self):
        engine = Engine(Policy())
        engine.apply(NodeRow("a").with_node(node()).with_device(device("a", "gg")))
        return engine

    def after(self, engine, *events):
        for each in events:
            engine.apply(read_pod(each) if isinstance(each, dict) else each)
        return [transcript(decision) for decision in engine.tick(0)]

    def test_only_our_pods_are_placed(self):
        assert self.after(self.engine(), pod("ours"), pod("theirs", schedulerName="other")) == ["ours -> a"]

    def test_the_echo_of_a_bind_is_the_same_grant_and_an_old_version_cannot_undo_it(self):
        engine = self.engine()

        assert self.after(engine, pod("x", {GPU: 1})) == ["x -> a gpu 0"]
        assert self.after(engine, running("x", gpus=[0]), pod("x", {GPU: 1})) == []
        assert self.after(engine, PodEnded("uid-x", "deleted")) == ["x leaves a: deleted"]

    def test_the_api_server_has_the_last_word(self):
        engine = self.engine()
        self.after(engine, pod("x", {GPU: 1}))

        assert self.after(engine, running("x", gpus=[1]), pod("y", {GPU: 1})) == [
            "x leaves a: bound-elsewhere",
            "y -> a gpu 0",
        ]

    def test_a_failed_bind_backs_off_longer_each_time_and_tries_another_node_first(self):
        engine, now = self.engine(), 0
        engine.apply(NodeRow("b").with_node(node("b")).with_device(device("b", "gg")))
        engine.apply(read_pod(pod("x", {GPU: 1})))
        tried, pauses = [], []
        for _ in range(4):
            (reserve,) = engine.tick(now)
            engine.apply(BindFailed("uid-x", reserve.id, now))
            engine = Engine(Policy(), engine.rows.all())
            assert [transcript(each) for each in engine.tick(now)] == [f"x leaves {reserve.node}: bind-failed"]
            assert engine.tick(engine.next_timer - 1) == []
            tried.append(reserve.node)
            pauses.append((engine.next_timer - now) / 1e6)
            now = engine.next_timer

        assert (tried, pauses) == (["a", "b", "a", "a"], [1, 2, 4, 8])

    def test_only_the_outcome_of_the_present_grant_frees_it(self):
        engine = self.engine()
        self.after(engine, pod("x", {GPU: 2}), pod("y", {GPU: 1}))

        assert self.after(engine, BindFailed("uid-x", "default/9", 0)) == []
        assert self.after(engine, running("x", gpus=[0, 1]), BindFailed("uid-x", "default/1", 0)) == []

    def test_a_tick_is_bounded(self):
        engine = self.engine()
        for number in range(5):
            engine.apply(read_pod(pod(f"p{number}")))

        assert [len(engine.tick(0, limit=2)) for _ in range(3)] == [2, 2, 1]
        assert not engine.busy

    def test_rows_of_another_format_are_refused(self):
        with pytest.raises(Invalid, match="format 99"):
            Engine(Policy(), {"engine": {"v": 99}})
