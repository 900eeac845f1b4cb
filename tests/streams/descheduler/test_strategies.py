"""What each strategy moves, and that the promised gain follows."""

import pytest

from tests.support.moves import blocked_by, descheduled, has_plans, in_the_way, moves, reasons
from tests.support.objects import (
    GPU,
    MEMORY,
    PERCENT,
    RDMA,
    SAME_PCIE,
    VF,
    changed,
    device,
    node,
    owned,
    pod,
    replica,
    running,
    server,
)

COST = "scheduling.koordinator.sh/eviction-cost"
NOWHERE = "the pods in its way cannot all be placed elsewhere, as well aligned"


class TestDefragment:
    def test_a_whole_move(self):
        cluster = descheduled(*blocked_by(in_the_way()))

        assert cluster.opening == [
            "big waits: too few free gpu devices, too few installed gpu devices",
            "x moves from a to b: defragment for big",
            "big waits: held room not yet free",
        ]
        assert cluster.last.message == "Room is held for the pod on a, and is free after the end of default/x."
        assert cluster.wait(29) == []
        assert cluster.wait(1) == ["big -> a gpu 0,1", "x -> b gpu 0"]
        assert cluster.last.uid != "uid-x"
        assert cluster.wait(3600) == []
        assert not has_plans(cluster.engine)

    def test_the_fewest_moves_beat_the_cheapest(self):
        cheap = [replica(f"cheap-{n}", "a", gpus=[n], annotations={COST: "-5"}) for n in (0, 1)]
        dear = replica("dear", "b", gpus=[0, 1], annotations={COST: "900"})
        servers = *server("a", "gggg"), *server("b", "gggg"), *server("c", "gg")

        cluster = descheduled(*servers, *cheap, dear, pod("big", {GPU: 4}))

        assert [line.partition(" to ")[0] for line in moves(cluster)] == ["dear moves from b"]

    @pytest.mark.parametrize(
        ("x", "y"),
        [
            ({"annotations": {COST: "2"}}, {"annotations": {COST: "1"}, "priority": 9}),
            ({"annotations": {COST: "nonsense"}}, {"annotations": {COST: "-1"}}),
            ({"priority": 2}, {"priority": 1}),
            ({}, {"share": 50}),
            ({"created": "2025-01-01T00:00:00Z"}, {"created": "2025-06-01T00:00:00Z"}),
        ],
    )
    def test_the_cheaper_pod_moves(self, x, y):
        pods = replica("x", "a", gpus=[0], **x), replica("y", "b", gpus=[0], **y), pod("big", {GPU: 2})

        assert moves(descheduled(*server("a", "gg"), *server("b", "gg"), *pods)) == [
            "y moves from b to a: defragment for big"
        ]

    def test_the_time_that_a_pod_waited_is_not_work_that_a_move_would_lose(self):
        x = replica("x", "a", gpus=[0], created="2025-06-01T00:00:00Z")
        y = owned(pod("y", {GPU: 1}, created="2025-01-01T00:00:00Z"), "y")
        cluster = descheduled(*server("a", "gg"), *server("b", "gg"), x, running("other", "a", gpus=[1]), y)
        cluster.delete(running("other", "a", gpus=[1]))

        lines = cluster.add(pod("big", {GPU: 2})) + cluster.wait(60)

        assert "y moves from b to a: defragment for big" in lines

    def test_shares_are_packed_together_on_their_own_node(self):
        halves = replica("x", gpus=[0], share=50), replica("y", gpus=[1], share=50, priority=1)
        cluster = descheduled(*server("a", "gg"), *halves, pod("whole", {GPU: 1}))

        assert moves(cluster) == ["x moves from a to a: defragment for whole"]
        assert cluster.wait(30) == ["whole -> a gpu 0", "x -> a gpu 1"]

    @pytest.mark.parametrize("asked", [{PERCENT: 70}, {MEMORY: "50Gi"}])
    def test_for_a_share(self, asked):
        shares = replica("x", "a", gpus=[0], share=40), running("y", "b", gpus=[0], share=60)
        cluster = descheduled(*server("a", "g"), *server("b", "g"), *shares, pod("share", asked))

        assert moves(cluster) == ["x moves from a to b: defragment for share"]
        assert cluster.wait(30) == ["share -> a gpu 0", "x -> b gpu 0"]

    @pytest.mark.parametrize(("nics", "hints"), [(100, {}), (1, VF)])
    def test_for_a_gpu_beside_its_nic(self, nics, hints):
        pair = pod("pair", {GPU: 1, RDMA: nics}, SAME_PCIE | hints)
        cluster = descheduled(*server("a", "gn | g"), replica("x", gpus=[0]), pair)

        assert moves(cluster) == ["x moves from a to a: defragment for pair"]
        assert cluster.wait(30) == ["pair -> a gpu 0 rdma 0 (pcie)", "x -> a gpu 1"]

    def test_for_cpus(self):
        hog = replica("hog", "a", more={"cpu": 60})
        cluster = descheduled(*server("a", "g"), node("b"), hog, pod("job", {GPU: 1, "cpu": 8}))

        assert moves(cluster) == ["hog moves from a to b: defragment for job"]

    def test_on_node_totals_alone(self):
        x = owned(pod("x", {GPU: 1}, nodeName="a"), "x")
        cluster = descheduled(node("a", room={GPU: 2}), node("b", room={GPU: 1}), x, pod("big", {GPU: 2}))

        assert moves(cluster) == ["x moves from a to b: defragment for big"]

    def test_two_victims_do_not_count_on_one_destination(self):
        pods = replica("x", gpus=[0]), replica("y", gpus=[1]), running("half", "c", gpus=[0, 1], share=50)
        cluster = descheduled(*server("a", "gg"), *server("b", "g"), *server("c", "gg"), *pods, pod("big", {GPU: 2}))

        assert (moves(cluster), reasons(cluster)["big"]) == ([], NOWHERE)

    def test_a_picky_victim_chooses_first(self):
        picky = replica("y", gpus=[1], nodeSelector={"kubernetes.io/hostname": "b"})
        servers = *server("a", "gg"), *server("b", "g"), *server("c", "g")

        assert moves(descheduled(*servers, replica("x", gpus=[0]), picky, pod("big", {GPU: 2}))) == [
            "x moves from a to c: defragment for big",
            "y moves from a to b: defragment for big",
        ]

    def test_no_victim_loses_its_alignment(self):
        aligned = replica("x", gpus=[0], nics=[0])
        cluster = descheduled(*server("a", "ggn"), *server("b", "g | n"), aligned, pod("big", {GPU: 2}))

        assert (moves(cluster), reasons(cluster)["x"]) == ([], "no other node has room for it, as well aligned")

    def test_a_node_that_would_not_take_the_waiting_pod_is_not_emptied(self):
        items = [
            changed(each, "spec.unschedulable", True) if each == node("a") else each
            for each in blocked_by(in_the_way())
        ]

        assert moves(descheduled(*items)) == []

    def test_nothing_moves_for_a_pod_that_is_about_to_fit(self):
        ending = changed(replica("ending", "c", gpus=[0]), "metadata.deletionTimestamp", "2026-01-01T00:00:30Z")
        cluster = descheduled(*blocked_by(in_the_way(), *server("c", "gg"), ending))

        assert (moves(cluster), reasons(cluster)["big"]) == ([], "it will fit on c after the end of default/ending")
        assert "x moves from a to c: defragment for big" in cluster.wait(360), "a pod that hangs is not waited for"

    def test_the_pod_that_is_first_in_the_queue_is_helped_first(self):
        cluster = descheduled(*blocked_by(in_the_way(), pod("urgent", {GPU: 2}, priority=5, preemptionPolicy="Never")))

        assert moves(cluster) == ["x moves from a to b: defragment for urgent"]

    def test_many_nodes_whose_pods_have_nowhere_to_go_do_not_use_up_the_search(self):
        """Each of 60 nodes could be cleared by moving two pods of two GPUs, but there is room for only one such pod."""
        items = [*server("hole", "gg"), *server("z", "gggg"), *(replica(f"s{n}", "z", gpus=[n]) for n in range(3))]
        for name in map(str, range(60)):
            items += *server(name, "ggggg"), *(replica(f"{name}-{n}", name, gpus=[n, n + 1]) for n in (0, 2))

        cluster = descheduled(*items, pod("big", {GPU: 4}))

        assert [line.partition(" to ")[0] for line in moves(cluster)] == [f"s{n} moves from z" for n in range(3)]

    def test_only_a_leaving_pod_that_frees_something_needed_is_waited_for(self):
        def ending(**options):
            return changed(running("old", **options), "metadata.deletionTimestamp", "2026-01-01T00:00:30Z")

        items = *server("a", "ggg"), *server("b", "g"), in_the_way(), pod("big", {GPU: 3, "cpu": 8})

        assert moves(descheduled(*items, ending(more={"cpu": 1}))) == ["x moves from a to b: defragment for big"]
        for needed in ending(gpus=[1]), ending(more={"cpu": 60}):
            assert reasons(descheduled(*items, needed))["big"].startswith("pods are still leaving a;")

    def test_a_crowded_node_does_not_make_the_search_explode(self):
        tenths = [replica(f"t{gpu}-{n}", gpus=[gpu], share=10) for gpu in range(8) for n in range(9 - (gpu == 5))]
        cluster = descheduled(
            *server("a", "g" * 8),
            *server("b", "g"),
            running("half", "b", gpus=[0], share=50),
            *tenths,
            pod("w", {GPU: 1}),
        )

        assert [line.partition("-")[0] for line in moves(cluster)] == ["t5"] * 8
        assert "w -> a gpu 5" in cluster.wait(30)


class TestRealign:
    def test_to_another_node(self):
        cluster = descheduled(*server("a", "g | n"), *server("b", "gn"), replica("x", gpus=[0], nics=[0]))

        assert cluster.opening == ["x moves from a to b: realign"]
        assert cluster.wait(3600) == ["x -> b gpu 0 rdma 0 (pcie)"]

    def test_keeping_its_own_gpu(self):
        cluster = descheduled(*server("a", "gn | n"), replica("x", gpus=[0], nics=[1]))

        assert cluster.opening == ["x moves from a to a: realign"]
        assert cluster.wait(3600) == ["x -> a gpu 0 rdma 0 (pcie)"]

    def test_only_to_a_better_alignment(self):
        cluster = descheduled(*server("a", "g n"), *server("b", "g n"), replica("x", gpus=[0], nics=[0]))

        assert (cluster.opening, reasons(cluster)) == ([], {"x": "no better alignment is free"})

    def test_the_worst_aligned_gets_the_one_good_place(self):
        pods = replica("near", "a", gpus=[0], nics=[0]), replica("very-far", "b", gpus=[0], nics=[0])

        assert moves(descheduled(*server("a", "g n"), *server("b", "g | n"), *server("c", "gn"), *pods)) == [
            "very-far moves from b to c: realign"
        ]

    def test_unknown_topology_is_no_misalignment(self):
        cluster = descheduled(*server("a", "g | n", flat=True), *server("b", "gn"), replica("x", gpus=[0], nics=[0]))

        assert (cluster.opening, reasons(cluster)) == ([], {})

    def test_a_pod_that_would_not_come_back_gains_nothing(self):
        bare = changed(replica("x", gpus=[0], nics=[0]), "metadata.ownerReferences", [])

        assert descheduled(*server("a", "g | n"), *server("b", "gn"), bare, evict_all_bare_pods=True).opening == []


class TestDeviceFailed:
    @pytest.mark.parametrize("layout", ["Gn gn", "gN gn"])
    def test_only_the_pod_on_the_failed_device_moves(self, layout):
        pods = replica("x", gpus=[0], nics=[0]), replica("y", gpus=[1], nics=[1])
        cluster = descheduled(*server("a", "gn gn"), *server("b", "g | n"), *pods, strategies=["device-failed"])
        cluster.modify(device("a", layout))

        assert cluster.wait(3600) == ["x moves from a to b: device-failed", "x -> b gpu 0 rdma 0 (node)"]

    def test_it_stays_until_there_is_room(self):
        cluster = descheduled(*server("a", "G"), replica("x", gpus=[0]))

        assert (cluster.wait(600), reasons(cluster)) == ([], {"x": "no free room takes it"})
        cluster.add(*server("b", "g"))
        assert cluster.wait(120) == ["x moves from a to b: device-failed", "x -> b gpu 0"]

    def test_it_goes_before_the_other_strategies(self):
        cluster = descheduled(*blocked_by(in_the_way(), *server("c", "G"), replica("hurt", "c", gpus=[0])))

        assert [line.partition(" ")[0] for line in moves(cluster)] == ["hurt"]


class TestFieldCases:
    @pytest.mark.parametrize(("named", "moved"), [((), 0), (("example.com/tpu",), 1)])
    def test_a_node_full_of_gpus_of_a_type_that_the_policy_does_not_name_is_left_alone(self, named, moved):
        tpus = node("a", room={"example.com/tpu": 2}), node("b", room={"example.com/tpu": 2, "cpu": 20})
        full = [replica(name, more={"example.com/tpu": 1, "cpu": 16}) for name in "xy"]

        assert len(moves(descheduled(*tpus, *full, pod("big", {"cpu": 48}), extended_resources=named))) == moved

    def test_a_node_of_a_gpu_model_that_the_policy_does_not_select_is_left_alone(self):
        items = blocked_by(in_the_way())

        assert moves(descheduled(*items, node_selector={"matchLabels": {"kubernetes.io/hostname": "b"}})) == []
        assert moves(descheduled(*items, node_selector={"matchLabels": {"kubernetes.io/hostname": "a"}})) == []

    def test_no_move_if_the_only_way_to_help_a_pod_strands_another_just_like_it(self):
        spare = *server("b", "g"), *server("c", "g")
        cluster = descheduled(*server("a", "gg"), *spare, replica("x", gpus=[0, 1]), pod("twin", {GPU: 2}))

        assert (moves(cluster), cluster.wait(3600), reasons(cluster)["twin"]) == ([], [], NOWHERE)
