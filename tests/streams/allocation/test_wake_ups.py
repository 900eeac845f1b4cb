"""A waiting pod is woken by each event that could change its answer, and by no other."""

from dataclasses import asdict, replace
from datetime import timedelta

import pytest

from streams.allocation import Engine
from streams.allocation.cycle.cycle import SchedulingCycle
from streams.allocation.queue import fair_queue
from streams.allocation.queue.queue import Queue
from streams.model import Policy
from tests.support import job_workloads, strain
from tests.support.job_workloads import job_instants
from tests.support.jobs import (
    HOST,
    ZONE,
    away_from,
    claim,
    gang,
    mounting,
    near,
    pod_group,
    spread,
    storage_class,
    term,
    volume,
)
from tests.support.objects import (
    GPU,
    MEMORY,
    MODEL,
    PARTITION_POLICY,
    SHARED,
    changed,
    device,
    node,
    pod,
    running,
    server,
)
from tests.support.properties import decisions_of
from tests.support.scenario import Cluster, placed
from tests.support.team_days import gang_instants
from tests.support.teams import gang_of, gpu_nodes, job, quota


@pytest.mark.parametrize(
    ("case", "backlog", "woken_by_each"),
    [
        (strain.waiting_gangs, 10, 0),
        (strain.gangs_of_teams, 20, 0),
        (strain.label_churn, 40, 0),
        (strain.waiting_affinity, 40, 0.5),
        (strain.distinct_bytes, 40, 0),
    ],
)
def test_events_that_cannot_help_the_backlog_wake_none_of_it(case, backlog, woken_by_each):
    events = list(case(backlog, 10, nodes=20))
    before = [each for each in events if each[0] < strain.STEADY_FROM]
    at_rest, strained = (strain.played(each)[0] for each in (before, events))

    assert strained.counters.pods_woken - at_rest.counters.pods_woken == woken_by_each * (len(events) - len(before))
    assert len(strained.state.queue) >= backlog


def work_of_each(events):
    """How much each counter rises for one of the events that come once the backlog is there, but for the first."""
    events = list(events)
    before = [each for each in events if each[0] <= strain.STEADY_FROM]
    at_rest, strained = (asdict(strain.played(each)[0].counters) for each in (before, events))
    return {name: (strained[name] - at_rest[name]) / (len(events) - len(before)) for name in strained}


@pytest.mark.parametrize("case", [strain.gangs_of_teams, strain.distinct_bytes, strain.distinct_selectors])
def test_a_longer_backlog_adds_no_work_to_an_event(case):
    short, long = (work_of_each(case(backlog, 10, nodes=20)) for backlog in (16, 96))

    assert 0 < long["queue_checks"] <= 8
    assert long["pods_woken"] <= 1
    assert (long["queue_checks"], long["pods_woken"]) == (short["queue_checks"], short["pods_woken"])


def test_a_victims_end_wakes_only_the_preemptors_on_its_node_and_tries_only_its_own():
    engine, decisions = strain.played(strain.slow_victims(nodes=8, pods=48))

    assert len({each.time for each in decisions if each.type == "reserve"}) == 48
    assert engine.counters.pods_tried == 2 * 48
    assert engine.counters.pods_woken <= 48 + 6 * sum(range(9))


def test_a_gang_of_a_team_is_not_woken_while_its_held_room_stays_as_it_is():
    small = [job("a", f"p-{number}", 1, nodeName=f"n{number // 8}") for number in range(32)]
    cluster = Cluster(*gpu_nodes(4), quota("a", 8, 99), *small, *gang_of("a", "g", 2), hold_after=timedelta())
    held = {hold.grant.node for hold in cluster.engine.state.holds}
    first, second, *_ = (each for each in small if each["spec"]["nodeName"] not in held)
    cluster.delete(first)

    assert len(held) == 2
    assert woken_by(cluster, ("DELETED", second)) == ([], 0)


def test_a_gain_of_room_that_no_preemption_could_add_up_to_starts_no_search():
    """The team is at its guarantee, so the waiting pods outrank its pods and may not evict them."""
    small = [job("a", f"p-{number}", 1, nodeName="n0") for number in range(8)]
    waiting = [job("b", f"w-{number}", 8, priority=1 + number) for number in range(3)]
    cluster = Cluster(*gpu_nodes(1), quota("a", 8, 8), *small, *waiting)
    before = replace(cluster.engine.counters)

    assert woken_by(cluster, ("DELETED", small[0])) == ([], 3)
    assert cluster.engine.counters.victim_nodes_bounded == before.victim_nodes_bounded


@pytest.mark.parametrize("mebibytes", [1, 819, 32_767, 32_768, 32_769, 49_152, 49_153, 81_920, 81_921])
@pytest.mark.parametrize("number", [1, 2])
def test_a_pod_that_asks_in_bytes_starts_exactly_when_it_would_if_it_were_new(mebibytes, number):
    parts = [running(f"{gpu}-{share}", gpus=[gpu], share=share) for gpu in range(2) for share in (40, 60)]
    waiting = pod("w", {SHARED: number, MEMORY: f"{number * mebibytes}Mi"})
    cluster, living = Cluster(*server("a", "gg"), *parts, waiting), list(parts)
    for part in parts[0], parts[3], parts[1], parts[2]:
        living.remove(part)
        starts = bool(placed(Cluster(*server("a", "gg"), *living).add(waiting)))

        assert bool(placed(cluster.delete(part))) == starts
        if starts:
            break


def test_a_stuck_hold_costs_each_event_less_than_one_try_of_its_gang():
    events = list(strain.stuck_hold(hours=3))
    engine, _ = strain.played(events)

    assert engine.state.hold_histories
    assert engine.counters.pods_tried < 1.5 * len(events)


def test_a_gang_that_must_clear_many_nodes_searches_a_few_for_each_member():
    few, many = (strain.played(strain.preempt_gang(60, members))[0].counters for members in (5, 20))

    assert 0 < many.work <= 4 * few.work


def test_one_try_explains_every_member_of_a_waiting_gang(monkeypatch):
    engine, tried = strain.played(strain.large_gang(50))[0], []
    expected = [(info.pod, engine.try_pod(info.pod)) for info in engine.state.waiting()]
    monkeypatch.setattr(engine, "try_pod", lambda pod: tried.append(pod) or Engine.try_pod(engine, pod))

    assert list(engine.diagnose_waiting()) == expected
    assert (len(expected), len(tried)) == (50, 1)


def woken_by(cluster, *changes):
    before = cluster.engine.counters.pods_woken
    return cluster.instant(*changes), cluster.engine.counters.pods_woken - before


class TestGangs:
    def full(self, *more):
        self.pods = {name: running(name, name, gpus=[0]) for name in "abc"}
        return Cluster(*(item for name in "abc" for item in server(name, "g")), *self.pods.values(), *more)

    def test_one_is_woken_by_room_for_its_first_member_and_then_only_by_room_for_all(self):
        cluster = self.full(*gang("g", 3))
        first, second, third = (woken_by(cluster, ("DELETED", self.pods[name])) for name in "abc")

        assert "room for only part of the gang" in first[0][0]
        assert second == ([], 0)
        assert len(placed(third[0])) == 3

    def test_one_that_lacks_members_is_woken_by_no_room_but_by_a_lower_minimum(self):
        members = [pod(f"g-{n}", {GPU: 1}, labels={"pod-group.scheduling.sigs.k8s.io": "g"}) for n in range(2)]
        cluster = self.full(pod_group("g", 3), *members)

        assert woken_by(cluster, *(("DELETED", each) for each in self.pods.values())) == ([], 0)
        assert len(placed(cluster.modify(pod_group("g", 2)))) == 2

    def test_one_is_not_woken_by_the_coming_of_another(self):
        cluster = self.full(*gang("g", 3))

        assert woken_by(cluster, *(("ADDED", each) for each in gang("h", 2)))[1] == 2

    def test_one_preempts_once_enough_of_a_higher_priority_has_ended(self):
        high = running("high", "d", gpus=[0], priority=9)
        cluster = self.full(*server("d", "g"), high, *gang("g", 4, priority=5))

        assert sum(" is preempted " in line for line in cluster.delete(high)) == 3


def zoned(name, zone):
    return node(name, labels={ZONE: zone})


@pytest.mark.parametrize("teams", [(), (quota("default", 1, 8),)], ids=["", "teams"])
class TestRelatedPods:
    """Each helpful event is on a node that the waiting pod cannot use."""

    def cluster(self, *items):
        return Cluster(zoned("a", "x"), zoned("b", "x"), zoned("c", "y"), *items)

    def waiting(self, **spec):
        return pod("w", labels={"app": "w"}, nodeSelector={HOST: "a"}, **spec)

    def on(self, name, app, **spec):
        return pod(f"{app}-{name}", labels={"app": app}, nodeName=name, **spec)

    def test_an_affinity_is_met_by_an_arrival_or_a_new_label(self, teams):
        cluster = self.cluster(*teams, self.waiting(affinity=near(term("db", ZONE))))

        assert woken_by(cluster, ("ADDED", other := self.on("b", "web"))) == ([], 0)
        assert cluster.modify(changed(other, "metadata.labels.app", "db")) == ["w -> a"]

    def test_an_affinity_is_met_by_our_own_reserve(self, teams):
        cluster = self.cluster(*teams, self.waiting(affinity=near(term("db", ZONE))))

        assert cluster.add(pod("db", labels={"app": "db"}, nodeSelector={HOST: "b"})) == ["db -> b", "w -> a"]

    def test_an_anti_affinity_is_met_by_a_departure(self, teams):
        rival, other = self.on("b", "db"), self.on("a", "web")
        cluster = self.cluster(*teams, rival, other, self.waiting(affinity=away_from(term("db", ZONE))))

        assert woken_by(cluster, ("DELETED", other)) == ([], 0)
        assert cluster.delete(rival) == ["w -> a"]

    def test_that_of_another_pod_ends_with_it(self, teams):
        cluster = self.cluster(*teams, rival := self.on("b", "db", affinity=away_from(term("w", ZONE))), self.waiting())

        assert cluster.delete(rival) == ["w -> a"]

    def test_a_spread_is_met_by_an_arrival_in_another_zone(self, teams):
        rule = spread("w", nodeAffinityPolicy="Ignore")
        cluster = self.cluster(*teams, self.on("b", "w"), self.waiting(topologySpreadConstraints=[rule]))

        assert cluster.add(self.on("c", "w")) == ["w -> a"]


@pytest.mark.parametrize(
    ("labels", "items"),
    [
        ({"disk": "ssd"}, [pod("w", nodeSelector={"disk": "ssd"})]),
        ({"rack": "1"}, [pod("w", topologySpreadConstraints=[spread("w", "rack")])]),
        (
            {"rack": "1"},
            [storage_class(), claim("data"), volume("v", ["1"], key="rack"), pod("w", volumes=mounting("data"))],
        ),
        ({PARTITION_POLICY: ""}, [pod("w", {GPU: 3})]),
    ],
)
def test_a_label_that_bears_on_a_pod_wakes_it(labels, items):
    start = {MODEL: "H800", PARTITION_POLICY: "Honor"}
    cluster = Cluster(node(labels=start), device(), *items)

    assert woken_by(cluster, ("MODIFIED", node(labels=start | {"other": "1"}))) == ([], 0)
    assert placed(cluster.modify(node(labels=start | labels))) == {"w": "a"}


@pytest.mark.parametrize(("seed", "priorities"), [(3, (0,)), (1, (0, 0, 5)), (2, (0, 5, 9))])
def test_parking_gangs_changes_no_cycle_so_a_journal_can_count_them(seed, priorities, monkeypatch):
    def run():
        cycles.clear()
        decisions = decisions_of(job_instants(seed, 40, priorities), Policy(hold_after=timedelta(seconds=60)))
        return decisions, [uid for uid, is_cycle in cycles if is_cycle], len(cycles)

    def noting(self, info, now):
        decisions = run_cycle(self, info, now)
        cycles.append((info.pod.uid, decisions is not None))
        return decisions

    cycles, run_cycle = [], SchedulingCycle.run
    monkeypatch.setattr(job_workloads, "PLAN", "ab | g")
    monkeypatch.setattr(SchedulingCycle, "run", noting)
    *parked, woken = run()
    monkeypatch.setattr(Queue, "first_of_gang", lambda *_: None)
    *unparked, woken_more = run()

    assert parked == unparked
    assert woken < woken_more


@pytest.mark.parametrize(("seed", "most_passed"), [(1, 4096), (4, 4096), (6, 4096), (8, 3), (9, 3)])
def test_nor_does_it_with_teams(seed, most_passed, monkeypatch):
    def run():
        cycles.clear()
        decisions = decisions_of(gang_instants(seed, 50), Policy(hold_after=timedelta(seconds=120)))
        return decisions, [cycle for cycle in cycles if cycle], len(cycles)

    def noting(self, info, now):
        passed = sorted(self._state.queue.retry.passed)
        decisions = run_cycle(self, info, now)
        cycles.append(decisions is not None and (info.pod.uid, passed))
        return decisions

    cycles, run_cycle = [], SchedulingCycle.run
    monkeypatch.setattr(fair_queue, "_MOST_PASSED", most_passed)
    monkeypatch.setattr(SchedulingCycle, "run", noting)
    *parked, woken = run()
    monkeypatch.setattr(Queue, "first_of_gang", lambda *_: None)
    *unparked, woken_more = run()

    assert parked == unparked
    assert woken < woken_more
