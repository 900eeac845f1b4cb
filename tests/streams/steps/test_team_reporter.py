"""What the allocation agent says about its teams: in reports to the binder, in warnings and in metrics."""

import json

import pytest

from connectors.topics.messages import DEAD_LETTERS, STATE, Incoming, Outgoing
from streams.agents.team_metrics import team_metrics
from streams.binding.quota_reports import read_quota_report
from streams.steps.team_reporter import INTERVAL, SETTLING, TeamReporter
from tests.support.objects import GPU
from tests.support.pipeline import DAY, Pipeline
from tests.support.scenario import Cluster
from tests.support.teams import amounts, gpu_nodes, job, jobs, quota

RED = {"pool": "red"}


class Observed(Cluster):
    def __init__(self, *items, partition=0, **policy):
        super().__init__(*items, **policy)
        self.partition, self.topic, self.warnings, self.time, self.seen = partition, {}, [], DAY, 0
        self.hand_over()

    def hand_over(self):
        published = {uid: Incoming("", 0, uid, value) for uid, value in self.topic.items() if value}
        self.reporter = TeamReporter(self.partition, published)

    def look(self, after=INTERVAL):
        """Gives the `used` of each report that is published, by the quota's name; "gone" for a tombstone."""
        self.time += after
        records, warnings = self.reporter.step(self.engine, self.decisions[self.seen :], self.time)
        self.seen = len(self.decisions)
        self.warnings += warnings
        self.topic |= {each.key: each.value for each in records}
        return {
            key.removeprefix("quota-"): read_quota_report(value).used if value else "gone" for _, key, value in records
        }

    def metrics(self):
        samples = (each for metric in team_metrics([*filter(None, [self.reporter.figures])]) for each in metric.samples)
        return {(each.name.removeprefix("topostream_"), *each.labels.values()): each.value for each in samples}


def test_without_teams_there_is_nothing_to_do():
    cluster = Observed(*gpu_nodes(1), job("a", "x"))

    assert (cluster.look(), cluster.reporter.due, cluster.metrics()) == ({}, None, {})


def test_use_is_published_when_it_changes_and_not_at_each_step():
    a, x = quota("a", 1, {GPU: 8, "cpu": 4}, parent="all"), job("a", "x", 2)
    cluster = Observed(*gpu_nodes(1), quota("all", 8), a, quota("b", 1))
    assert cluster.look().keys() == {"all", "a", "b"}

    cluster.add(x)
    assert (cluster.look(after=1), cluster.reporter.due) == ({}, cluster.time - 1 + INTERVAL)
    assert (cluster.look(), cluster.reporter.due) == ({"all": amounts(2), "a": amounts({GPU: 2, "cpu": 0})}, None)
    cluster.hand_over()
    assert cluster.look() == {}
    cluster.delete(x, a)
    assert cluster.look() == {"all": amounts(0), "a": "gone"}


@pytest.mark.parametrize("key", ["writeStatus", "readQuotas"])
def test_a_policy_that_leaves_the_status_alone_withdraws_the_reports(key):
    cluster = Observed(*gpu_nodes(1), quota("a", 1))
    cluster.look()
    cluster.engine = Cluster(*gpu_nodes(1), quota("a", 1), teams={key: False}).engine

    assert cluster.look() == {"a": "gone"}


def test_a_parent_that_comes_a_little_later_is_no_fault():
    cluster = Observed(*gpu_nodes(1), quota("a", 1, parent="all"))
    cluster.look()
    cluster.look()
    cluster.add(quota("all", 8))
    cluster.look(SETTLING)

    assert (cluster.warnings, cluster.reporter.due) == ([], None)


def test_a_fault_is_named_once_and_again_when_it_changes():
    cluster = Observed(*gpu_nodes(1), quota("a", 3, 2))
    cluster.look()
    assert cluster.reporter.due, "it must look again, though nothing happens"
    for _ in range(3):
        cluster.look(SETTLING)
        cluster.hand_over()
    cluster.modify(quota("a", 4, 2))
    cluster.look()
    cluster.look(SETTLING)

    said = "ElasticQuota a/a: its min of {} GPUs is above its max of 2 GPUs; the max counts for both"
    assert cluster.warnings == [said.format(3), said.format(4)]
    assert cluster.metrics()["wrong_quotas",] == 1
    cluster.modify(quota("a", 2, 2))
    cluster.look()
    assert cluster.metrics()["wrong_quotas",] == 0


def test_other_partitions_speak_only_of_what_needs_their_nodes():
    quotas = quota("plain", 3, 2), quota("red", {"gpu.topostream/H100": 1}, labels=RED), quota("bad", "many")
    first = Observed(*gpu_nodes(1), *quotas, pool_label="pool")
    other = Observed(*gpu_nodes(1, labels=RED), *quotas, pool_label="pool", partition=1)
    for cluster in first, other, first, other:
        cluster.look(SETTLING)

    named = [[line.split()[1] for line in each.warnings] for each in (first, other)]
    assert named == [["bad/bad:", "plain/plain:"], ["red/red:"]]
    assert list(other.topic) == ["quota-red"]
    assert [{key[1] for key in each.metrics() if key[1:]} for each in (first, other)] == [{"default"}, {"red"}]


def test_the_metrics_follow_a_reclaim_and_go_with_their_team():
    quotas = quota("a", 2, 16), quota("b", 6)
    cluster = Observed(*gpu_nodes(1), *quotas, *jobs("a", 5, 2))
    cluster.look()
    of_a = {key[0].removeprefix("team_"): value for key, value in cluster.metrics().items() if "a" in key}
    figures = {"used": 8, "guarantee": 2, "limit": 16, "borrowed": 6, "pending": 2, "pending_pods": 1}
    assert of_a == figures | {"reclaimed_pods_total": 0}
    assert ("team_limit", "default", "b", "gpu") not in cluster.metrics()

    cluster.add(job("b", "x", 4))
    cluster.look(after=1)
    cluster.look()
    assert cluster.metrics()["team_reclaimed_pods_total", "default", "a"] == 2
    cluster.delete(*quotas)
    cluster.look()
    assert cluster.metrics() == {}


def test_an_unreadable_quota_is_not_a_dead_letter_in_each_partition():
    pipeline = Pipeline()
    pipeline.publish("ADDED", *gpu_nodes(1), quota("a", "many"), job("a", "x"))

    assert (pipeline.run(), pipeline.topics[DEAD_LETTERS]) == (["a/x waits: invalid quota: a"], [])


def test_a_quota_that_an_agent_of_an_earlier_release_skipped_is_read_again():
    pipeline = Pipeline()
    pipeline.publish("ADDED", *gpu_nodes(1), quota("a", 1))
    pipeline.run()
    saved = json.loads(pipeline.latest(STATE)["checkpoint"])
    del saved["reads_quotas"]
    pipeline.send([Outgoing(STATE, "checkpoint", json.dumps(saved).encode()), Outgoing(STATE, "object/quota-a", None)])
    pipeline.restart()
    assert not pipeline.allocator.engine.state.teams.active
    pipeline.run()
    assert pipeline.allocator.engine.state.teams.active

    pipeline.restart()
    assert pipeline.allocator.ready, "it is read again only once"
