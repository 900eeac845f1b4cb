"""A waiting pod is woken by each event that could change its answer, and by no other."""

from datetime import timedelta

import pytest

from streams.allocation import Engine
from streams.allocation.cycle.cycle import SchedulingCycle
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
from tests.support.objects import GPU, MODEL, PARTITION_POLICY, changed, device, node, pod, running, server
from tests.support.properties import decisions_of
from tests.support.scenario import Cluster, placed
from tests.support.teams import quota


@pytest.mark.parametrize(
    ("case", "backlog", "woken_by_each"),
    [(strain.waiting_gangs, 10, 0), (strain.label_churn, 40, 0), (strain.waiting_affinity, 40, 0.5)],
)
def test_events_that_cannot_help_the_backlog_wake_none_of_it(case, backlog, woken_by_each):
    events = list(case(backlog, 10, nodes=20))
    before = [each for each in events if each[0] < strain.STEADY_FROM]
    at_rest, strained = (strain.played(each)[0] for each in (before, events))

    assert strained.counters.pods_woken - at_rest.counters.pods_woken == woken_by_each * (len(events) - len(before))
    assert len(strained.state.queue) >= backlog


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
