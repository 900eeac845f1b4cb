"""What the topology and allocation agents make of their input, and the journal that they leave."""

import json
from random import Random

import pytest

import topostream
from connectors.topics.messages import DEAD_LETTERS, NODES, OUTCOMES, PODS, TOPIC_OF_KIND, TOPOLOGY, Outgoing
from tests.support.objects import GPU, changed, device, event, node, pod, running, server
from tests.support.pipeline import Pipeline
from tests.support.scenario import transcript
from tests.support.workloads import random_instants

FULL = "too few free gpu devices"


def started(*items):
    pipeline = Pipeline()
    pipeline.publish("ADDED", *items)
    pipeline.run()
    return pipeline


def replayed_journal(lines, write, **options):
    decisions = []
    summary = topostream.replay(write(b"".join(lines)), on_decision=decisions.append, **options)
    return decisions, summary


class TestSync:
    def test_nothing_is_decided_until_every_kind_is_synced_in_one_term(self):
        pipeline = Pipeline(synced=False)
        pipeline.publish("ADDED", node(), pod("x"))

        pipeline.mark(*TOPIC_OF_KIND.keys() - {"Device"})
        assert pipeline.run() == []
        pipeline.mark("Device", term="earlier")
        assert pipeline.run() == []
        pipeline.mark("Device")
        assert pipeline.run() == ["x -> a"]

    def test_nothing_is_decided_until_the_topics_are_read_to_where_they_ended(self):
        pipeline = started(*server("a", "g"))
        pipeline.publish("ADDED", pod("x", {GPU: 1}), running("old", gpus=[0]))
        pipeline.restart()

        assert pipeline.run(most=1) == []
        assert pipeline.run(most=1) == [f"x waits: {FULL}"]

    def test_repeated_input_is_skipped(self):
        pipeline = started(node(), pod("x"))
        pipeline.publish("DELETED", pod("x"))
        pipeline.run()

        transaction = pipeline.allocator.begin(pipeline.topics[PODS][:2], pipeline.now)
        pipeline.allocator.finish(transaction)

        assert transaction.decisions == []

    def test_a_tombstone_alone_ends_a_pod_or_a_node(self):
        pipeline = started(node(), pod("x"))
        pipeline.send([Outgoing(PODS, "uid-x", None), Outgoing(NODES, "a", None)])

        assert pipeline.run() == ["x leaves a: deleted"]
        assert "a" not in pipeline.latest(TOPOLOGY)

    def test_deletions_that_were_compacted_away_unread_are_found(self):
        pipeline = started(*server("a", "gg"), *server("b", "ggg"), pod("gone", {GPU: 1}), pod("stays", {GPU: 1}))
        pipeline.publish("DELETED", pod("gone"), node("b"), device("b"))
        pipeline.publish("ADDED", pod("new", {GPU: 1}), pod("big", {GPU: 3}))
        pipeline.mark(*TOPIC_OF_KIND)
        for topic in TOPIC_OF_KIND.values():
            pipeline.compact(topic)
        pipeline.now += 2 * 86_400_000_000
        pipeline.restart()

        assert pipeline.run() == [
            "gone leaves a: deleted",
            "big waits: too few installed gpu devices",
            "new -> a gpu 0",
        ]


class TestTopology:
    def test_a_row_never_steps_back_when_input_is_read_again(self):
        pipeline = started(*server())
        pipeline.publish("MODIFIED", node(unschedulable=True))
        pipeline.run()
        pipeline.restart()
        for _ in range(4):
            pipeline.run(most=1)

        rows = [json.loads(each.value) for each in pipeline.topics[TOPOLOGY] if each.key == "a"]
        assert [row["node"]["spec"] for row in rows] == [{}, {"unschedulable": True}]

    def test_a_node_remembers_a_deleted_device_after_its_events_are_gone(self):
        pipeline = started(node(room={GPU: 8}), device())
        pipeline.publish("DELETED", device())
        pipeline.mark("Device")
        pipeline.run()
        pipeline.compact("devices")
        pipeline.restart()
        pipeline.publish("ADDED", pod("x", {GPU: 1}))

        assert pipeline.run() == ["x waits: too few installed gpu devices"]


@pytest.mark.parametrize(
    ("topic", "key", "value", "cause"),
    [
        (PODS, "uid-y", [], "not a JSON object"),
        (PODS, "uid-y", event(node()), "does not belong"),
        (PODS, "other", event(pod("y")), "not the object's UID"),
        (PODS, "uid-y", event(pod("y", {"cpu": "lots"})), "not a quantity"),
        (PODS, "uid-y", event(pod("y", affinity=json.loads("[" * 150 + "]" * 150))), "nested deeper"),
        (PODS, "uid-y", {"journal": 1, "type": "TICK"}, "not a watch event"),
        (PODS, "/synced/Pod", {"type": "ADDED"}, "key of a sync mark"),
        (TOPOLOGY, "a", {"node": node("b"), "device": None}, "not the topology row"),
        (TOPOLOGY, "a", {}, "not the topology row"),
        (OUTCOMES, "uid-y", {"type": "bind-failed", "uid": 5}, "not an outcome"),
    ],
)
def test_a_bad_record_is_dead_lettered_and_the_rest_goes_on(topic, key, value, cause):
    pipeline = started(node())
    pipeline.send([Outgoing(topic, key, json.dumps(value).encode())])
    pipeline.publish("ADDED", pod("x"))

    assert pipeline.run() == ["x -> a"]
    (letter,) = (json.loads(each.value) for each in pipeline.topics[DEAD_LETTERS])
    assert (letter["topic"], letter["key"], json.loads(letter["value"])) == (topic, key, value)
    assert cause in letter["cause"]


class TestJournal:
    def eventful(self, seed):
        """With restarts, changes of policy, failed binds and input that is read in pieces."""
        pipeline, rng = Pipeline(), Random(seed)
        for events in random_instants(seed, length=40):
            for each in events:
                pipeline.publish(each["type"], each["object"])
            reserves = [each for each in pipeline.decisions()[-3:] if each.type == "reserve"]
            if reserves and rng.random() < 0.3:
                outcome = {"type": "bind-failed", "uid": reserves[0].uid, "decision": reserves[0].id}
                pipeline.send([Outgoing(OUTCOMES, reserves[0].uid, json.dumps(outcome).encode())])
            if rng.random() < 0.2:
                pipeline.restart(packing=rng.choice(["binpack", "spread"]))
            pipeline.run(seconds=rng.choice([0, 1, 3600]), most=rng.choice([2, None]))
        return pipeline

    @pytest.mark.parametrize("seed", range(10))
    def test_it_replays_to_the_runs_decisions_from_any_snapshot(self, seed, write):
        pipeline = self.eventful(seed)
        journal, live = pipeline.journal(), pipeline.decisions()
        snapshots = [number for number, line in enumerate(journal) if b'"SNAPSHOT"' in line]

        assert replayed_journal(journal, write, strict=True)[0] == live
        assert "bind-failed" in {each.reason for each in live}
        tail, summary = replayed_journal(journal[snapshots[1] - 3 :], write)
        assert 0 < len(tail) < len(live)
        assert tail == live[-len(tail) :]
        assert [each.cause for each in summary.problems] == [
            "the journal's head is missing; it is replayed from line 4"
        ]

    def test_with_a_policy_it_is_an_ordinary_log_even_from_a_later_snapshot(self, write):
        pipeline = started(*server("a"), *server("b"), running("old", gpus=[0]))
        head = len(pipeline.journal())
        pipeline.publish("ADDED", pod("x", {GPU: 1}))
        assert pipeline.run(seconds=7 * 3600) == ["x -> a gpu 1"]
        pipeline.publish("MODIFIED", running("x", gpus=[1]))
        pipeline.run()

        decisions, summary = replayed_journal(
            pipeline.journal()[head:], write, policy=topostream.Policy(packing="spread")
        )

        assert ([transcript(each) for each in decisions], summary.journal) == (["x -> b gpu 0"], False)

    @pytest.mark.parametrize(
        ("damage", "message"),
        [
            (lambda lines: lines[2:], "has no snapshot"),
            (lambda lines: lines[:1] + lines[2:], "rows are missing"),
            (lambda lines: [lines[0].replace(b'"journal":1', b'"journal":2'), *lines[1:]], "format 2"),
            (lambda lines: [*lines, json.dumps(changed(pod("y"), "metadata.uid", None)).encode()], "no journal entry"),
        ],
    )
    def test_one_that_cannot_be_replayed_says_why(self, damage, message, write):
        with pytest.raises(topostream.InputError, match=message):
            replayed_journal(damage(started(node(), pod("x")).journal()), write)
