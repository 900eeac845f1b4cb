"""A tick is bounded by its work, and where it ends changes no decision."""

import json
from collections import Counter

import pytest

import topostream
from streams.allocation import Engine, work
from streams.model import Policy
from streams.model.instants import SECOND
from streams.model.pod import read_pod
from streams.topology.row import NodeRow
from tests.support import strain
from tests.support.jobs import gang
from tests.support.objects import GPU, node, pod, running, server
from tests.support.pipeline import Pipeline
from tests.support.properties import decisions_of, policy_for
from tests.support.scenario import Cluster, placed, preempted
from tests.support.workloads import random_instants


def burst(pods):
    return [pod(f"urgent-{number}", {GPU: 1}, priority=100) for number in range(pods)]


def full(nodes):
    return *strain.servers(nodes), *strain.filling(nodes, 8)


@pytest.fixture
def short_ticks(monkeypatch):
    """Each ends after one cycle."""
    monkeypatch.setattr(work, "_WORK_PER_TICK", 1)


def test_a_burst_of_preemptors_takes_work_in_proportion():
    few, many = (strain.played(strain.preempt_burst(20, pods))[0].counters for pods in (10, 40))

    assert many.pods_woken == 4 * few.pods_woken
    assert many.work <= 4 * few.work


def test_no_tick_of_a_burst_does_much_more_work_than_a_full_tick_of_ordinary_pods():
    ordinary = Cluster(node(room={"pods": 500})).engine
    for number in range(500):
        ordinary.apply(read_pod(pod(f"p{number}")))
    assert len(ordinary.tick(0)) == 500
    engine, spent = Cluster(*full(20)).engine, []
    for item in burst(80):
        engine.apply(read_pod(item))
    while engine.busy:
        before = engine.counters.work
        engine.tick(0)
        spent.append(engine.counters.work - before)

    assert len(engine.state.victims) == 80
    assert sum(spent) > 2 * ordinary.counters.work > 1.5 * max(spent)


@pytest.mark.parametrize("case", [strain.distinct_bytes, strain.distinct_selectors])
def test_a_tick_takes_fewer_pods_if_each_needs_a_cache_of_its_own(case, monkeypatch):
    tick, sizes = Engine.tick, []

    def noted(engine, now):
        sizes.append(len(decisions := tick(engine, now)))
        return decisions

    monkeypatch.setattr(Engine, "tick", noted)
    strain.played(case(600, 0, 2))

    assert sum(sizes) == 600
    assert max(sizes) < 300


def test_a_tick_that_has_reviewed_many_gangs_leaves_their_cycles_to_the_next(monkeypatch):
    monkeypatch.setattr(work, "_WORK_PER_TICK", 300)
    engine = Cluster(*full(1)).engine
    for item in (member for number in range(100) for member in gang(f"gang-{number}", 2, {GPU: 1})):
        engine.apply(read_pod(item))

    assert [len(engine.tick(0)) > 2 for _ in range(2)] == [False, True]


def test_preemptors_on_one_node_keep_their_room_while_their_victims_end_one_by_one():
    cluster = Cluster(*full(1))
    victims = preempted(cluster.add(*burst(4)))
    searched = cluster.engine.counters.victim_nodes_searched
    lines = [
        line for item in strain.filling(1, 8) if item["metadata"]["name"] in victims for line in cluster.delete(item)
    ]

    assert len(placed(lines)) == len(lines) == 4
    assert cluster.engine.counters.victim_nodes_searched == searched


def test_a_preemptor_takes_room_that_comes_free_elsewhere():
    other = running("other", "b", gpus=[0], priority=100)
    cluster = Cluster(*server("a", "g"), *server("b", "g"), running("low", gpus=[0]), other, *burst(1))

    assert cluster.delete(other) == ["urgent-0 -> b gpu 0"]


@pytest.mark.parametrize("seed", range(3))
def test_where_ticks_end_changes_no_decision(seed, request):
    expected = decisions_of(random_instants(seed, length=60), policy_for(seed))
    request.getfixturevalue("short_ticks")

    assert decisions_of(random_instants(seed, length=60), policy_for(seed)) == expected


@pytest.mark.usefixtures("short_ticks")
def test_events_between_ticks_cannot_keep_a_sweep_from_the_end_of_the_queue():
    engine, decided = Engine(Policy()), []
    for number in range(5):
        engine.apply(read_pod(pod(f"large-{number}", {"cpu": 100 + number}, priority=1)))
    engine.apply(read_pod(pod("small")))
    for second in range(40):
        engine.apply(NodeRow("a").with_node(node(room={"memory": f"{second + 1}Gi"})))
        decided += engine.tick(second * SECOND)

    assert [each.pod for each in decided if each.type == "reserve"] == ["default/small"]


def test_a_journal_says_where_each_tick_ended_so_that_it_replays_across_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "_WORK_PER_TICK", 300)
    pipeline, replayed = Pipeline(), []
    pipeline.publish("ADDED", *full(6))
    pipeline.run()
    pipeline.publish("ADDED", *burst(30))
    for step in range(40):
        pipeline.run()
        if step % 3 == 1:
            pipeline.restart()
    monkeypatch.undo()
    (journal := tmp_path / "journal.jsonl").write_bytes(b"".join(pipeline.journal()))
    topostream.replay(journal, strict=True, on_decision=replayed.append)

    assert replayed == pipeline.decisions()
    assert Counter(each.type for each in replayed) == {"evict": 30, "unschedulable": 30}
    assert len({json.loads(line).get("cycles") for line in pipeline.journal()} - {None}) > 1
