"""How ResourceSlices reach the engine: a node's through its topology row, and the others through `cluster`."""

import json

import pytest

from connectors.kubernetes.kinds import KIND_NAMED
from connectors.logs.records import as_record
from connectors.topics.messages import (
    CLUSTER,
    DEAD_LETTERS,
    JOURNAL,
    LOCAL_SLICE,
    NODES,
    SLICES,
    STATE,
    TOPIC_OF_KIND,
    TOPOLOGY,
    Mark,
    Outgoing,
)
from streams.journal.event_log import as_event_log
from streams.model.dra.slices import ResourceSlice
from streams.replay.api_server import ApiServer
from streams.replay.cluster import StandInCluster
from streams.replay.journal_replay import JournalReplay
from tests.support import dra
from tests.support.dra_objects import small_claim, small_slice
from tests.support.limited_pipeline import SMALL, Limited
from tests.support.objects import asking, changed, device, labelled, node, pod
from tests.support.pipeline import DAY, TIME, Partitions, Pipeline

BROKEN = changed(small_slice("s"), "spec.devices", "odd")
RELEASED_KINDS = [each for each in TOPIC_OF_KIND if each != LOCAL_SLICE and not KIND_NAMED[each].is_dra]


def after(pipeline, event_type, *items):
    pipeline.publish(event_type, *items)
    pipeline.run()
    return pipeline


def started(*items):
    return after(Limited(), "ADDED", *items)


def slices_of(pipeline):
    """The number of devices in each slice that the engine has, or None if it is unreadable."""
    found = pipeline.allocator.engine.state.objects.every(ResourceSlice)
    return {each.name: None if each.error else len(each.devices) for each in found}


def row(pipeline, name="a"):
    return json.loads(pipeline.latest(TOPOLOGY)[name])


def slice_events(pipeline):
    entries = (json.loads(each) for each in pipeline.journal())
    found = ((each["type"], each.get("object", {})) for each in entries)
    return [f"{type_} {item['metadata']['name']}" for type_, item in found if item.get("kind") == "ResourceSlice"]


class TestRows:
    def test_a_row_has_its_slices_only_while_there_are_some(self):
        pipeline = started(node())
        plain = pipeline.latest(TOPOLOGY)["a"]

        after(pipeline, "ADDED", small_slice("t"), small_slice("s"), small_slice("other", "b"))
        assert [each["metadata"]["name"] for each in row(pipeline)["slices"]] == ["s", "t"]

        after(pipeline, "DELETED", small_slice("s"), small_slice("t"))
        assert pipeline.latest(TOPOLOGY)["a"] == plain
        assert list(json.loads(plain)) == ["v", "name", "node", "device"]

    def test_only_the_slices_that_changed_are_journalled(self):
        pipeline = started(node(), small_slice("s"), small_slice("t"))
        after(pipeline, "MODIFIED", node(unschedulable=True))
        after(pipeline, "MODIFIED", small_slice("t", devices=2))
        pipeline.restart()
        after(pipeline, "DELETED", small_slice("s"))

        assert slice_events(pipeline) == ["ADDED s", "ADDED t", "MODIFIED t", "DELETED s"]
        assert slices_of(pipeline) == {"t": 2}
        assert "slices" not in json.loads(pipeline.latest(STATE)["node/a"])

    def test_slices_count_only_while_their_node_exists(self):
        pipeline = started(small_slice("s"))
        assert ("a" in pipeline.latest(TOPOLOGY), slices_of(pipeline)) == (False, {})
        assert slices_of(after(pipeline, "ADDED", node())) == {"s": 1}

        after(pipeline, "DELETED", node())
        assert ("a" in pipeline.latest(TOPOLOGY), slices_of(pipeline)) == (False, {})
        assert slices_of(after(pipeline, "ADDED", device())) == {}
        assert slices_of(after(pipeline, "ADDED", node())) == {"s": 1}

    def test_a_new_topology_agent_writes_no_row_again(self):
        pipeline = started(node(), small_slice("s"))
        after(pipeline, "MODIFIED", small_slice("s", devices=2)).restart()
        for _ in range(6):
            pipeline.run(most=1)

        assert [each.key for each in pipeline.topics[TOPOLOGY]].count("a") == 2

    @pytest.mark.parametrize("state_is_lost", [False, True])
    def test_deletions_that_were_compacted_away_unread_are_found(self, state_is_lost):
        gone = small_slice("gone"), small_slice("far", "b"), node("b"), small_slice("shared", None)
        pipeline = started(node(), small_slice("stays"), *gone)
        pipeline.publish("DELETED", *gone)
        pipeline.mark(*TOPIC_OF_KIND)
        for topic in TOPIC_OF_KIND.values():
            pipeline.compact(topic)
        pipeline.now += 2 * DAY
        if state_is_lost:
            pipeline.delete(STATE)
        pipeline.restart()
        pipeline.run()

        assert slices_of(pipeline) == {"stays": 1}

    def test_a_waiting_pod_gets_a_device_that_a_slice_adds(self):
        pipeline = started(*dra.CLASSES, *dra.dra_server("a", "g"), *dra.claiming("x", dra.gpus(2)))
        after(pipeline, "MODIFIED", *dra.slices("a", "gg"))

        assert [(each.type, each.node) for each in pipeline.decisions()] == [("unschedulable", None), ("reserve", "a")]

    def test_the_journal_replays_to_the_same_slices(self):
        pipeline = started(node(), small_slice("s"), small_slice("t"), small_slice("shared", None))
        after(pipeline, "DELETED", small_slice("s"))
        records = [as_record(JOURNAL, 0, json.loads(each)) for each in pipeline.journal()]
        list((replay := JournalReplay(records, pytest.fail)).run())

        assert {each.name for each in replay.engine.state.objects.every(ResourceSlice)} == {"t", "shared"}


class TestBadInput:
    def test_an_unreadable_slice_is_reported_once(self):
        pipeline = started(node(), BROKEN, small_slice("t"))
        after(pipeline, "MODIFIED", node(unschedulable=True)).restart()
        after(pipeline, "MODIFIED", small_slice("t", devices=2))

        assert slices_of(pipeline) == {"s": None, "t": 2}
        (cause,) = pipeline.causes()
        assert cause.startswith("ResourceSlice s: spec.devices must be a list")

    @pytest.mark.parametrize("written_before_the_limit", [False, True])
    def test_a_slice_that_is_too_large_stays_with_its_node_as_unreadable(self, written_before_the_limit):
        pipeline = Limited() if written_before_the_limit else Limited().limit(SMALL)
        pipeline.publish("ADDED", node(), small_slice("s", devices=200), small_slice("t"))
        pipeline.limit(SMALL).run()

        assert slices_of(pipeline) == {"s": None, "t": 1}
        (cause,) = pipeline.causes()
        assert cause.startswith("ResourceSlice s: too large for the topics: its scheduling fields")

    def test_slices_that_overfill_their_row_are_not_used_and_the_node_still_is(self):
        slices = [small_slice(name, devices=90) for name in "stuv"]
        pipeline = after(Limited().limit(SMALL), "ADDED", node(unschedulable=True), *slices[:3])
        assert slices_of(pipeline) == dict.fromkeys("stu", 90)

        assert slices_of(after(pipeline, "ADDED", slices[3])) == {"s": None}
        pipeline.publish("MODIFIED", node(), pod("x"))
        assert pipeline.run() == ["x -> a"]
        (cause,) = pipeline.causes()
        assert "too large for the topics: the slices of a, which share one row" in cause

        assert slices_of(after(pipeline, "DELETED", slices[0])) == dict.fromkeys("tuv", 90)

    @pytest.mark.parametrize("slices", ["odd", [None], [small_slice("no-uid")], [small_slice("s", "b")], [pod("x")]])
    def test_a_row_with_anything_else_as_its_slices_changes_nothing(self, slices):
        pipeline = started(node(), small_slice("s"))
        pipeline.send([Outgoing(TOPOLOGY, "a", json.dumps(row(pipeline) | {"slices": slices}).encode())])
        pipeline.run()

        assert (pipeline.causes(), slices_of(pipeline)) == (["not the topology row of a"], {"s": 1})

    @pytest.mark.parametrize(("topic", "node_name"), [(SLICES, None), (CLUSTER, "a")])
    def test_a_slice_on_the_wrong_topic_is_refused(self, topic, node_name):
        pipeline, item = started(node()), changed(small_slice("s", node_name), "metadata.uid", "s")
        pipeline.send([Outgoing(topic, "s", json.dumps({"type": "ADDED", "object": item}).encode())])
        pipeline.run()

        assert (pipeline.causes(), slices_of(pipeline)) == (["a ResourceSlice does not belong on this topic"], {})


class TestPools:
    def test_a_slice_follows_its_node_and_one_without_a_node_goes_everywhere(self):
        partitions = Partitions(labelled("a", None), small_slice("s", "b"), small_slice("shared", None))
        partitions.change("ADDED", labelled("b", "red"))
        assert partitions.names_on(SLICES) == [[], ["s"]]
        assert list(map(slices_of, partitions.pipelines)) == [{"shared": 1}, {"s": 1, "shared": 1}]

        partitions.change("MODIFIED", labelled("b", None))
        assert list(map(slices_of, partitions.pipelines)) == [{"s": 1, "shared": 1}, {"shared": 1}]

    @pytest.mark.parametrize("unseen", [False, True])
    def test_nothing_is_placed_on_a_node_that_moves_until_its_slices_have_come(self, unseen):
        partitions = Partitions(labelled("a", "red"), *(small_slice(name) for name in "stuvwxyz"), asking("x", None, 0))
        partitions.run()
        partitions.relist(labelled("a", None)) if unseen else partitions.watch("MODIFIED", labelled("a", None))

        assert next(filter(None, (partitions.run(most=1) for _ in range(99)))) == ["x -> a"]
        assert len(slices_of(partitions.pipelines[0])) == 8

    def test_a_move_is_no_deletion_in_the_journal_as_a_log(self):
        partitions = Partitions(labelled("a", "red"), small_slice("s"))
        partitions.run()
        partitions.change("MODIFIED", labelled("a", None))
        records = (as_record(JOURNAL, 0, json.loads(each)) for each in partitions.journal().splitlines())

        assert {each.type for each in as_event_log(records) if each.item.get("kind") == "ResourceSlice"} == {"ADDED"}

    def test_a_list_shows_the_deletions_that_were_missed(self):
        partitions = Partitions(labelled("a", "red"), small_slice("s"), small_slice("t"), small_slice("shared", None))
        partitions.run()
        del partitions.objects["ResourceSlice-s"], partitions.objects["ResourceSlice-shared"]
        partitions.relist()
        partitions.run()

        assert list(map(slices_of, partitions.pipelines)) == [{}, {"t": 1}]
        assert not any(each.topics[DEAD_LETTERS] for each in partitions.pipelines)


class TestMarks:
    def test_nothing_is_decided_before_the_slices_are_synced(self):
        pipeline = Pipeline(synced=False)
        pipeline.publish("ADDED", node(), pod("x"))
        pipeline.mark(*TOPIC_OF_KIND.keys() - {LOCAL_SLICE})
        assert pipeline.run() == []
        pipeline.mark(LOCAL_SLICE, term="earlier")
        assert pipeline.run() == []
        pipeline.mark(LOCAL_SLICE)

        assert pipeline.run() == ["x -> a"]
        marks = {key: json.loads(value) for key, value in pipeline.latest(TOPOLOGY).items() if key != "a"}
        assert {key: list(mark) for key, mark in marks.items()} == {
            f"/synced/{kind}": ["type", "time", "of", "term"] for kind in ("Node", "Device")
        }

    def test_the_connectors_of_an_earlier_release_are_not_waited_for(self):
        pipeline = Pipeline(synced=False)
        pipeline.publish("ADDED", node(), pod("x"))
        pipeline.send(Mark(kind, "old", True).to(TOPIC_OF_KIND[kind], TIME) for kind in RELEASED_KINDS)

        assert pipeline.run() == ["x -> a"]
        assert b"after" not in pipeline.latest(NODES)["/synced/Node"]

    @pytest.mark.parametrize("item", [small_slice("s"), small_claim("s")], ids=["slice", "claim"])
    def test_what_an_allocation_agent_of_an_earlier_release_skipped_is_read_again(self, item):
        pipeline = Pipeline(synced=False)
        pipeline.send(Mark(kind, "old", True).to(TOPIC_OF_KIND[kind], TIME) for kind in RELEASED_KINDS)
        after(pipeline, "ADDED", node(), item)
        saved = json.loads(pipeline.latest(STATE)["checkpoint"])
        del saved["reads_dra"]
        pipeline.send([Outgoing(STATE, "checkpoint", json.dumps(saved).encode()), Outgoing(STATE, "object/s", None)])
        pipeline.restart()
        assert "s" not in pipeline.allocator.engine.state.objects.by_uid
        pipeline.run()
        assert "s" in pipeline.allocator.engine.state.objects.by_uid

        pipeline.restart()
        assert pipeline.allocator.ready, "it is read again only once"


def test_a_log_that_is_fed_through_the_topics_may_move_a_slice():
    places = "a", "b", None, "a"
    events = [{"type": "ADDED", "object": node(name), "time": TIME} for name in "ab"]
    for second, place in enumerate(places, 1):
        events.append({"type": "MODIFIED", "object": small_slice("s", place), "time": f"2026-01-01T00:00:0{second}Z"})
    pipeline, seen, api_server, cluster = Pipeline(), [], ApiServer("topostream", pytest.fail), StandInCluster()
    for each in events:
        for event_type, item in cluster.changes(api_server.accept(as_record("log", 0, each))):
            after(pipeline, event_type, item)
        seen += (each.node or None for each in pipeline.allocator.engine.state.objects.every(ResourceSlice))

    assert tuple(seen) == places
