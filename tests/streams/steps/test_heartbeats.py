"""What the heartbeats let a reader of the state know, and that they cost the journal nothing."""

import json
from uuid import UUID

import pytest

from connectors.topics.messages import DEAD_LETTERS, JOURNAL, STATE, TOPIC_OF_KIND, Outgoing
from streams.model.instants import SECOND
from streams.steps.heartbeats import FROM_CONNECTORS, FROM_TOPOLOGY
from streams.steps.state_mirror import StateView
from tests.support.objects import GPU, pod, server
from tests.support.pipeline import Pipeline, fail_bind


@pytest.fixture
def pipeline():
    started = Pipeline()
    started.publish("ADDED", *server("a", "g"), pod("x", {GPU: 1}))
    started.run()
    return started


def view_of(pipeline):
    (view := StateView()).take(pipeline.topics[STATE])
    return view


def seen(pipeline, after=0, partitions=1):
    """The state's age in seconds, and why it is stale."""
    as_of, why = view_of(pipeline).freshness(partitions, now := pipeline.now + after * SECOND)
    return as_of and (now - as_of) // SECOND, why


def beat(pipeline, records=FROM_CONNECTORS):
    pipeline.now += 5 * SECOND
    pipeline.send(records)
    return pipeline.run(seconds=0)


def test_an_idle_cluster_stays_fresh_and_changes_nothing(pipeline):
    before = len(pipeline.topics[JOURNAL]), view_of(pipeline).version

    for _ in range(10):
        beat(pipeline)
    pipeline.run(seconds=8)

    assert seen(pipeline) == (8, None)
    assert (len(pipeline.topics[JOURNAL]), view_of(pipeline).version) == before
    assert pipeline.topics[DEAD_LETTERS] == []


def test_a_timer_that_is_due_runs_with_a_heartbeat(pipeline):
    fail_bind(pipeline, "x")

    assert beat(pipeline) == ["x -> a gpu 0"]


def test_a_scheduler_that_has_stopped_is_not_said_to_be_running(pipeline):
    beat(pipeline)
    pipeline.publish("ADDED", pod("y"))
    pipeline.run(seconds=4)

    assert seen(pipeline, after=11) == (15, None)
    assert seen(pipeline, after=12)[1].startswith("nothing has come from the scheduler since")


@pytest.mark.parametrize("arriving", [(), FROM_CONNECTORS[:1], FROM_CONNECTORS[1:]])
def test_the_word_of_both_pods_and_nodes_must_come_through(pipeline, arriving):
    beat(pipeline)
    for _ in range(4):
        beat(pipeline, arriving)

    age, why = seen(pipeline)
    assert (age, "no newer word of the cluster" in why) == (20, True)


def test_it_is_stale_until_the_new_list_is_whole_but_a_quick_list_goes_unnoticed(pipeline):
    beat(pipeline)
    pipeline.mark(*TOPIC_OF_KIND, term="two", synced=False)
    beat(pipeline)
    assert seen(pipeline) == (5, None)

    for _ in range(3):
        beat(pipeline)
    assert seen(pipeline) == (20, "the scheduler is running, and waits until the connectors have listed the cluster")

    pipeline.mark(*TOPIC_OF_KIND, term="two")
    pipeline.run()
    assert seen(pipeline) == (1, None)


def test_each_partition_must_have_a_state(pipeline):
    assert seen(pipeline, partitions=2) == (None, "no scheduler has written all of its state yet")


def test_a_release_without_heartbeats_is_not_said_to_have_stopped(pipeline):
    saved = json.loads(pipeline.latest(STATE)["checkpoint"])
    del saved["heard_at"]
    pipeline.send([Outgoing(STATE, "checkpoint", json.dumps(saved).encode())])

    assert seen(pipeline, after=5) == (5, None)
    assert "may be idle" in seen(pipeline, after=60)[1]


def test_to_a_subscriber_it_is_the_tombstone_of_an_object_that_cannot_exist():
    for record in (*FROM_CONNECTORS, FROM_TOPOLOGY):
        assert record.value is None
        assert str(UUID(record.key)) == record.key.lower() != record.key
