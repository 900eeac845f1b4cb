"""Each key does what the table of constraints says."""

import json

import pytest

from connectors.kubernetes.kinds import trimmed
from streams.model.constraints import CONSTRAINTS, Support, Where
from streams.model.koordinator import names
from streams.model.pod import read_pod, scheduler_of
from tests.support.objects import GPU, NODE_RESERVATION, SCHEDULER_NAME, changed, device, node, pod, running
from tests.support.scenario import Cluster, outcome, preempted


def having(*statuses):
    found = [each for each in CONSTRAINTS if each.status in statuses and each.place.value.startswith(("Pod", "Node"))]
    return pytest.mark.parametrize("constraint", found, ids=lambda each: each.key)


def cluster_with(constraint, value):
    kind, part = constraint.place.value.split()
    items = {"Node": node(), "Pod": pod("x", {GPU: 1})}
    items[kind]["metadata"][f"{part}s"] = {constraint.key: value}
    return Cluster(device(), *items.values())


@having(Support.REFUSED)
def test_a_refused_key_is_named(constraint):
    for value in constraint.values or ["1"]:
        decision = cluster_with(constraint, value).last

        assert decision.type == "unschedulable"
        assert constraint.key in decision.message
    assert cluster_with(constraint, "BestEffort" if constraint.values else "").opening == ["x -> a gpu 0"]


@having(Support.HARMLESS, Support.IGNORED)
def test_a_key_without_effect_stops_nothing(constraint):
    assert cluster_with(constraint, "1").opening == ["x -> a gpu 0"]


def test_trimming_keeps_each_annotation_that_is_honoured():
    honoured = [each for each in CONSTRAINTS if each.status is Support.HONOURED and "annotation" in each.place.value]
    annotations = {each.key: "1" for each in honoured}

    assert trimmed(pod("x", annotations=annotations))["metadata"]["annotations"] == annotations


def test_each_koordinator_name_that_the_code_reads_is_in_the_table():
    read = {value for name, value in vars(names).items() if name.isupper() and isinstance(value, str) and "/" in value}

    assert read - {each.key for each in CONSTRAINTS if each.status is Support.HONOURED} == set()
    assert {each.place for each in CONSTRAINTS} == set(Where)


class TestAliases:
    @pytest.mark.parametrize(
        ("asked", "listed"), [("koordinator.sh", "kubernetes.io"), ("kubernetes.io", "koordinator.sh")]
    )
    def test_both_spellings_of_a_batch_resource_are_one(self, asked, listed):
        cluster = Cluster(node(room={f"{listed}/batch-cpu": 1000}), pod("x", {f"{asked}/batch-cpu": 600}))

        assert cluster.opening == ["x -> a"]
        assert cluster.add(pod("y", {f"{listed}/batch-cpu": 600})) == ["y waits: insufficient kubernetes.io/batch-cpu"]

    def test_the_new_spelling_wins(self):
        machine = node(room={"kubernetes.io/batch-memory": 2, "koordinator.sh/batch-memory": 1})

        assert outcome(pod("x", {"kubernetes.io/batch-memory": 2}), machine) == "-> a"

    def test_the_match_policy(self):
        def settings(annotations):
            return read_pod(trimmed(pod("x", annotations={names.GANG_NAME: "g"} | annotations))).gang

        strict, alias = {names.GANG_MATCH_POLICY: "only-waiting"}, names.GANG_MATCH_POLICY_ALIAS

        assert settings({alias: "only-waiting"}) == settings(strict) != settings({})
        assert settings({alias: "once-satisfied"} | strict) == settings(strict)


class TestNodeReservation:
    @staticmethod
    def reserving(reservation):
        machine = node(room={"cpu": 16, "kubernetes.io/batch-cpu": 9})
        annotation = reservation if isinstance(reservation, str) else json.dumps(reservation)
        return changed(machine, "metadata.annotations", {NODE_RESERVATION: annotation})

    @pytest.mark.parametrize(
        ("reservation", "left"),
        [
            ({"resources": {"cpu": "6", "example.com/absent": 1}}, 10),
            ({"resources": {"cpu": "99"}, "applyPolicy": "Default"}, 0),
            ({"resources": {"cpu": "1"}, "reservedCPUs": "0-3,2-4,9"}, 10),
            ({"reservedCPUs": "0-3", "applyPolicy": "ReservedCPUsOnly"}, 16),
            ({"resources": {"kubernetes.io/batch-cpu": 9}}, 16),
            ("", 16),
        ],
    )
    def test_it_is_taken_from_allocatable(self, reservation, left):
        machine = self.reserving(reservation)

        assert outcome(pod("x", {"cpu": left, "kubernetes.io/batch-cpu": 9}), machine) == "-> a"
        assert outcome(pod("x", {"cpu": left + 1}), machine) == "waits: insufficient cpu"

    @pytest.mark.parametrize(
        "reservation",
        ["{", {"resource": {}}, {"resources": {"cpu": "1C"}}, {"reservedCPUs": "3-1"}, {"applyPolicy": "x"}],
    )
    def test_a_bad_one_is_named_and_closes_the_node_until_it_is_corrected(self, reservation):
        cluster = Cluster(self.reserving(reservation), pod("x"))

        assert cluster.opening == ["x waits: unreadable Node object"]
        assert NODE_RESERVATION in str(cluster.problems[0])
        assert cluster.modify(self.reserving({})) == ["x -> a"]


@pytest.mark.parametrize(("label", "expected"), [({}, "other"), ({SCHEDULER_NAME: "topostream"}, "topostream")])
def test_the_scheduler_name_label_overrides_the_spec(label, expected):
    item = pod("x", labels=label, schedulerName="other")

    assert read_pod(item).scheduler == scheduler_of(item) == expected


def test_in_replay_a_pending_pod_is_ours_whatever_its_label():
    assert outcome(pod("x", labels={SCHEDULER_NAME: "koord-scheduler"}), node()) == "-> a"


@pytest.mark.parametrize(
    ("label", "policy", "victims"),
    [("Never", None, []), ("PreemptLowerPriority", "Never", []), ("PreemptLowerPriority", None, ["low"])],
)
def test_the_preemption_policy_label_can_only_forbid(label, policy, victims):
    urgent = pod("x", {GPU: 1}, labels={names.PREEMPTION_POLICY: label}, priority=9, preemptionPolicy=policy)

    assert preempted(Cluster(node(), device("a", "g"), running("low", gpus=[0])).add(urgent)) == victims
