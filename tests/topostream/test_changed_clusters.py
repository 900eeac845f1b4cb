"""The columns of `compare` for a cluster with more nodes or fewer."""

import json

import pytest

import topostream
from tests.support import dra
from tests.support.command import topostream as command
from tests.support.fleets import daemon, pool, static_pod, task
from tests.support.jobs import HOST, away_from, csi_node, disk, mounting, term
from tests.support.logs import added, deleted, life, log_of, modified, stamp, until
from tests.support.objects import GPU, changed, device, json_lines, node, pod, running, server
from topostream import ClusterChange, Policy

OURS = {"ours": Policy()}


@pytest.fixture
def changed_to(write):
    """The changed column, and the node of each pod that it places."""

    def changed_to(*groups, **change):
        places = {}

        def note(column, decision):
            if column == "ours new" and decision.type == "reserve":
                places[decision.pod.removeprefix("default/")] = decision.node

        log = write(log_of(*groups))
        result = topostream.compare(log, OURS, clusters={"new": ClusterChange(**change)}, on_decision=note)
        assert result.problems == ()
        assert result.columns[:-1] == topostream.compare(log, OURS).columns
        return result.columns[-1], places

    return changed_to


class TestMoreNodes:
    def test_a_copy_has_the_devices_and_labels_of_its_original_but_not_its_pods(self, changed_to):
        asked = [pod(name, {GPU: 1, "koordinator.sh/rdma": 100}, nodeSelector={"pool": "a"}) for name in "xyz"]
        cluster = node("a", labels={"pool": "a"}), device("a", "gn"), running("r", gpus=[0])
        column, places = changed_to(added(0, *cluster, *asked), add={"a": 2})

        assert places == {"x": "a-copy-00001", "y": "a-copy-00002"}
        assert (column.alignment, column.waiting_end, column.nodes_added) == ({"pcie": 2}, 1, 2)
        assert (column.name, column.cluster) == ("ours new", "new")

    @pytest.mark.parametrize("key", [HOST, "topology.hostpath.csi/node"])
    def test_it_has_a_hostname_of_its_own(self, changed_to, key):
        apart = {"labels": {"app": "w"}, "affinity": away_from(term("w", key)), "nodeSelector": {"pool": "a"}}
        original = node("a", labels={key: "a", "pool": "a"})

        assert (
            len(set(changed_to(added(0, original, *(pod(n, **apart) for n in "xyz")), add={"a": 2})[1].values())) == 3
        )

    def test_its_daemons_and_static_pods_take_their_room_once(self, changed_to):
        restarted = changed(changed(daemon("a", 10), "metadata.name", "agent-2"), "metadata.uid", "second")
        _, places = changed_to(
            added(0, node("a"), daemon("a", 10), static_pod("s", "a", 4), static_pod("t", "a", 4)),
            added(0, pod("r", {"cpu": 40}, nodeName="a")),
            deleted(1, daemon("a", 10)) + added(2, restarted),
            added(3, pod("too-large", {"cpu": 47}), pod("x", {"cpu": 46})),
            add={"a": 1},
        )

        assert places == {"x": "a-copy-00001"}

    def test_its_slices_are_a_pool_of_their_own(self, changed_to):
        pods = [each for name in "xyz" for each in dra.claiming(name, dra.gpus(2))]
        column, places = changed_to(added(0, *dra.CLASSES, *dra.dra_server("a", "ggn"), *pods), add={"a": 1})

        assert (sorted(places.values()), column.gpu_end_percent) == (["a", "a-copy-00001"], 100)

    def test_it_attaches_no_more_volumes_than_its_original(self, changed_to):
        volumes = [each for name in "xyz" for each in disk(name)]
        pods = [pod(name, volumes=mounting(name)) for name in "xyz"]

        assert len(changed_to(added(0, node("a"), csi_node("a", 1), *volumes, *pods), add={"a": 1})[1]) == 2

    def test_it_is_as_its_original_was_in_service(self, changed_to):
        """That node got its GPUs late, and was drained and deleted. The name of the first copy is taken."""
        ready = node("a", room={GPU: 2})
        _, places = changed_to(
            added(0, node("a"), node("a-copy-00001"), pod("x", {GPU: 2})),
            modified(5, ready) + modified(6, node("a", unschedulable=True)) + deleted(7, ready),
            add={"a": 1},
        )

        assert places == {"x": "a-copy-00002"}

    def test_the_copy_of_a_cordoned_node_keeps_only_its_own_taints(self, changed_to):
        original = node("a", ready="False", unschedulable=True, taints=[{"key": "gpu", "effect": "NoSchedule"}])
        pods = pod("x", tolerations=[{"key": "gpu", "operator": "Exists"}]), pod("y")

        assert changed_to(added(0, original, *pods), add={"a": 1})[1] == {"x": "a-copy-00001"}


class TestFewerNodes:
    def test_their_pods_need_new_room_and_run_as_long(self, changed_to):
        first = pod("first", {GPU: 2}, nodeName="b0")
        column, places = changed_to(
            added(0, *pool("a", 1), *pool("b", 1), first) + deleted(30, first),
            life(pod("second", {GPU: 2}, nodeName="b0"), 10, 30, 50),
            until(100),
            without="pool=b",
        )

        assert places == {"first": "a0", "second": "a0"}
        assert (column.gpu_mean_percent, column.sizes["2 GPUs"].waits.max_seconds) == (50, 20)

    def test_daemons_static_pods_and_terminating_pods_go_with_their_node(self, changed_to):
        leaving = changed(pod("leaving", nodeName="b0"), "metadata.deletionTimestamp", stamp(9))
        pods = daemon("b0", 1), daemon("b1", 1, is_bound=False), static_pod("s", "b0", 1), leaving
        column, places = changed_to(added(0, *pool("a", 1), *pool("b", 2), *pods), without=["pool in (b)"])

        assert (places, column.sizes, column.waiting_end, column.nodes_removed) == ({}, {}, 0, 2)

    def test_a_claim_is_allocated_again(self, changed_to):
        cluster = *dra.CLASSES, *dra.dra_server("a", "gn"), *dra.dra_server("b", "gn")
        column, places = changed_to(added(0, *cluster, *dra.holding("x", "b", "gpu-0")), without=f"{HOST}=b")

        assert (places, column.gpu_end_percent) == ({"x": "a"}, 100)

    def test_a_node_that_is_removed_can_be_copied(self, changed_to):
        log = added(0, *pool("a", 3)), task("x", 1)

        assert changed_to(*log, add={"a0": 1}, without="pool=a")[1] == {"x": "a0-copy-00001"}


class TestTheRecordStays:
    NODES = added(60, *server("a", "gg"), *server("idle", "gg"))
    PODS = life(running("x", gpus=[0, 1]), 60, 70, 90) + until(100)

    def columns(self, write, *texts):
        result = topostream.compare([write(text, f"{n}.json") for n, text in enumerate(texts)], OURS)
        return result, *result.columns

    @pytest.mark.parametrize("form", ["typed", "copied from an old node", "events", "with the old nodes"])
    def test_beside_more_nodes(self, write, form):
        more = list(server("more", "gggg"))
        if form == "copied from an old node":
            more = [changed(each, "metadata.creationTimestamp", "2020-01-01T00:00:00Z") for each in more]
        more = added(60, *more) if form == "events" else more + [*server("a", "gg")] * (form == "with the old nodes")
        alone, recorded_alone, ours_alone = self.columns(write, log_of(self.NODES, self.PODS))
        result, recorded, ours = self.columns(write, log_of(self.NODES, self.PODS), json_lines(*more))

        assert (recorded, result.start) == (recorded_alone, alone.start)
        assert ours.gpu_mean_percent == ours_alone.gpu_mean_percent / 2
        assert any("leaves out 1 node (more)" in note for note in result.notes)

    def test_beside_more_pods(self, write):
        log = log_of(self.NODES, self.PODS)
        _, recorded, ours = self.columns(write, log, json_lines(pod("more", {GPU: 1})))

        assert (recorded, ours.sizes["1 GPU"].pods) == (self.columns(write, log)[1], 1)

    def test_the_nodes_of_a_watch_of_pods_are_part_of_it(self, write):
        nodes = json_lines(*(each["object"] for each in self.NODES))
        result, recorded, _ = self.columns(write, log_of(self.PODS), nodes, json_lines(*server("more")))

        assert recorded == self.columns(write, log_of(self.NODES, self.PODS))[1]
        assert sum("leaves out" in note for note in result.notes) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"add": {"a9": 1}}, "no node is named 'a9'; the input has a0, broken"),
        ({"add": {"broken": 1}}, "the node 'broken' cannot be copied: cpu"),
        ({"add": {"a0": 0}}, "must be 1 or more, not 0"),
        ({"add": {"a0": 20_001}}, "at most 20,000 nodes"),
        ({"without": "pool=b"}, "no node matches 'pool=b'; the input has pool=a"),
        ({"without": "a0"}, f"for that one node, write {HOST}=a0"),
        ({"without": "pol=a"}, "the label pool"),
    ],
)
def test_a_change_that_cannot_be_made(write, change, message):
    log = write(json_lines(*pool("a", 1), node("broken", room={"cpu": "many"})))

    with pytest.raises(ValueError, match=message):
        topostream.compare(log, OURS, clusters={"new": ClusterChange(**change)})


def test_the_flags(write, tmp_path):
    log = write(json_lines(*pool("node-", 4, first=1), pod("x", {GPU: 1})))
    flags = "--add-nodes", "node-1=1", "--add-nodes", "node/node-1 = 2", "--without-nodes", f"{HOST}=node-4"
    report, arguments = tmp_path / "report.html", ("compare", log, "--json", *flags)

    def columns(*more):
        found = json.loads(command(*arguments, *more).stdout)["columns"]
        return [(each["name"], each["nodes_added"], each["nodes_removed"]) for each in found[1:]]

    assert columns() == [
        ("default +1 like node-1", 1, 0),
        ("default +2 like node-1", 2, 0),
        (f"default without {HOST}=node-4", 0, 1),
    ]
    assert columns("--together", "--report", report) == [(f"default +3 like node-1, without {HOST}=node-4", 3, 1)]
    assert "node-1-copy-00003" in report.read_text()
    result = command(*arguments, "--add-nodes", "4")
    assert (result.returncode, "such as gpu-7=4" in result.stderr) == (2, True)
