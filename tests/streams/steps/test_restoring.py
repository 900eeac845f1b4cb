"""What a new owner of the allocation role makes of a state or of topics that have been harmed."""

import json

import pytest

import topostream
from connectors.topics.messages import DEAD_LETTERS, DECISIONS, JOURNAL, OUTCOMES, PODS, STATE, Outgoing
from tests.support.objects import GPU, pod, running, server
from tests.support.pipeline import Pipeline


@pytest.fixture
def pipeline():
    """With one pod bound, and one whose grant is in flight."""
    pipeline = Pipeline()
    pipeline.publish("ADDED", *server("a", "ggg"), running("old", gpus=[0]), pod("x", {GPU: 1}))
    assert pipeline.run() == ["x -> a gpu 1"]
    return pipeline


def overwritten(key, value):
    return lambda pipeline: pipeline.send([Outgoing(STATE, key, value)])


@pytest.mark.parametrize(
    ("harm", "warning"),
    [
        (overwritten("engine", b'{"v":2}'), "has format 2; this release reads format 1"),
        (overwritten("pod/uid-old", b"\xff"), "'pod/uid-old' is not valid JSON"),
        (overwritten("pod/uid-old", b"{}"), "'pod/uid-old' is empty"),
        (overwritten("pod/uid-old", b'{"object":5}'), "cannot be read"),
        (overwritten("checkpoint", None), "its checkpoint is missing"),
        (overwritten("checkpoint", b'{"offsets":"none"}'), "its checkpoint is damaged"),
        (overwritten("policy", b'{"policy":{"packing":"later"}}'), "the recorded policy is not valid"),
        (lambda pipeline: pipeline.delete(STATE), "the state is gone"),
    ],
)
def test_a_state_that_cannot_be_used_is_rebuilt_saying_so(pipeline, harm, warning, write):
    pipeline.publish("MODIFIED", running("x", gpus=[1]))
    pipeline.publish("ADDED", pod("y", {GPU: 1}))
    harm(pipeline)
    pipeline.restart()

    (said,) = pipeline.allocator.warnings
    assert warning in said
    assert said.endswith("rebuilding it from the input topics")
    assert pipeline.run() == ["y -> a gpu 2"]
    assert [each.id for each in pipeline.decisions()] == ["default/1", "default/2"]
    replayed = []
    topostream.replay(write(b"".join(pipeline.journal())), on_decision=replayed.append, strict=True)
    assert replayed == pipeline.decisions()
    pipeline.restart()
    assert (pipeline.allocator.warnings, pipeline.run()) == ([], [])


def test_a_stray_record_on_the_state_topic_costs_no_rebuild(pipeline):
    overwritten("stray", b"[]")(pipeline)
    pipeline.restart()

    assert (pipeline.allocator.warnings, pipeline.run()) == ([], [])
    assert [json.loads(each.value)["key"] for each in pipeline.topics[DEAD_LETTERS]] == ["stray"]
    assert "stray" not in pipeline.latest(STATE)


@pytest.mark.parametrize("since", [0, 5])
def test_an_input_topic_that_was_made_anew_is_read_again_even_if_it_has_grown_past_the_checkpoint(pipeline, since):
    pipeline.delete(PODS)
    pipeline.now += 1_000_000
    pipeline.publish("ADDED", running("old", gpus=[0]))
    for _ in range(1 + since):
        pipeline.mark("Pod")
    pipeline.restart()

    assert pipeline.run() == ["x leaves a: deleted"]


@pytest.mark.parametrize("topic", [DECISIONS, OUTCOMES])
def test_a_grant_whose_answer_may_be_lost_is_given_up(pipeline, topic):
    pipeline.send([Outgoing(OUTCOMES, "other", b'{"type":"bind-failed","uid":"other","decision":"default/0"}')])
    pipeline.run()
    pipeline.delete(topic)
    pipeline.restart()

    assert pipeline.run() == ["x leaves a: bind-failed"]
    assert pipeline.run(seconds=2) == ["x -> a gpu 1"]


def test_a_journal_that_was_deleted_starts_with_a_snapshot(pipeline, write):
    pipeline.delete(JOURNAL)
    pipeline.restart()
    pipeline.publish("ADDED", pod("y", {GPU: 1}))
    pipeline.run()

    replayed = []
    topostream.replay(write(b"".join(pipeline.journal())), on_decision=replayed.append, strict=True)
    assert replayed == pipeline.decisions()[1:] != []
