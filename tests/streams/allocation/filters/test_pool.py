"""A pod stays in its pool."""

from tests.support.jobs import gang
from tests.support.objects import asking, changed, labelled, pooled
from tests.support.scenario import Cluster

FULL = "too few free gpu devices"


class TestPools:
    def cluster(self):
        return Cluster(*pooled("a", "red"), *pooled("b", None), pool_label="pool")

    def test_a_pod_stays_in_its_pool_though_another_has_room(self):
        cluster = self.cluster()

        assert cluster.add(asking("x", None, 2), asking("y", None)) == [
            "x -> b gpu 0,1",
            f"y waits: in another pool, {FULL}",
        ]
        assert cluster.add(asking("z", "red")) == ["z -> a gpu 0"]
        assert [each.id for each in cluster.decisions] == ["default/1", "default/2", "red/3"]

    def test_a_pool_named_default_is_that_of_nodes_without_the_label(self):
        assert Cluster(*pooled("a", "default"), pool_label="pool").add(asking("x", None)) == ["x -> a gpu 0"]

    def test_a_node_that_changes_pool_serves_the_new_one_and_keeps_its_pods(self):
        cluster = self.cluster()
        cluster.add(asking("x", "red"), asking("y", None, 2), asking("z", None))

        assert cluster.modify(labelled("a", None)) == ["z -> a gpu 1"]
        assert cluster.delete(asking("x", "red")) == ["x leaves a: deleted"]
        assert cluster.last.pool == "red"

    def test_a_pod_whose_pool_has_no_node_is_told_so(self):
        for cluster in Cluster(pool_label="pool"), Cluster(*pooled("a", "red"), pool_label="pool"):
            cluster.add(asking("x", None))

            assert cluster.last.message.startswith("No node is in the pool default; set pool in the pod's nodeSelector")

    def test_a_gang_in_two_pools_is_refused(self):
        cluster, (first, second) = self.cluster(), gang("g", 2)
        cluster.add(first, changed(second, "spec.nodeSelector", {"pool": "red"}))

        assert [each.type for each in cluster.decisions] == ["unschedulable"] * 2
        assert "in several pools: default" in cluster.last.message
