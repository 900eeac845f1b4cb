"""Nothing is evicted twice for the same failure."""

import json

import pytest

from connectors.topics.messages import OUTCOMES
from tests.support.jobs import fabric, gang
from tests.support.objects import GPU, changed, pod, replica, running, server
from tests.support.pipeline import Pipeline
from tests.support.scenario import placed, preempted

URGENT = pod("urgent", {GPU: 1}, priority=9)


def started(*items):
    pipeline = Pipeline()
    pipeline.publish("ADDED", *items)
    pipeline.run()
    return pipeline


def after(pipeline, *changes):
    for event_type, item in changes:
        pipeline.publish(event_type, item)
    lines = pipeline.run()
    pipeline.restart()
    return lines


def latest(pipeline, decision_type, name=None):
    about = (each for each in pipeline.decisions() if name in (None, each.pod.removeprefix("default/")))
    return [each for each in about if each.type == decision_type][-1]


def fail(pipeline, name, decision, message=""):
    outcome = {"type": "bind-failed", "uid": f"uid-{name}", "decision": decision, "message": message}
    pipeline.send([(OUTCOMES, outcome["uid"], json.dumps(outcome).encode())])
    return after(pipeline)


def test_the_binder_is_told_whose_room_it_is_and_who_placed_the_victim():
    pipeline = started(*fabric("ab"), running("theirs", gpus=[0]), replica("ours", "b", gpus=[0]))
    after(pipeline, *(("ADDED", each) for each in gang("job", 2, priority=9)))
    ours, theirs = (each.to_dict() for each in pipeline.decisions() if each.type == "evict")

    assert (ours.get("scheduler"), theirs["scheduler"]) == (None, "other")
    assert sorted(each["node"] for each in ours["heldFor"]) == ["a", "b"]
    assert {each["uid"] for each in ours["heldFor"]} == {"uid-job-0", "uid-job-1"}
    assert ours["heldUntil"] > ours["deadline"]
    assert "heldFor" not in theirs


class TestAnotherSchedulerTakesTheRoom:
    FIRST, SECOND, BACK = running("x", gpus=[0]), running("y", "b", gpus=[0], priority=1), running("x2", gpus=[0])

    def test_its_pods_are_not_evicted_again(self):
        pipeline = started(*fabric("ab"), self.FIRST, self.SECOND, URGENT)

        assert not preempted(after(pipeline, ("DELETED", self.FIRST), ("ADDED", self.BACK)) + pipeline.run(9000))
        assert "another scheduler took the room" in latest(pipeline, "unschedulable").message

    def test_nor_if_we_learn_of_it_from_a_failed_bind(self):
        pipeline = started(*fabric("ab"), self.FIRST, self.SECOND, URGENT)
        assert placed(after(pipeline, ("DELETED", self.FIRST))) == {"urgent": "a"}
        lines = after(pipeline, ("ADDED", self.BACK)) + fail(pipeline, "urgent", latest(pipeline, "reserve").id)

        assert not preempted(lines + pipeline.run(5) + pipeline.run(9000))

    @pytest.mark.parametrize(("waiting", "victims"), [([], ["ours"]), ([pod("w", schedulerName="other")], [])])
    def test_our_own_pods_may_go_unless_it_has_more_waiting(self, waiting, victims):
        pipeline = started(*fabric("ab"), self.FIRST, replica("ours", "b", gpus=[0], priority=1), *waiting, URGENT)

        assert preempted(after(pipeline, ("DELETED", self.FIRST), ("ADDED", self.BACK))) == victims

    def test_a_second_loss_ends_it(self):
        ours = [replica(name, name, gpus=[0], priority=priority) for priority, name in enumerate("bc", 1)]
        pipeline = started(*fabric("abc"), self.FIRST, *ours, URGENT)
        assert preempted(after(pipeline, ("DELETED", self.FIRST), ("ADDED", self.BACK))) == ["b"]

        assert not preempted(after(pipeline, ("DELETED", ours[0]), ("ADDED", running("z", "b", gpus=[0]))))


def test_losing_the_room_to_a_higher_priority_of_ours_is_no_reason_to_stop():
    pipeline = started(*fabric("ab"), running("x", gpus=[0]), running("y", "b", gpus=[0], priority=1), URGENT)

    assert preempted(after(pipeline, ("ADDED", pod("top", {GPU: 1}, priority=99)))) == ["y"]


def test_a_pod_that_takes_the_room_over_takes_its_guard_over_too():
    pipeline = started(*fabric("a"), victim := running("x", gpus=[0]), URGENT)
    after(pipeline, ("ADDED", pod("top", {GPU: 1}, priority=99)))
    assert latest(pipeline, "unschedulable", "top").held_for == [{"pod": "default/top", "uid": "uid-top", "node": "a"}]

    lines = after(pipeline, ("DELETED", victim), ("ADDED", running("x2", gpus=[0])))
    assert "x2 is preempted on a for top" not in lines


class TestADeniedDryRun:
    def test_the_pod_is_told_and_tries_again_ever_more_seldom(self):
        pipeline = started(*fabric("a"), running("x", gpus=[0]), URGENT)

        for pause in (10, 20, 40):
            assert not preempted(fail(pipeline, "urgent", latest(pipeline, "evict").plan, "no GPUs on Fridays"))
            assert "to a was denied (no GPUs on Fridays)" in latest(pipeline, "unschedulable").message
            assert not pipeline.allocator.engine.state.holds
            assert (preempted(pipeline.run(pause - 1)), preempted(pipeline.run(1))) == ([], ["x"])

    def test_another_node_is_tried_first(self):
        pipeline = started(*fabric("ab"), running("x", gpus=[0]), running("y", "b", gpus=[0], priority=1), URGENT)
        fail(pipeline, "urgent", latest(pipeline, "evict").plan)

        assert preempted(pipeline.run(10)) == ["y"]

    def test_one_member_stops_its_whole_gang(self):
        pods = running("x", gpus=[0]), running("y", "b", gpus=[0]), *gang("job", 2, priority=9)
        pipeline = started(*fabric("ab"), *pods)

        assert not preempted(fail(pipeline, "job-1", latest(pipeline, "evict").plan))
        assert not pipeline.allocator.engine.state.holds


class TestBindsThatKeepFailing:
    @pytest.fixture
    def pipeline(self):
        pipeline = started(*fabric("a"), victim := replica("x", gpus=[0]), URGENT)
        after(pipeline, ("ADDED", pod("x2", {GPU: 1})))
        after(pipeline, ("DELETED", victim))
        return pipeline

    def test_those_kept_out_are_told_whose_room_it_is(self, pipeline):
        fail(pipeline, "urgent", latest(pipeline, "reserve").id)
        for seconds in (1, 2, 4):
            pipeline.run(seconds)
            fail(pipeline, "urgent", latest(pipeline, "reserve").id)
        pipeline.run(5)

        assert "free room on a is held for default/urgent" in latest(pipeline, "unschedulable", "x2").message

    def test_the_victims_replacement_is_not_evicted_in_turn(self, pipeline):
        lines = []
        while "x2" not in placed(lines):
            lines = fail(pipeline, "urgent", latest(pipeline, "reserve").id) + pipeline.run(60)

        assert not preempted(lines + pipeline.run(300) + pipeline.run(9000))
        assert "kept failing" in latest(pipeline, "unschedulable", "urgent").message

    def test_nothing_is_remembered_once_the_pod_is_bound(self, pipeline):
        assert "attempt/uid-urgent" in pipeline.allocator.engine.rows.all()
        after(pipeline, ("MODIFIED", changed(URGENT, "spec.nodeName", "a")))

        assert "attempt/uid-urgent" not in pipeline.allocator.engine.rows.all()


def test_room_that_was_only_taken_from_another_hold_is_not_kept_after_a_failed_bind():
    pipeline = started(*server("a", "gg"), running("x", gpus=[0], priority=9), pod("big", {GPU: 2}))
    pipeline.run(600)
    assert placed(after(pipeline, ("ADDED", URGENT))) == {"urgent": "a"}

    fail(pipeline, "urgent", latest(pipeline, "reserve").id)
    assert not pipeline.allocator.engine.state.holds.planned
