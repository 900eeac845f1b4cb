"""What `explain` says, case by case."""

import json

import pytest

import topostream
from connectors.logs.cursor import Fetched
from tests.support.command import HELLO
from tests.support.command import topostream as command
from tests.support.jobs import ZONE, away_from, claim, gang, gang_settings, mounting, running_member, term, volume
from tests.support.logs import added, at, deleted, life, log_of, until
from tests.support.moves import blocked_by, in_the_way
from tests.support.objects import (
    AMD,
    GPU,
    JOINT,
    PERCENT,
    PREFERRED,
    RDMA,
    SAME_PCIE,
    changed,
    device,
    json_lines,
    node,
    pod,
    running,
    server,
)
from topostream.text.explanation import explanation_sections


@pytest.fixture
def explained(write):
    def explained(*items, name="p", **options):
        return topostream.explain(name, write(json_lines(*items)), **options)

    return explained


def remedies(found):
    return {each.kind: each for each in found.remedies}


def test_free_gpus_whose_nics_are_taken(explained):
    taker = running("a", "node-7", gpus=[2, 3], nics=[0, 1], namespace="train")
    found = explained(*server("node-7", "ggnn ggnn"), taker, pod("p", {GPU: 2, RDMA: 100}, SAME_PCIE))

    assert (found.status, found.rejections) == ("waiting", {"free devices not in the same PCIe groups": 1})
    assert [each.message for each in found.misses] == [
        "node-7 has 2 free GPUs, but in groups whose NICs are taken by train/a"
    ]
    assert remedies(found)["end"].pods == ("train/a",)
    assert {"drop": "SamePCIe scope"} in [each.change for each in found.remedies]


@pytest.mark.parametrize(
    ("cluster", "asked", "miss"),
    [
        (server("a", "gg"), {GPU: 4}, "a has 2 GPUs in all, of the 4 needed"),
        (server("a", "gG"), {GPU: 2}, "a has 1 free GPU of the 2 needed, with GPU 1 failed"),
        (
            [*server("a", "gg"), running("x", gpus=[0])],
            {GPU: 2},
            "a has 1 free GPU of the 2 needed, with the rest taken by default/x",
        ),
        (
            [*server("a", "g"), running("x", gpus=[0], share=75)],
            {PERCENT: 50},
            "a has 0 GPUs with 50% free, of the 1 needed (the nearest, GPU 0, has 25%, 20Gi, core 25), "
            "with the rest taken by default/x",
        ),
        (
            [*server("a", "g"), running("x", more={"cpu": 60})],
            {GPU: 1, "cpu": 8},
            "a has cpu 4 free of the 8 needed, with most taken by default/x",
        ),
        (
            [node(taints=[{"key": "team", "value": "red", "effect": "NoSchedule"}]), device()],
            {GPU: 1},
            "a has room, but has the taint team=red:NoSchedule, which the pod does not tolerate",
        ),
        (
            [
                node(ready="Unknown", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]),
                device(),
            ],
            {GPU: 1},
            "a has room, but is not ready",
        ),
        ([node(unschedulable=True), device()], {GPU: 1}, "a has room, but is cordoned"),
        (
            [*server(), pod("x", {GPU: 1}, nodeName="a")],
            {GPU: 1},
            "a is fenced, since what default/x holds cannot be read",
        ),
    ],
)
def test_a_miss_is_in_numbers_and_names_the_holders(explained, cluster, asked, miss):
    assert [each.message for each in explained(*cluster, pod("p", asked)).misses] == [miss]


def test_the_nearest_miss_comes_first_and_all_nodes_are_counted(explained):
    servers = [each for name in "abc" for each in server(name, "gggg")]
    taken = running("x", "a", gpus=[0, 1, 2]), running("y", "b", gpus=[0]), running("z", "c", gpus=[0, 1])
    found = explained(*servers, *taken, node("d", unschedulable=True), pod("p", {GPU: 4}))

    assert found.rejections == {"too few free gpu devices": 3, "cordoned": 1}
    assert [(each.node, each.lacks[0].free) for each in found.misses] == [("b", 3), ("c", 2), ("a", 1)]
    assert (remedies(found)["end"].pods, remedies(found)["end"].nodes) == (("default/y",), ("b",))
    assert remedies(found)["change"].change == {"requests": {GPU: "3"}}
    assert remedies(found)["preempt"].change == {"priority": 1}


def test_an_anti_affinity_names_the_pod_that_is_meant(explained):
    rival = running("x", labels={"app": "db"})
    found = explained(*server(), rival, pod("p", affinity=away_from(term("db"))))

    assert found.misses[0].message.endswith("(default/x)")
    assert remedies(found)["change"].change == {"drop": "podAntiAffinity"}


def test_a_pod_too_big_for_any_node_is_not_told_to_wait(explained):
    found = explained(*server(), running("x", gpus=[0]), pod("p", {GPU: 16}))

    assert list(remedies(found)) == ["change", "node"]
    assert found.notes == ("Waiting alone will not help: with all pods gone but DaemonSets, it would not fit.",)


def test_a_move_is_offered_with_the_setting_that_makes_it(explained):
    found = explained(
        *blocked_by(changed(in_the_way(), "status.startTime", "2025-01-01T00:00:00Z")), name="big", at=at(0)
    )

    assert remedies(found)["move"].message == (
        "Set the descheduler's strategies: [defragment] and dryRun: false, to move default/x to b; "
        "it then starts on a (gpu 0,1)."
    )


def test_a_pod_that_may_not_be_moved_is_named(explained):
    found = explained(*blocked_by(running("x", gpus=[0])), name="big")

    assert "default/x may not be moved: " in found.notes[1]
    assert "evictAllBarePods" in found.notes[1]


def test_several_obstacles_are_one_remedy(explained):
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("gpu", "team")]
    elsewhere = node("b", unschedulable=True)
    found = explained(node(taints=taints), device("a", "g"), elsewhere, running("x", gpus=[0]), pod("p", {GPU: 1}))

    assert found.remedies[0].message == (
        "Tolerate the taint gpu and tolerate the taint team and end default/x; it then starts on a (gpu 0)."
    )


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"labels": {"app": "db"}}, {"affinity": away_from(term("db", ZONE))}),
        ({"volumes": mounting("data")}, {"volumes": mounting("data")}),
    ],
)
def test_a_pod_on_another_node_may_be_what_must_end(explained, theirs, ours):
    nodes = node("a", labels={ZONE: "z"}), device("a"), node("b", labels={ZONE: "z"})
    storage = claim("data", volume="v", mode="ReadWriteOncePod"), volume("v", of="data", mode="ReadWriteOncePod")
    found = explained(*nodes, *storage, running("x", "b", **theirs), pod("p", {GPU: 1}, **ours))

    assert (remedies(found)["end"].pods, remedies(found)["end"].nodes) == (("default/x",), ("a",))
    assert "node" not in remedies(found)


def test_a_preemptor_need_only_wait(write):
    log = log_of(added(0, *server("a", "g"), running("x", gpus=[0])), added(10, pod("p", {GPU: 1}, priority=5)))
    found = topostream.explain("p", write(log), at=at(10))

    assert [(each.kind, each.pods) for each in found.remedies] == [("wait", ("default/x",))]


def test_a_gang_is_explained_as_a_whole(explained):
    found = explained(*server("a", "ggg"), running_member("old", 0, "a", 1, gpus=[0]), *gang("job", 3), name="job-1")

    assert (found.gang, remedies(found)["end"].pods) == ("default/job", ("default/old-0",))
    assert remedies(found)["end"].message.endswith("the gang then starts on a.")
    assert remedies(found)["preempt"].message.startswith(
        "Create it with a PriorityClass of value 1 or more, throughout the gang, to"
    )
    assert found.notes[0].startswith("End the whole job of default/old: a deleted member's room is held for its")


@pytest.mark.parametrize(
    ("item", "status", "advice"),
    [
        (pod("p", {GPU: 1}, schedulingGates=[{"name": "quota"}]), "gated", "scheduling gates"),
        (pod("p", {PERCENT: 150}), "waiting", "Correct its device request"),
        (pod("p", {GPU: 1}, gang_settings(2, name="job")), "waiting", "missing members"),
    ],
)
def test_a_wait_that_is_not_about_room(explained, item, status, advice):
    found = explained(*server(), item)

    assert (found.status, found.misses) == (status, ())
    assert advice in " ".join([found.message, *(each.message for each in found.remedies)])


def preferring(name):
    wanted = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    return {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": wanted}]}}


@pytest.mark.parametrize(
    ("cluster", "item", "choice"),
    [
        (server("b"), pod("p", {GPU: 1}), ("b", "only node", None)),
        ([*server("a"), *server("b")], pod("p", {GPU: 1}), ("a", "name", "b")),
        ([*server("a"), *server("b"), running("x", "b", gpus=[0])], pod("p", {GPU: 1}), ("b", "packing", "a")),
        ([*server("a", "g n"), *server("b", "gn")], pod("p", {GPU: 1, RDMA: 1}, JOINT), ("b", "alignment", "a")),
        ([*server("a"), *server("b")], pod("p", {GPU: 1}, affinity=preferring("b")), ("b", "preference", "a")),
    ],
)
def test_why_that_node(explained, cluster, item, choice):
    placement = explained(*cluster, item).placement

    assert (placement.node, placement.decided_by, placement.runner_up and placement.runner_up.node) == choice


def test_a_choice_is_explained_as_of_its_moment(write):
    log = log_of(added(0, *server("a"), *server("b")), added(5, pod("p", {GPU: 1})), deleted(9, *server("b")))
    placement = topostream.explain("p", write(log)).placement

    assert (placement.time, placement.runner_up.node) == ("2026-01-01T00:00:05Z", "b")


def test_one_pod_at_each_stage_of_its_life(write):
    first, second = pod("x", {GPU: 1}), pod("p", {GPU: 1})
    events = added(0, *server("a", "g"), first), added(10, second), deleted(30, first), deleted(50, second), until(60)
    path = write(log_of(*events))
    stages = [topostream.explain("default/p", path, at=at(second)) for second in (20, 40, 60)]

    assert [(each.status, each.waited_seconds, each.ended) for each in stages] == [
        ("waiting", 10, None),
        ("placed", 20, None),
        ("placed", 20, "2026-01-01T00:00:50Z"),
    ]
    with pytest.raises(topostream.NoSuchPod):
        topostream.explain("default/p", path, at=at(5))


def test_recorded_follows_the_other_scheduler(write):
    ran = changed(running("p", "b", gpus=[3]), "spec.schedulerName", "koord-scheduler")
    path = write(log_of(added(0, *server("a"), *server("b")), life(ran, arrives=1, starts=9)))
    early, late = (topostream.explain("p", path, at=at(second), recorded=True) for second in (5, 9))

    assert early.status == "fits"
    assert (late.placement.node, late.placement.devices[0].minor, late.placement.decided_by) == ("b", 3, None)
    assert "bound by koord-scheduler" in late.placement.why
    replayed = topostream.explain("p", path)
    assert (replayed.placement.node, late.notes) == ("a", ())
    assert "where a replay puts it" in replayed.notes[0]


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        ("train", "'train' is in several namespaces; give one of blue/train, red/train"),
        ("red/trian", "no pod 'red/trian' had been seen pending or running by then; did you mean red/train?"),
        ("green/train", "did you mean blue/train, red/train?"),
        ("", "no pod '' had been seen pending or running by then"),
    ],
)
def test_a_name_that_is_not_one_pod(write, asked, error):
    pods = (pod("train", namespace=each, uid=each) for each in ("red", "blue"))
    result = command("explain", asked, write(json_lines(*server(), *pods)))

    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(f"{error}\n")


def test_json_and_standard_input():
    dump = "\n---\n".join(path.read_text() for path in HELLO)
    found = json.loads(command("explain", "default/hello-gpu", "-", "--json", input=dump).stdout)

    assert found == json.loads(json.dumps(topostream.explain("hello-gpu", HELLO).to_dict()))
    assert [(each["type"], each["minor"]) for each in found["placement"]["devices"]] == [
        ("gpu", 0),
        ("gpu", 1),
        ("rdma", 0),
        ("rdma", 1),
    ]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["explain", "p"], "give a log or dump"),
        (["explain", "p", *HELLO, "--kafka", "127.0.0.1:1"], "not both"),
        (["replay"], "or --kubeconfig for a cluster"),
        (["replay", *HELLO, "--kubeconfig", "config"], "give logs or --kubeconfig, not both"),
        (["audit", "--kubeconfig", "config", "--kafka", "127.0.0.1:1"], "give --kubeconfig or --kafka, not both"),
        (["deschedule", "--kubeconfig", "no-such-config"], "no-such-config"),
        (["explain", "p", *HELLO, "--at", "noon"], "--at"),
        (["audit", *HELLO, "--since", "1h"], "--since goes with --data or --kafka"),
        (["audit", *HELLO, "--report", HELLO[0]], "input"),
        (["compare", *HELLO, "--policy", "nothing.yaml"], "nothing.yaml"),
        (["serve", *HELLO, "--listen", "here"], "--listen must be HOST:PORT"),
    ],
)
def test_misuse(arguments, error):
    result = command(*arguments, timeout=60)

    assert (result.returncode, result.stdout) == (2, "")
    assert error in result.stderr


def test_a_launcher_is_explained_by_the_worker_that_blocks_its_gang(explained):
    launcher = pod("job-launcher", {"cpu": 1}, gang_settings(3, name="job"))
    found = explained(*server("a", "gggg"), launcher, *gang("job", 2, {GPU: 3}, minimum=3), name="job-launcher")

    assert (found.asks, found.members.blocker) == ("cpu 1", "default/job-0")
    assert [each.message for each in found.remedies] == [
        "Ask for 2 GPUs in each member like default/job-0; the gang then starts on a.",
        "Add nodes until there is room for the gang: 2 pods of 3 GPUs; 1 pod of cpu 1.",
    ]
    lines = {line[0]: line[1] for each in explanation_sections(found) for line in each.lines if len(line) == 2}
    assert lines["2 waiting"] == "default/job-0, default/job-1: 3 GPUs"
    assert lines["Blocked by"].startswith("default/job-0")


def test_among_members_that_are_alike_none_is_blamed(explained):
    found = explained(*server("a", "gggg"), *gang("job", 2, {GPU: 3}), name="job-1")

    assert (found.status, found.members.blocker) == ("waiting", None)


def test_another_vendors_gpus_are_named(explained):
    found = explained(node("a", room={GPU: 8}), pod("p", {AMD: 4}))

    assert remedies(found)["node"].message == "Add a node for 4 GPUs of amd.com/gpu."


def test_a_remedy_keeps_a_pod_in_its_pool(explained):
    nodes = node("a", room={GPU: 1}), node("b", room={GPU: 1}, labels={"pool": "red"})
    asked = pod("p", {GPU: 1}, nodeSelector={"pool": "red", "disk": "ssd"})
    change = remedies(explained(*nodes, asked, policy=topostream.Policy(pool_label="pool")))["change"]

    assert (change.message, change.nodes) == ("Drop all but pool from its nodeSelector; it then starts on b.", ("b",))


@pytest.mark.parametrize(
    "item",
    [
        pod("p", volumes=mounting("absent")),
        pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "absent"}]),
        pod("p", None, gang_settings("many", name="job")),
    ],
)
def test_only_a_users_file_is_told_what_a_dump_needs(write, item):
    path = write(json_lines(node(), item))
    of_file, of_cluster = (topostream.explain("p", each) for each in (path, [Fetched(str(path), "the cluster")]))

    assert ["dump" in each.remedies[0].message for each in (of_file, of_cluster)] == [True, False]
