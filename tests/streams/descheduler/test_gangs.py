"""Moves that make room for a waiting gang, and moves that clear room which is held behind services."""

import json
from datetime import timedelta
from random import Random

import pytest

import topostream
from streams.allocation import Engine
from streams.descheduler.proposal import read_proposal
from streams.descheduler.review import review
from streams.descheduler.rounds import run_round
from streams.model.events import EvictFailed
from tests.support.command import topostream as command
from tests.support.jobs import HOST, claim, fabric, gang, gathered, mounting, running_member, volume
from tests.support.moves import descheduled, moves, reasons, settings
from tests.support.objects import GPU, event, json_lines, node, owned, pod, replica, server, workload_object
from tests.support.scenario import Cluster, held, placed

EIGHT = "g" * 8
PROTECTED = {"karpenter.sh/do-not-disrupt": "true"}


def serving(name, on, gpus, has_devices=True, of=None, **options):
    if has_devices:
        return replica(name, on, of=of, gpus=gpus, **options)
    return owned(pod(name, {GPU: len(gpus)}, nodeName=on, **options), of or name)


def servers(names, has_devices=True):
    return [each for name in names for each in (server(name, EIGHT) if has_devices else [node(name, room={GPU: 8})])]


def four_replicas(has_devices=True):
    replicas = (serving(f"web-{name}", name, [0], has_devices, of="web") for name in "abcd")
    return *servers("abcd", has_devices), workload_object("ReplicaSet", "web", replicas=4), *replicas


def moved(lines):
    return [line.split()[0] for line in lines if " moves from " in line]


@pytest.mark.parametrize("has_devices", [True, False])
def test_two_moves_start_a_gang_of_two_whole_nodes(has_devices):
    cluster = descheduled(*four_replicas(has_devices), *gang("job", 2, {GPU: 8}))

    assert moved(cluster.opening) == ["web-a", "web-b"]
    first, second = (each for each in cluster.decisions if each.type == "evict")
    assert (first.plan, [each["node"] for each in first.held_for]) == (second.plan, ["a", "b"])
    assert "Room is held for the pod on a, b" in cluster.last.message
    assert placed(cluster.add(pod("thief", {GPU: 7}, nodeSelector={HOST: "a"}))) == {}
    started = placed(cluster.wait(600))
    assert {name: started[name] for name in ("job-0", "job-1")} == {"job-0": "a", "job-1": "b"}
    assert started.keys() >= {"web-a", "web-b"}
    assert (len([each for each in cluster.decisions if each.type == "evict"]), cluster.overlaps) == (2, [])


def test_the_moves_are_within_the_domain_that_the_gang_must_have():
    # The two emptiest nodes, a and c, are in different blocks.
    sizes = {"a": 1, "b": 3, "c": 1, "d": 2, "e": 1}
    pods = (serving(f"{name}{gpu}", name, [gpu]) for name, size in sizes.items() for gpu in range(size))
    cluster = descheduled(*fabric("ab cd e", EIGHT), *pods, *gang("job", 2, {GPU: 8}, settings=gathered()))

    assert moved(cluster.opening) == ["c0", "d0", "d1"]
    assert {where for name, where in placed(cluster.wait(60)).items() if name.startswith("job")} == {"c", "d"}


def test_nothing_moves_unless_the_whole_gang_can_start():
    pods = serving("x", "a", [0]), *(serving(name, name, [0], annotations=PROTECTED) for name in "bc")
    cluster = descheduled(*servers("abc"), *pods, *gang("job", 2, {GPU: 8}))

    assert moves(cluster) == []
    assert reasons(cluster)["job-1"] == "the search found no moves that would do, but it does not try every way"


def test_a_pod_whose_only_room_the_gang_takes_is_left_where_it_is():
    pods = serving("large", "a", range(7)), serving("b0", "b", [0]), *(serving(f"c{n}", "c", [n]) for n in range(2))
    rest = serving("fixed", "d", range(5), annotations=PROTECTED)
    cluster = descheduled(*servers("abcd"), *pods, rest, *gang("job", 2, {GPU: 8}))

    assert moved(cluster.opening) == ["b0", "c0", "c1"]


@pytest.mark.parametrize(
    ("members", "options", "why"),
    [
        (gang("job", 4, {GPU: 8}), {}, "moves make no GPUs: it asks for 32, and could find at most 28 free"),
        (gang("job", 3, {GPU: 8}), {}, "more than are allowed: only 2 of ReplicaSet default/web may be moving"),
        (gang("job", 2, {GPU: 8}), {"max_evictions_per_round": 1}, "a round may evict only 1"),
        (gang("job", 2, {GPU: 8})[:1], {}, "it does not wait for room"),
    ],
)
def test_why_a_gang_gets_no_moves(members, options, why):
    cluster = descheduled(*four_replicas(), *members, **options)

    assert moves(cluster) == []
    assert why in reasons(cluster)["job-0"]


def test_pods_of_other_workloads_are_moved_if_that_keeps_within_the_budgets():
    others = (serving(f"e{gpu}", "e", [gpu]) for gpu in range(2))
    cluster = descheduled(*four_replicas(), *servers("e"), *others, *gang("job", 3, {GPU: 8}))

    assert moved(cluster.opening) == ["e0", "e1", "web-a", "web-b"]


def test_a_member_that_may_start_alone_gets_room_too():
    running = running_member("job", 0, "c", 1, gpus=range(8))
    pods = serving("x", "a", [0]), serving("y", "b", range(2))
    cluster = descheduled(*servers("abc"), *pods, running, gang("job", 2, {GPU: 8}, minimum=1)[1])

    assert moved(cluster.opening) == ["x"]
    assert placed(cluster.wait(60))["job-1"] == "a"


def test_a_refused_eviction_releases_the_room_of_every_member():
    cluster = descheduled(*four_replicas(), *gang("job", 2, {GPU: 8}))
    plan = next(each.plan for each in cluster.decisions if each.type == "evict")
    assert held(cluster) == {"job-0": "a", "job-1": "b"}

    cluster.engine.apply(EvictFailed("uid-web-b", plan, cluster.now, refused=True))

    assert held(cluster) == {}


def test_a_restored_engine_keeps_the_gangs_room():
    cluster = descheduled(*four_replicas(), *gang("job", 2, {GPU: 8}))
    restored = Engine(cluster.engine.policy, cluster.engine.rows.all())

    assert restored.state.holds.queued == cluster.engine.state.holds.queued
    assert run_round(restored, cluster.now).plans == []


@pytest.mark.parametrize(
    ("change", "evictions"),
    [
        (lambda plan: plan, 2),
        (lambda plan: plan | {"with": []}, 0),
        (lambda plan: plan | {"moves": plan["moves"][:1]}, 0),
        (lambda plan: plan | {"moves": [*plan["moves"], {"uid": "uid-x", "node": "d", "to": "c"}]}, 0),
        (lambda plan: plan | {"for": None, "with": [], "heldFor": "uid-job-0"}, 0),
    ],
    ids=["as planned", "a member short", "a move short", "a needless move", "no room is held"],
)
def test_the_engine_checks_a_gangs_plan_again(change, evictions):
    cluster = Cluster(*four_replicas(), serving("x", "d", [1]), *gang("job", 2, {GPU: 8}))
    engine = cluster.engine.with_policy(topostream.Policy(descheduler=settings()))
    sent = json.loads(json.dumps(run_round(engine, cluster.now).proposal(engine).to_dict()))

    proposal = read_proposal(sent | {"plans": [change(sent["plans"][0])]})

    assert len(review(engine, proposal, cluster.now)) == evictions


def test_deschedule_and_explain_show_the_plan(write):
    log = write(json_lines(*map(event, (*four_replicas(False), *gang("job", 2, {GPU: 8})))))
    policy = topostream.Policy(descheduler={"min_runtime": timedelta()})

    (plan,) = topostream.deschedule(log, policy=policy).plans
    assert [(each.pod, each.to) for each in (plan.starts, *plan.starts_with)] == [
        ("default/job-0", "a"),
        ("default/job-1", "b"),
    ]
    assert "default/job-1  b" in command("deschedule", log, "--at", "now").stdout
    (move,) = (each for each in topostream.explain("default/job-1", log, policy=policy).remedies if each.kind == "move")
    assert move.message.endswith("the gang then starts on a, b.")


def test_pods_that_their_volumes_pin_do_not_use_up_the_search():
    pinned = [
        each
        for name in "abcdefghi"
        for each in (
            claim(name, volume=name),
            volume(name, name, of=name),
            serving(name, name, [0], volumes=mounting(name)),
        )
    ]
    others = (serving(f"{name}{gpu}", name, [gpu]) for name in "xy" for gpu in range(2))
    cluster = descheduled(*servers("abcdefghixy"), *pinned, *others, *gang("job", 2, {GPU: 8}))

    assert moved(cluster.opening) == ["x0", "x1", "y0", "y1"]


@pytest.mark.parametrize("has_devices", [True, False])
class TestALaterHoldAgainstStarvation:
    def later(self, items, waiting):
        """`old` gets its hold while the plan for `waiting` is under way."""
        cluster = descheduled(*items, interval=timedelta(seconds=10))
        cluster.wait(588)
        lines = cluster.add(*waiting) + cluster.wait(15)
        assert (moved(lines), "old" in held(cluster)) == (["x"], True)
        return placed(cluster.wait(60))

    def test_it_leaves_the_victim_its_room(self, has_devices):
        pods = serving("x", "a", [0], has_devices), serving("y", "b", range(4), has_devices, annotations=PROTECTED)
        old = pod("old", {GPU: 6}, nodeSelector={HOST: "b"})

        assert self.later([*servers("ab", has_devices), *pods, old], [pod("big", {GPU: 8})]) == {"big": "a", "x": "b"}

    @pytest.mark.parametrize(
        "waiting",
        [[pod("big", {GPU: 4}, nodeSelector={HOST: "a"})], gang("big", 2, {GPU: 2}, nodeSelector={HOST: "a"})],
    )
    def test_it_leaves_the_waiting_their_room(self, has_devices, waiting):
        fixed = (
            serving(*each, has_devices, annotations=PROTECTED)
            for each in [("y", "a", range(2, 6)), ("z", "b", range(6))]
        )
        pods = serving("x", "a", range(2), has_devices), *fixed, pod("busy", {"cpu": 30}, nodeName="a")
        old = pod("old", {GPU: 4, "cpu": 40}, nodeSelector={HOST: "a"})

        started = self.later([*servers("ab", has_devices), *pods, old], waiting)

        assert started == {"x": "b"} | {each["metadata"]["name"]: "a" for each in waiting}


class TestRoomHeldBehindServices:
    def cluster(self, waiting, **options):
        """Clearing a node takes four moves of one service, of which two may be moving."""
        replicas = [serving(f"web-{name}{gpu}", name, [gpu], of="web", **options) for name in "ab" for gpu in range(4)]
        web = workload_object("ReplicaSet", "web", replicas=8)
        return descheduled(*servers("ab"), web, *replicas, *waiting)

    @pytest.mark.parametrize(
        "waiting", [[pod("big", {GPU: 8})], gang("big", 2, {GPU: 4}, settings=gathered("NodeTopologyLayer"))]
    )
    def test_it_is_cleared_over_several_rounds(self, waiting):
        cluster = self.cluster(waiting)
        assert moved(cluster.opening + cluster.wait(590)) == []

        lines = cluster.wait(3600)

        assert sorted(moved(lines)) == [f"web-a{gpu}" for gpu in range(4)]
        assert placed(lines)[waiting[0]["metadata"]["name"]] == "a"
        assert max(each.moves for each in cluster.decisions if each.type == "evict") == 2

    @pytest.mark.parametrize(
        "staying",
        [
            [serving("x", "c", [0], annotations=PROTECTED)],
            [serving("x", "c", [0]), workload_object("ReplicaSet", "x", replicas=1)],
        ],
    )
    def test_room_is_rather_held_behind_pods_that_may_be_moved(self, staying):
        cluster = self.cluster([pod("big", {GPU: 8}), *servers("c"), *staying])

        assert placed(cluster.wait(3600))["big"] == "a"

    def test_none_is_moved_if_another_could_not_follow(self):
        guards = (serving(f"guard-{name}", name, [], annotations=PROTECTED, more={"cpu": 1}) for name in "ab")
        cluster = self.cluster([*guards, pod("big", {GPU: 8, "cpu": 64})])

        assert moved(cluster.wait(3600)) == []
        assert held(cluster) == {"big": "a"}


@pytest.mark.parametrize("seed", range(40))
def test_every_plan_starts_its_gang_and_every_victim_again(seed):
    rng, has_devices, names = Random(seed), seed % 2 == 0, "abcdef"
    items = servers(names, has_devices)
    for name in names:
        used = 0
        for number in range(rng.randint(1, 3)):
            size = rng.choice((1, 1, 2))
            items.append(serving(f"{name}{number}", name, range(used, used := used + size), has_devices))
    members = gang("job", rng.choice((2, 3)), {GPU: 8}) + gang("small", 3, {GPU: rng.choice((6, 7))})
    cluster = descheduled(*items, *members)

    cluster.wait(1800)

    evictions = [each for each in cluster.decisions if each.type == "evict"]
    started = {each.pod: each.time for each in cluster.decisions if each.type == "reserve"}
    assert evictions or "default/small-0" in started
    assert {each.pod for each in evictions} | {each.for_pod for each in evictions} <= started.keys()
    assert cluster.overlaps == []
