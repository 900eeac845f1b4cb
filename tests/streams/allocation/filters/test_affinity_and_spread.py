"""Pod affinity, anti-affinity and topology spread. tests/live puts generated cases to kube-scheduler too."""

from collections import Counter

import pytest

from tests.support.jobs import HOST, ZONE, away_from, near, rather, spread, term, thing
from tests.support.moves import descheduled, moves
from tests.support.objects import GPU, changed, device, node, pod, replica, running
from tests.support.scenario import Cluster, outcome, placed
from tests.support.zones import NODES, allowed


def app(name, on=None, label=None, **options):
    labels = {"app": label or name.rstrip("0123456789")} | options.pop("labels", {})
    return running(name, on, labels=labels, **options) if on else pod(name, labels=labels, **options)


@pytest.mark.parametrize(
    ("affinity", "nodes"),
    [
        (near(term("db")), "a"),
        (near(term("db", ZONE)), "ab"),
        (near(term("db", ZONE), term("cache", ZONE)), ""),
        (near(term("absent")), ""),
        (near(term("web", ZONE)), "abc"),
        (near({"topologyKey": ZONE}), ""),
        (away_from(term("db")), "bcd"),
        (away_from(term("db", ZONE)), "cd"),
        (away_from(term("db"), term("cache")), "cd"),
        (away_from({"topologyKey": HOST, "labelSelector": {}}), "cd"),
        (away_from(term("db", namespaces=["lab"])), "abd"),
        (away_from(term("db", namespaceSelector={})), "bd"),
        (away_from(term("db", namespaceSelector={"matchLabels": {"team": "x"}})), "abd"),
        (away_from(term("db", matchLabelKeys=["run"])), "abcd"),
        (away_from(term("db", mismatchLabelKeys=["run"])), "bcd"),
    ],
)
def test_required_terms(affinity, nodes):
    pods = app("db", "a", labels={"run": "1"}), app("cache", "b"), app("db2", "c", namespace="lab")
    namespace = thing("Namespace", "lab", labels={"team": "x"})

    assert allowed(app("web", labels={"run": "2"}, affinity=affinity), namespace, *pods) == nodes


def test_a_running_pods_anti_affinity_counts_and_the_reason_names_it():
    loner = app("loner", "a", affinity=away_from(term("web")))
    cluster = Cluster(node(), loner)

    assert cluster.add(app("web")) == ["web waits: anti-affinity of a placed pod"]
    assert "default/loner" in cluster.last.message
    assert cluster.add(app("db"), app("web2", namespace="lab")) == ["db -> a", "lab/web2 -> a"]
    assert cluster.delete(loner) == ["web -> a"]


def test_a_repelled_pod_does_not_hold_up_others_of_its_shape():
    holder = running("holder")
    cluster = Cluster(node(room={"pods": 2}), holder, app("loner", "a", affinity=away_from(term("web"))))
    cluster.add(app("web"), app("zoo"))

    assert placed(cluster.delete(holder)) == {"zoo": "a"}


def test_pods_of_one_instant_see_each_other():
    pods = (app(f"web{number}", affinity=away_from(term("web", ZONE))) for number in range(3))

    assert len(placed(Cluster(*NODES[:3], *pods).opening)) == 2


def test_a_pod_starts_when_the_one_that_it_wants_is_placed_or_relabelled():
    follower = app("a-web", affinity=near(term("db")))
    assert list(placed(Cluster(*NODES, follower, app("db")).opening)) == ["db", "a-web"]

    cluster = Cluster(*NODES, app("x", "c"), follower)
    assert cluster.modify(app("x", "c", label="db")) == ["a-web -> c"]


def test_a_pod_starts_when_a_namespace_is_relabelled():
    shuns = away_from(term("db", namespaceSelector={"matchLabels": {"team": "x"}}))
    cluster = Cluster(node(), thing("Namespace", "lab", labels={"team": "x"}), app("db", "a", namespace="lab"))

    assert cluster.add(app("web", affinity=shuns)) == ["web waits: pod anti-affinity not met"]
    assert cluster.modify(thing("Namespace", "lab")) == ["web -> a"]


@pytest.mark.parametrize(
    ("item", "other", "chosen"),
    [
        (app("web", affinity=rather("podAffinity", term("db"))), app("db", "c"), "c"),
        (app("web", affinity=rather("podAntiAffinity", term("db", ZONE))), app("db", "a"), "c"),
        (app("web"), app("db", "b", affinity=rather("podAffinity", term("web"))), "b"),
        (app("web", topologySpreadConstraints=[spread("web", when="ScheduleAnyway")]), app("web1", "a"), "c"),
    ],
)
def test_preferences_come_before_packing(item, other, chosen):
    assert outcome(item, *NODES[:3], other, running("busy", more={"cpu": 32}), packing="binpack") == f"-> {chosen}"


class TestSpread:
    @pytest.mark.parametrize(
        ("constraint", "spec", "nodes"),
        [
            (spread("web"), {}, "c"),
            (spread("web", max_skew=2), {}, "abc"),
            (spread("web", HOST), {}, "bcd"),
            (spread("db"), {}, "abc"),
            (spread("web"), {"nodeSelector": {ZONE: "1"}}, "ab"),
            (spread("web", nodeAffinityPolicy="Ignore"), {"nodeSelector": {ZONE: "1"}}, ""),
            (spread("web", minDomains=2), {"nodeSelector": {ZONE: "1"}}, ""),
            (spread("web", matchLabelKeys=["run"]), {"labels": {"run": "2"}}, "abc"),
            (spread("web", when="ScheduleAnyway"), {}, "abcd"),
        ],
    )
    def test_constraints(self, constraint, spec, nodes):
        assert allowed(app("web", topologySpreadConstraints=[constraint], **spec), app("web1", "a")) == nodes

    def test_a_terminating_pod_does_not_count(self):
        ending = changed(app("web1", "a"), "metadata.deletionTimestamp", "2026-01-01T00:00:30Z")

        assert allowed(app("web", topologySpreadConstraints=[spread("web")]), ending) == "abc"

    def test_no_pod_is_moved_to_where_it_would_be_in_the_way_again(self):
        web = {"labels": {"app": "web"}}
        nodes = [
            each
            for name, zone in zip("abc", "122", strict=True)
            for each in (node(name, labels={ZONE: zone}), device(name, "g"))
        ]
        waiter = pod("web-1", {GPU: 1}, topologySpreadConstraints=[spread("web")], **web)

        assert (
            moves(descheduled(*nodes, running("other", gpus=[0]), replica("web-0", "b", gpus=[0], **web), waiter)) == []
        )

    def test_a_burst_stays_even(self):
        pods = (app(f"web{number}", topologySpreadConstraints=[spread("web", HOST)]) for number in range(12))

        assert Counter(placed(Cluster(*NODES, *pods).opening).values()) == dict.fromkeys("abcd", 3)


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"affinity": near({"labelSelector": {}})}, "topologyKey is missing"),
        ({"affinity": away_from({"topologyKey": HOST, "labelSelector": {"app": "db"}})}, "matchLabels"),
        ({"topologySpreadConstraints": [spread("web", max_skew=0)]}, "maxSkew"),
    ],
)
def test_a_term_that_cannot_be_read_is_reported(spec, named):
    cluster = Cluster(node(), pod("x", **spec))

    assert cluster.opening == []
    assert named in str(cluster.problems[0])
