"""What a standby keeps warm, and what it sends when it takes over."""

import json

import pytest

from connectors.kubernetes.kinds import trimmed
from connectors.topics.messages import DEAD_LETTERS, NODES, PODS, STATE, TOPOLOGY, Incoming, is_mark
from connectors.topics.sizes import USUAL_LIMITS
from streams.model import Policy
from streams.steps import topology_fold
from streams.steps.router import Router
from streams.steps.state_replica import StateReplica
from streams.steps.unsent import Unsent
from tests.support.objects import GPU, changed, node, pod, server
from tests.support.pipeline import TIME, Pipeline


class Connectors:
    """A leader and a standby, which both have listed an empty cluster."""

    def __init__(self):
        self.leader, self.standby = (Router(Policy(), range(1), term) for term in ("old", "new"))
        self.unsent = Unsent(self.standby)
        self.standby_lists("Pod")

    def standby_lists(self, kind):
        self.unsent.add_list(kind, self.standby.relisted(kind, [], {0: {}}, TIME))

    def leader_sees(self, *changes):
        records = self.leader.changed([(what, trimmed(item)) for what, item in changes], TIME)[0]
        self.unsent.note_written(Incoming(topic, 0, key, value) for topic, key, value in records)

    def standby_sees(self, *changes):
        for what, item in changes:
            self.unsent.add_changes(item["kind"], self.standby.changed([(what, trimmed(item))], TIME))

    def sent(self):
        records = self.unsent.records()[0]
        assert is_mark(records[-1].key)
        return [(key, value and json.loads(value)["type"]) for _, key, value in records if not is_mark(key)]


def at(version, item):
    return changed(item, "metadata.resourceVersion", str(version))


class TestConnectors:
    CAME, BOUND = ("ADDED", at(8, pod("x"))), ("MODIFIED", at(9, pod("x", nodeName="a")))
    WENT = "DELETED", at(10, pod("x"))

    @pytest.mark.parametrize(
        ("written", "sent"),
        [
            (0, [("uid-x", "DELETED"), ("uid-x", None)]),
            (2, [("uid-x", "DELETED"), ("uid-x", None)]),
            (3, []),
        ],
    )
    def test_only_the_last_word_on_what_the_leader_has_not_written_is_sent(self, written, sent):
        both, changes = Connectors(), (self.CAME, self.BOUND, self.WENT)
        both.standby_sees(*changes)
        for change in changes[:written]:
            both.leader_sees(change)

        assert (both.unsent.is_complete, both.sent()) == (True, sent)

    @pytest.mark.parametrize(("seen", "written"), [(0, 2), (1, 2), (1, 3), (2, 3)])
    def test_a_watch_that_lags_is_waited_for(self, seen, written):
        both, changes = Connectors(), (self.CAME, self.BOUND, self.WENT)[:written]
        both.leader_sees(*changes)
        both.standby_sees(*changes[:seen])
        assert not both.unsent.is_complete

        both.standby_sees(*changes[seen:])

        assert (both.unsent.is_complete, both.sent()) == (True, [])

    def test_a_record_that_cannot_be_read_calls_for_a_list(self):
        both = Connectors()

        both.unsent.note_written([Incoming(PODS, 0, "uid-x", b"[]")])

        assert not both.unsent.is_complete

    @pytest.mark.parametrize("changes", [[CAME], [CAME, WENT]])
    def test_a_list_drops_the_records_of_an_object_that_the_leader_never_published(self, changes):
        both = Connectors()
        both.standby_sees(*changes)

        both.standby_lists("Pod")

        assert both.sent() == []

    def test_a_list_keeps_the_records_of_other_kinds_on_its_topic(self):
        both = Connectors()
        both.standby_sees(("ADDED", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n", "uid": "n"}}))

        both.standby_lists("Job")
        assert both.sent() == [("n", "ADDED")]

        both.standby_lists("Namespace")
        assert both.sent() == []


def test_the_topology_agent_sends_only_the_rows_that_the_last_owner_had_not():
    pipeline = Pipeline()
    pipeline.publish("ADDED", *server("a"), *server("b"), node("c"))
    pipeline.run()
    pipeline.publish("MODIFIED", changed(node("a"), "spec.unschedulable", True))
    pipeline.publish("DELETED", node("c"))
    pipeline.send([(NODES, "mended", b"[]"), (NODES, "mended", None), (NODES, "bad", b"[]")])
    spans = {topic: range(pipeline.ends[topic]) for topic in topology_fold.INPUTS}
    fold = topology_fold.TopologyFold({}, spans)
    fold.follow([each for topic in spans for each in pipeline.topics[topic]], TIME)

    fold.take_over(pipeline.latest(TOPOLOGY), spans)
    _, records, marks = fold.step([], TIME)

    assert [(topic, key, bool(value)) for topic, key, value in records] == [
        (DEAD_LETTERS, f"nodes/{pipeline.ends[NODES] - 1}", True),
        (TOPOLOGY, "a", True),
        (TOPOLOGY, "c", False),
    ]
    assert len(marks) == 2


class TestStateReplica:
    def following(self, pipeline):
        replica, read = StateReplica(USUAL_LIMITS), 0

        def load():
            nonlocal read
            replica.take(pipeline.topics[STATE][read:])
            read = len(pipeline.topics[STATE])
            return replica.load()

        return load

    def test_it_keeps_one_engine_equal_to_the_owners_until_the_policy_changes(self):
        load = self.following(pipeline := Pipeline())
        assert load() is None
        pipeline.publish("ADDED", *server("a"), pod("x", {GPU: 1}), pod("y", {GPU: 1}))
        pipeline.run()
        first = load()
        pipeline.publish("DELETED", pod("x"))
        pipeline.run()

        assert load() is first
        assert first.rows.all() == pipeline.allocator.engine.rows.all()

        pipeline.allocator.policy = Policy(packing="spread")
        pipeline.run()
        assert (load().policy.packing, load().rows.all()) == ("spread", pipeline.allocator.engine.rows.all())

    @pytest.mark.parametrize("row", [b"[]", b"{}", b'{"object": 1}'])
    def test_a_damaged_row_gives_no_engine_until_it_is_gone(self, row):
        load = self.following(pipeline := Pipeline())
        pipeline.run()
        assert load()

        pipeline.send([(STATE, "pod/x", row)])
        assert (load(), load()) == (None, None)

        pipeline.send([(STATE, "pod/x", None)])
        assert load()


@pytest.mark.parametrize("is_late", [False, True])
def test_the_descheduler_reads_the_state_again_only_if_a_deposed_owner_has_written_old_rows(is_late):
    pipeline = Pipeline()
    pipeline.publish("ADDED", *server("a"), pod("x", {GPU: 1}))
    pipeline.run()
    pipeline.draft()
    old_row = {"pod/uid-x": pipeline.view["pod/uid-x"]}
    pipeline.publish("DELETED", pod("x"))
    pipeline.run()
    pipeline.draft()
    pipeline.view |= old_row if is_late else {}

    pipeline.restart()

    assert pipeline.mirror.offset == (0 if is_late else pipeline.ends[STATE])
    pipeline.draft()
    assert (list(pipeline.mirror.engine.state.pods), "pod/uid-x" in pipeline.view) == ([], False)
