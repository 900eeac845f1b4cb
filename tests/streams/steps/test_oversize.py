"""Objects and rows that are too large for the topics."""

import json

import pytest

import topostream
from connectors.kubernetes.kinds import WATCHED, trimmed
from connectors.kubernetes.oversize import stand_in, why_too_large
from connectors.topics.messages import JOURNAL
from connectors.topics.sizes import USUAL_LIMITS, Limits
from streams.model.objects import PARSED_KINDS, read_object
from streams.steps import topology_fold
from tests.support.limited_pipeline import SMALL, Limited
from tests.support.objects import GPU, RDMA, changed, device, node, pod, running, server


def large(item, size=20_000):
    return changed(item, "metadata.labels", {f"label-{number:05}": "x" * 23 for number in range(size // 40)})


@pytest.mark.parametrize("kind", [kind for kind in WATCHED if kind.name in PARSED_KINDS], ids=lambda kind: kind.name)
def test_the_stand_in_of_every_other_kind_is_unreadable(kind):
    item = {
        "apiVersion": kind.api_version,
        "kind": kind.bare_name,
        "metadata": {"name": "x"},
        "status": {"nodeName": "a"},
    }

    kept = trimmed(stand_in(item, 9, 8))

    assert read_object(kept).error
    assert "take 9 bytes" in why_too_large(kept)


@pytest.mark.parametrize("written_before_the_limit", [False, True])
@pytest.mark.parametrize(
    ("items", "line", "cause"),
    [
        ([*server("a", "g"), large(running("big", gpus=[0]))], "node fenced", "its node, a, takes no more pods"),
        ([large(node()), device("a", "g")], "unreadable Node object", "the node takes no pods"),
        ([server("a", "g")[0], large(device("a", "g"))], "unreadable Device object", "devices are not used"),
    ],
    ids=["bound pod", "node", "device"],
)
def test_what_may_be_in_use_is_fenced(items, line, cause, written_before_the_limit):
    pipeline = Limited() if written_before_the_limit else Limited().limit(SMALL)
    pipeline.publish("ADDED", *items)
    if written_before_the_limit:
        pipeline.run()
        pipeline.limit(SMALL)
    pipeline.publish("ADDED", pod("x", {GPU: 1}))

    assert pipeline.run() == [f"x waits: {line}"]
    (letter,) = pipeline.causes()
    assert "too large for the topics" in letter
    assert letter.endswith(cause)


def test_a_fence_ends_with_its_pod():
    pipeline, big = Limited().limit(SMALL), large(running("big", gpus=[0]))
    pipeline.publish("ADDED", *server("a", "g"), big, pod("x", {GPU: 1}))
    pipeline.run()

    pipeline.publish("MODIFIED", changed(big, "status.phase", "Succeeded"))

    assert pipeline.run() == ["x -> a gpu 0"]


def test_a_waiting_pod_that_grows_too_large_is_not_placed_until_it_shrinks():
    pipeline = Limited().limit(SMALL)
    pipeline.publish("ADDED", pod("x"))
    pipeline.run()
    pipeline.publish("MODIFIED", large(pod("x")))
    pipeline.publish("ADDED", node())

    assert pipeline.run() == []
    assert pipeline.causes()[0].startswith("Pod default/x: too large for the topics")
    pipeline.publish("MODIFIED", pod("x"))
    assert pipeline.run() == ["x -> a"]


def test_a_pod_is_read_again_when_the_limit_is_raised():
    pipeline = Limited()
    pipeline.publish("ADDED", node(), large(pod("x")))
    assert pipeline.limit(SMALL).run() == []

    assert pipeline.limit(USUAL_LIMITS).run() == ["x -> a"]


def test_the_largest_objects_that_are_let_in_fit_in_every_row(write):
    pipeline = Limited().limit(SMALL)
    items = (*server("a", "g"), pod("x", {GPU: 1}))
    pipeline.publish("ADDED", *(large(item, SMALL.item - 100 - len(json.dumps(item))) for item in items))
    assert pipeline.run() == ["x -> a gpu 0"]
    pipeline.delete(JOURNAL)

    pipeline.limit(SMALL).run()

    assert (pipeline.causes(), pipeline.allocator.warnings) == ([], [])
    assert topostream.replay(write(b"".join(pipeline.journal())), strict=True).nodes == 1


def test_a_row_that_is_too_large_makes_the_next_agent_rebuild():
    pipeline = Limited().limit(Limits(record=20_000, item=15_000))
    held = running("old", gpus=[0])
    pipeline.publish("ADDED", *(large(item, 12_000) for item in server("a", "gg")), held)
    pipeline.fold = topology_fold.TopologyFold({}, dict.fromkeys(topology_fold.INPUTS, range(0)))
    pipeline.limits = USUAL_LIMITS  # Only the allocation agent has the small limit.
    pipeline.run()
    assert pipeline.causes()[0].startswith("the row node/a is too large for the topics")
    pipeline.restart()
    pipeline.publish("ADDED", pod("x", {GPU: 1}))

    assert pipeline.run() == ["x -> a gpu 1"]
    assert "rebuilding" in pipeline.allocator.warnings[0]


def test_a_reserve_that_is_too_large_is_taken_back():
    pipeline = Limited()
    pipeline.publish("ADDED", *server("a", " ".join(["gn"] * 40)))
    pipeline.run()
    pipeline.allocator._limits = Limits(record=5000, item=5000)
    pipeline.publish("ADDED", pod("many", {GPU: 40, RDMA: 4000}))
    pipeline.run()
    pipeline.publish("ADDED", pod("x", {GPU: 1}))

    assert pipeline.run(seconds=0)[-1] == "x -> a gpu 0"
    assert [each.type for each in pipeline.decisions()] == ["unschedulable", "unreserve", "reserve"]
    assert pipeline.causes()[0] == "the reserve of default/many is too large for the topics; the pod waits"


@pytest.mark.parametrize("in_a_snapshot", [False, True])
@pytest.mark.parametrize(
    ("item", "words"),
    [
        (changed(device(), "spec.devices", "odd"), "Device a: spec.devices must be a list, not 'odd'; the node's"),
        (changed(node(), "spec.taints", "odd"), "Node a: spec.taints must be a list"),
        (running("x", containers="odd"), "Pod default/x: spec.containers must be a list"),
        (large(running("x")), "Pod default/x: too large for the topics"),
    ],
    ids=["device", "node", "pod", "large pod"],
)
def test_a_journals_replay_warns_of_an_unreadable_object(item, words, in_a_snapshot, write):
    pipeline = Limited().limit(SMALL)
    pipeline.publish("ADDED", node(), item)
    pipeline.run()
    if in_a_snapshot:
        pipeline.delete(JOURNAL)
        pipeline.limit(SMALL).run()

    (problem,) = topostream.replay(write(b"".join(pipeline.journal()))).problems

    assert problem.cause.startswith(words)


def test_a_stand_in_that_an_earlier_release_stored_is_recognised():
    cause = "too large for Kafka: its scheduling fields take 9000 bytes, and the topics' max.message.bytes allows 6553"

    assert why_too_large({"kind": "Node", "metadata": {"labels": cause}, "spec": cause}) == cause
