"""How pools are spread over partitions, and the journal of several partitions."""

import pytest

import topostream
from connectors.topics.messages import NODES, PODS
from streams.inspection.all_partitions import AllPartitions
from streams.model.policy import Policy
from tests.support.jobs import gang, pod_group, running_member
from tests.support.objects import asking, changed, device, labelled, pooled, running
from tests.support.pipeline import Partitions
from tests.support.scenario import Cluster, transcript


class TestPartitions:
    def test_pools_are_spread_evenly_and_each_object_follows_its_pool(self):
        nodes = [*pooled("a", None), *pooled("b", "red"), *pooled("c", "blue"), *pooled("d", "green")]
        pods = [asking("x", "blue"), asking("y", None), running("theirs", "b", gpus=[0])]
        partitions = Partitions(*nodes, *pods, pod_group("g", 2), count=3)

        assert partitions.names_on(NODES) == partitions.names_on("devices") == [["a", "d"], ["b"], ["c"]]
        assert partitions.names_on(PODS) == [["y"], ["theirs"], ["x"]]
        assert partitions.names_on("cluster") == [["g"]] * 3
        assert partitions.run() == ["y -> a gpu 0", "x -> c gpu 0"]

    def test_a_pool_keeps_its_partition_under_a_new_leader(self):
        partitions = Partitions(*pooled("m", "red"), *pooled("n", "blue"), count=3)
        assert partitions.names_on(NODES) == [[], ["m"], ["n"]]
        partitions.objects = dict(reversed(partitions.objects.items()))
        partitions.relist()

        assert partitions.names_on(NODES) == [[], ["m"], ["n"]]

    def test_pools_are_spread_when_the_label_is_set_later(self):
        partitions = Partitions(count=3)
        partitions.relist(
            *pooled("a", None), *pooled("b", "red"), *pooled("c", "blue"), asking("x", "red", 9), label=None
        )
        assert partitions.names_on(NODES) == [["a", "b", "c"], [], []]

        for _ in range(2):
            partitions.relist()
            assert partitions.names_on(NODES) == partitions.names_on("devices") == [["a"], ["c"], ["b"]]
            assert partitions.names_on(PODS) == [[], [], ["x"]]

    def test_a_gang_counts_a_member_whose_node_is_in_another_pool(self):
        first, second = gang("g", 2, nodeSelector={"pool": "red"})
        away = changed(running_member("g", 0, "a", 2, gpus=[0]), "spec.nodeSelector", first["spec"]["nodeSelector"])

        assert Partitions(*pooled("a", None), *pooled("b", "red"), away, second).run() == ["g-1 -> b gpu 0"]

    def test_a_gang_that_is_split_over_partitions_is_told_of_pools(self):
        first, second = gang("g", 2)
        split = first, changed(second, "spec.nodeSelector", {"pool": "red"})
        partitions = Partitions(*pooled("a", None), *pooled("b", "red"), *split)
        partitions.run()

        assert [each.message.endswith("must name the same pool.") for each in partitions.decisions()] == [True, True]

    def test_the_view_of_all_partitions_drops_the_last_word_of_one_that_a_node_has_left(self):
        union, rows = (
            AllPartitions(),
            [Cluster(*pooled("a", None, each)).engine.rows.all() for each in ("gg", "g")],
        )
        union.update(0, rows[0])
        union.update(1, rows[1])
        union.update(1, {"node/a": None, "engine": rows[1]["engine"]})

        assert union.engine.gpu_percent() == (0, 200)

    def test_a_pod_that_comes_before_its_pool_starts_with_its_first_node(self):
        partitions = Partitions(*pooled("a", None), asking("x", "red"))
        partitions.run()
        partitions.change("ADDED", device("b", "g"))

        assert partitions.change("ADDED", labelled("b", "red")) == ["x -> b gpu 0"]

    @pytest.mark.parametrize("most", [1, None])
    @pytest.mark.parametrize("unseen", [False, True])
    def test_a_node_arrives_in_its_new_pool_with_all_that_is_on_it(self, unseen, most):
        ours = asking("ours", "red")
        partitions = Partitions(*pooled("a", "red", "ggg"), running("theirs", gpus=[0]), ours, asking("x", None))
        partitions.run()
        partitions.bind(ours)

        if unseen:
            partitions.relist(labelled("a", None))
        else:
            partitions.watch("MODIFIED", labelled("a", None))

        assert [line for _ in range(40) for line in partitions.run(most=most)] == ["x -> a gpu 2"]
        assert partitions.names_on(PODS) == [["ours", "theirs", "x"], ["ours"]]
        assert partitions.change("DELETED", ours) == ["ours leaves a: deleted"]
        assert partitions.names_on(PODS) == [["theirs", "x"], []]

    def test_without_the_label_everything_comes_back_to_the_first_partition(self):
        partitions = Partitions(*pooled("a", "red"), running("theirs", gpus=[0]))
        partitions.relist(label=None)

        assert partitions.names_on(NODES) == [["a"], []]
        assert partitions.names_on(PODS) == [["theirs"], []]


class TestJournal:
    @pytest.fixture(params=["arrival first", "departure first"])
    def partitions(self, request):
        partitions = Partitions(*pooled("a", "red"), *pooled("b", None), x := asking("x", "red"), asking("y", None, 2))
        partitions.run()
        partitions.bind(x)
        partitions.change("ADDED", asking("z", None))
        partitions.pipelines[request.param == "arrival first"].now += 1000
        assert partitions.change("MODIFIED", labelled("a", None)) == ["z -> a gpu 1"]
        return partitions

    def test_it_replays_to_the_decisions_of_every_partition(self, partitions, write):
        decisions = []
        summary = topostream.replay(write(partitions.journal()), on_decision=decisions.append, strict=True)

        assert sorted(decisions, key=lambda each: each.id) == sorted(partitions.decisions(), key=lambda each: each.id)
        assert (summary.nodes, summary.gpus.total) == (2, 4)

    def test_as_an_ordinary_log_a_node_that_moved_is_still_there(self, partitions, write):
        decisions, policy = [], Policy(pool_label="pool", packing="spread")
        topostream.replay(write(partitions.journal()), on_decision=decisions.append, policy=policy)

        assert transcript(decisions[-1]) == "z -> a gpu 1"
        assert "unreserve" not in {each.type for each in decisions}

    def test_a_comparison_displaces_no_pod_for_a_move(self, partitions, write):
        result = topostream.compare(write(partitions.journal()), {"ours": Policy(pool_label="pool")})

        assert [each.displaced for each in result.columns] == [0, 0]

    def test_explain_and_audit_see_one_cluster(self, partitions, write):
        journal = write(partitions.journal())

        assert [topostream.explain(f"default/{name}", journal).placement.node for name in "xyz"] == ["a", "b", "a"]
        assert topostream.audit(journal).faults == 0
