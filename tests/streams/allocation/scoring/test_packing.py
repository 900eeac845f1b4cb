"""What `packing: fragmentation` weighs, and how it learns."""

import json
from random import Random

import pytest

from streams.allocation import Engine
from streams.allocation.scoring.remnants import PERCENT as WASTE_UNIT
from streams.allocation.scoring.remnants import remnant_waste
from streams.model.pod import read_pod
from streams.model.policy import Policy
from tests.support.objects import GPU, MEMORY, MODEL, PARTITIONS, PERCENT, RDMA, device, node, pod, running, server
from tests.support.scenario import Cluster, outcome


def taught(cluster, *requests, count=300, **spec):
    """Pods that come and go, and never run since a gate holds them."""
    gate = {"schedulingGates": [{"name": "held"}]}
    pods = [pod(f"seen-{number}", requests[number % len(requests)], **gate, **spec) for number in range(count)]
    cluster.add(*pods)
    cluster.delete(*pods)
    return cluster


def machine(name, layout="gg", labels=None, **room):
    return node(name, room=room, labels=labels), device(name, layout)


def elsewhere(gpus=400):
    """Cordoned GPUs, which make the cluster large enough to trust its mix."""
    return [each for n in range(gpus // 8) for each in (node(f"z{n}", unschedulable=True), device(f"z{n}", "g" * 8))]


class TestAmongNodes:
    @pytest.mark.parametrize(("resource", "scarce", "asked"), [("cpu", 16, 8), ("memory", "128Gi", "64Gi")])
    def test_a_pod_keeps_off_the_node_whose_gpus_it_would_strand(self, resource, scarce, asked):
        items = *machine("a", **{resource: scarce}), *machine("b")
        for packing, chosen in ("fragmentation", "b"), ("binpack", "a"):
            cluster = taught(Cluster(*items, packing=packing), {GPU: 1, resource: asked})

            assert cluster.add(pod("x", {resource: scarce})) == [f"x -> {chosen}"]

    def test_a_frugal_pod_takes_the_gpu_that_the_usual_ones_cannot_use(self):
        cluster = taught(Cluster(*machine("a", "g"), *machine("b", "gg", cpu=4)), {GPU: 1, "cpu": 8})

        assert cluster.add(pod("x", {GPU: 1, "cpu": 1})) == ["x -> b gpu 0"]

    @pytest.mark.parametrize(("wanted", "chosen"), [("A100", "b"), ("T4", "a")])
    def test_a_pod_that_takes_any_model_leaves_the_one_in_demand(self, wanted, chosen):
        cluster = Cluster(*machine("a", labels={MODEL: "A100"}), *machine("b", labels={MODEL: "T4"}))
        taught(cluster, {GPU: 1}, nodeSelector={MODEL: wanted})

        assert cluster.add(pod("x", {GPU: 1})) == [f"x -> {chosen} gpu 0"]

    def test_a_pod_without_nics_takes_the_node_without_before_any_has_asked_for_one(self):
        assert outcome(pod("x", {GPU: 1}), *server("a", "gn gn"), *server("b", "g g")) == "-> b gpu 0"

    def test_a_pod_without_gpus_prefers_a_node_without_even_to_one_whose_gpus_are_taken(self):
        assert outcome(pod("x", {"cpu": 1}), *machine("a"), running("r", gpus=[0, 1]), node("b")) == "-> b"

    def test_whole_nodes_stay_whole(self):
        assert outcome(pod("x", {GPU: 1}), *server("a"), *server("b"), running("r", "b", gpus=[0])) == "-> b gpu 1"

    def test_the_node_that_one_ending_would_free_is_spared(self):
        crowd = (running(f"small-{minor}", "b", gpus=[minor]) for minor in range(3))
        items = *server("a"), *server("b"), running("large", "a", gpus=range(4)), *crowd

        assert outcome(pod("x", {GPU: 1}), *items) == "-> b gpu 3"
        assert outcome(pod("x", {GPU: 1}), *items, packing="binpack") == "-> a gpu 4"

    def test_but_not_at_the_price_of_the_room_that_the_usual_pod_needs(self):
        crowd = (running(f"small-{number}", "b", gpus=[number // 2], share=50) for number in range(8))
        cluster = taught(Cluster(*server("a"), *server("b"), running("r", gpus=range(7)), *crowd), {GPU: 4}, {GPU: 1})

        assert cluster.add(pod("x", {GPU: 1}), pod("y", {GPU: 4})) == ["x -> a gpu 7", "y -> b gpu 4,5,6,7"]

    def test_pods_without_gpus_fill_one_node_before_the_next(self):
        assert outcome(pod("x", {"cpu": 4}), node("a"), node("b"), pod("r", {"cpu": 60}, nodeName="b")) == "-> b"

    def test_nodes_without_a_device_are_packed_too(self):
        items = node("a", room={GPU: 8}), node("b", room={GPU: 8}), pod("r", {GPU: 1}, nodeName="b")

        assert outcome(pod("x", {GPU: 1}), *items) == "-> b"


class TestShares:
    def remnants(self):
        return *machine("a"), running("p", gpus=[0], share=50), running("q", gpus=[1], share=40), *elsewhere()

    @pytest.mark.parametrize("form", [lambda share: {PERCENT: share}, lambda share: {MEMORY: f"{share * 819}Mi"}])
    def test_a_share_leaves_the_remnant_that_others_can_use(self, form):
        cluster = taught(Cluster(*self.remnants()), form(40), form(40), form(20), count=600)

        assert cluster.add(pod("x", form(20))) == ["x -> a gpu 1"], "it leaves 40%, and not 30%"

    def test_the_mix_is_followed_when_it_drifts(self):
        cluster = taught(Cluster(*self.remnants()), {PERCENT: 40}, {PERCENT: 40}, {PERCENT: 20}, count=600)
        for _ in range(6):
            taught(cluster, {PERCENT: 30}, {PERCENT: 70}, {PERCENT: 60}, {PERCENT: 20})

        assert {kind.size.share for kind in cluster.engine.state.learner.mix.samples} == {20, 30, 60, 70}
        assert cluster.add(pod("x", {PERCENT: 20})) == ["x -> a gpu 0"]

    @pytest.mark.parametrize("share", [5, 30, 45])
    def test_in_a_small_cluster_a_share_never_opens_a_gpu_while_one_in_use_has_room(self, share):
        cluster = taught(Cluster(*server(), running("p", gpus=[3], share=50)), {PERCENT: 50}, {PERCENT: share})

        assert cluster.add(pod("x", {PERCENT: share})) == ["x -> a gpu 3"]

    def test_a_remnant_is_waste_unless_there_are_shares_to_fill_it(self):
        def waste(*shares):
            return remnant_waste(shares)[20] / WASTE_UNIT

        assert waste((80, 100)) == 20
        assert waste((20, 100), (80, 100)) < 5 < waste((20, 1), (80, 100))

    @pytest.mark.parametrize("seed", range(30))
    def test_any_mix_of_shares_has_prices(self, seed):
        rng = Random(seed)
        shares = rng.sample(range(1, 100), rng.choice([1, 2, 5, 99])) if seed else [1]
        waste = remnant_waste(tuple(sorted((share, 10 ** rng.randrange(10)) for share in shares)))

        assert waste[0] == 0
        assert all(-100 * WASTE_UNIT <= waste[free] <= free * WASTE_UNIT for free in range(100))


class TestOnANode:
    @pytest.mark.parametrize(
        ("layout", "asked", "expected"),
        [
            ("ggnn gg", {GPU: 1}, "2"),
            ("ggnn gg", {PERCENT: 50}, "2"),
            ("gn gn | gn g", {GPU: 1}, "3"),
            ("ggnn ggnn | ggnn gg", {GPU: 2}, "6,7"),
            ("gg gg nn | gg gg", {GPU: 4}, "4,5,6,7"),
        ],
    )
    def test_a_pod_without_nics_leaves_the_gpus_beside_them(self, layout, asked, expected):
        assert outcome(pod("x", asked), *server("a", layout)) == f"-> a gpu {expected}"

    def test_a_nic_that_is_taken_is_not_spared_for(self):
        assert outcome(pod("x", {GPU: 1}), *server("a", "gn gn"), running("r", nics=[1])) == "-> a gpu 1"

    def test_so_a_pod_that_needs_the_nic_is_aligned(self):
        pods = pod("plain", {GPU: 2}), pod("training", {GPU: 2, RDMA: 200})

        assert Cluster(*server("a", "ggnn | gg"), *pods).last.alignment == "pcie"
        assert Cluster(*server("a", "ggnn | gg"), *pods, packing="binpack").last.alignment == "node"

    def test_groups_and_numa_nodes_stay_whole(self):
        cluster = Cluster(*server(), running("r", gpus=[7]))

        assert cluster.add(pod("x", {GPU: 1}), pod("y", {GPU: 2})) == ["x -> a gpu 6", "y -> a gpu 4,5"]

    def test_partitions_stay_whole(self):
        table = {PARTITIONS: json.dumps({"2": [{"minors": [0, 2]}, {"minors": [1, 3]}]})}
        items = *server("a", "g g g g", annotations=table), running("r", gpus=[1])

        assert outcome(pod("x", {GPU: 1}), *items) == "-> a gpu 3"

    def test_a_partition_is_not_broken_to_spare_a_nic(self):
        table = {PARTITIONS: json.dumps({"4": [{"minors": [0, 1, 2, 3]}, {"minors": [4, 5, 6, 7]}]})}
        items = *server("a", "ggggn | gggg", annotations=table), running("r", gpus=[0])

        assert outcome(pod("x", {GPU: 1}), *items) == "-> a gpu 1"


class TestNodesWithoutGpus:
    HALF, THIRD, QUARTER = ({"cpu": cpu, "memory": f"{5 * cpu}Gi"} for cpu in (96, 64, 48))

    def cluster(self, *requests, cpu=192):
        """Half of node a is taken, and b is empty."""
        nodes = (node(name, room={"cpu": cpu, "memory": "1Ti"}) for name in "ab")
        return taught(Cluster(*nodes, pod("first", self.HALF, nodeName="a")), *requests, count=70)

    @pytest.mark.parametrize(("asked", "chosen"), [(THIRD, "b"), (HALF, "a"), (QUARTER, "a")])
    def test_a_pod_takes_the_fullest_node_on_which_it_strands_nothing(self, asked, chosen):
        cluster = self.cluster(self.HALF, self.THIRD, self.QUARTER)

        assert cluster.add(pod("x", asked)) == [f"x -> {chosen}"]

    def test_cpu_that_would_lack_memory_is_no_room_for_another_pod(self):
        cluster = self.cluster(self.HALF, self.THIRD, self.QUARTER)

        assert cluster.add(pod("x", {"cpu": 48, "memory": "400Gi"})) == ["x -> b"]

    @pytest.mark.parametrize("other", [{"cpu": 8}, {"cpu": 72}], ids=["small", "does not divide the node"])
    def test_with_other_sizes_about_it_takes_the_fullest_node(self, other):
        assert self.cluster(self.HALF, self.THIRD, other).add(pod("x", self.THIRD)) == ["x -> a"]

    def test_it_strands_cpu_sooner_than_take_a_gpu_node(self):
        cluster = self.cluster(self.HALF, self.THIRD)
        cluster.add(pod("fill", {"cpu": 192}, nodeName="b"), *machine("c", "g", cpu=64), running("r", "c", gpus=[0]))

        assert cluster.add(pod("x", self.THIRD)) == ["x -> a"]

    def test_what_it_has_learned_is_saved(self):
        engine = self.cluster(self.HALF, self.THIRD).engine
        restored = Engine(Policy(), json.loads(json.dumps(engine.rows.all())))

        assert vars(restored.state.learner) == vars(engine.state.learner)
        assert restored.try_pod(read_pod(pod("x", self.THIRD))).node == "b"

    def test_where_all_nodes_have_gpus_the_scores_are_never_emptied_for_it(self):
        cluster = Cluster(*server())
        mix = cluster.engine.state.learner.mix

        assert taught(cluster, self.HALF, count=70).engine.state.learner.mix is mix


class TestTheSavedMix:
    def test_a_long_selector_is_left_out(self):
        labels = {f"label-{number}": "value" for number in range(2000)}
        rows = taught(Cluster(), {GPU: 1}, count=1, nodeSelector=labels).engine.rows.all()

        assert rows["mix"]["samples"]
        assert "label-" not in json.dumps(rows)

    def test_it_stays_small_however_many_kinds_of_pod_come(self):
        cluster = taught(Cluster(), *({PERCENT: 1 + n % 99, "cpu": 2 ** (n // 99)} for n in range(990)), count=990)

        assert sum(key.startswith("kind/") for key in cluster.engine.rows.all()) == 512

    def test_state_that_has_none_loads_and_starts_to_learn(self):
        rows = Cluster(*server(), pod("x", {GPU: 1})).engine.rows.all()
        without = {key: row for key, row in rows.items() if not key.startswith(("kind/", "mix"))}
        del without["engine"]["seen"], without["engine"]["revise_at"]
        state = Engine(Policy(), without).state

        assert (list(state.pods), state.learner.seen, state.learner.mix.samples) == (["uid-x"], 0, ())
