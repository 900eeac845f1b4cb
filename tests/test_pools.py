"""Pools in the engine, their way into partitions, and the journal of several partitions."""

import json

import pytest

import topostream
from connectors.kafka.messages import JOURNAL, NODES, PODS, TOPIC_OF_KIND, Incoming
from connectors.kubernetes.trimming import trimmed
from streams.allocation.rows import all_rows
from streams.journal.router import Router
from streams.journal.union import Union
from streams.model.policy import Policy
from tests.jobs import gang, pod_group, running_member
from tests.objects import ALLOCATED, GPU, changed, device, node, pod, running
from tests.pipeline import TIME, Pipeline
from tests.scenario import Cluster, transcript

FULL = "too few free gpu devices"


def labelled(name, pool):
    return node(name, labels={"pool": pool} if pool else {})


def pooled(name, pool, layout="gg"):
    return labelled(name, pool), device(name, layout)


def asking(name, pool, gpus=1):
    return pod(name, {GPU: gpus}, nodeSelector={"pool": pool} if pool else {})


class TestEngine:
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


class Partitions:
    """A router before one pipeline for each partition."""

    def __init__(self, *items, count=2):
        self.pipelines = [Pipeline(synced=False, pool_label="pool") for _ in range(count)]
        self.objects, self._terms = {}, 0
        self.relist(*items)

    def relist(self, *items, label="pool"):
        """As a new leader, which was not told of these changes."""
        self.objects |= {item["metadata"]["uid"]: item for item in map(self._as_watched, items)}
        self._terms += 1
        self.router = Router(Policy(pool_label=label), range(len(self.pipelines)), f"term{self._terms}")
        for kind in sorted(TOPIC_OF_KIND, key=lambda kind: kind != "Node"):
            topic, listed = TOPIC_OF_KIND[kind], [each for each in self.objects.values() if each["kind"] == kind]
            tables = {
                number: {key: Incoming(topic, 0, key, value) for key, value in each.latest(topic).items()}
                for number, each in enumerate(self.pipelines)
            }
            self._send(self.router.relisted(kind, listed, tables, TIME))

    def change(self, event_type, item):
        self.watch(event_type, item)
        return self.run()

    def watch(self, event_type, item):
        item = self._as_watched(item)
        self.objects[item["metadata"]["uid"]] = item
        if event_type == "DELETED":
            del self.objects[item["metadata"]["uid"]]
        self._send(self.router.changed([(event_type, item)], TIME))

    def bind(self, item):
        grant = next(each for each in self.decisions() if each.uid == item["metadata"]["uid"] and each.node)
        held = changed(item, "metadata.annotations", {ALLOCATED: json.dumps(grant.devices)})
        self.change("MODIFIED", changed(held, "spec.nodeName", grant.node))

    def run(self, **options):
        return [line for each in self.pipelines for line in each.run(**options)]

    def names_on(self, topic):
        events = ([json.loads(value) for value in each.latest(topic).values()] for each in self.pipelines)
        return [sorted(each["object"]["metadata"]["name"] for each in found if "object" in each) for found in events]

    def decisions(self):
        return [decision for each in self.pipelines for decision in each.decisions()]

    def journal(self):
        """As `topostream record` writes it."""
        entries = (
            json.loads(each.value) | {"partition": number}
            for number, pipeline in enumerate(self.pipelines)
            for each in pipeline.topics[JOURNAL]
        )
        return "".join(json.dumps(each) + "\n" for each in sorted(entries, key=lambda each: each["time"]))

    def _as_watched(self, item):
        metadata = item["metadata"]
        return trimmed(changed(item, "metadata.uid", metadata.get("uid", f"{item['kind']}-{metadata['name']}")))

    def _send(self, routed):
        for number, records in routed.items():
            self.pipelines[number].send(records)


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
        union, rows = Union(), [all_rows(Cluster(*pooled("a", None, each)).engine.state) for each in ("gg", "g")]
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
