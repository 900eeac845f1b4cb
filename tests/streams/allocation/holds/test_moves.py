"""A plan from its proposal to its end, through the agents' steps. Nothing happens here unless the test does it."""

import json
from datetime import timedelta

import pytest

import topostream
from connectors.topics.messages import DEAD_LETTERS, STATE
from tests.support.moves import blocked_by, has_plans, in_the_way, replacement, settings
from tests.support.objects import GPU, PERCENT, budget, changed, node, owned, pod, replica, server
from tests.support.pipeline import Pipeline, fail_bind, refuse

X = in_the_way()
MOVE = "x moves from a to b: defragment for big"
THIEF = pod("thief", {GPU: 1}, priority=1000, preemptionPolicy="Never")
FULL = "too few free gpu devices"


@pytest.fixture
def started(write):
    """Whatever the test does, the journal must replay, and the descheduler's view must be the engine's state."""
    pipelines = []

    def started(*items, **options):
        pipelines.append(pipeline := Pipeline(descheduler=settings(**options)))
        pipeline.publish("ADDED", *items)
        pipeline.run()
        return pipeline

    yield started
    for pipeline in pipelines:
        replayed = []
        topostream.replay(write(b"".join(pipeline.journal())), strict=True, on_decision=replayed.append)
        assert replayed == pipeline.decisions()
        pipeline.draft()
        assert pipeline.mirror.engine.rows.all() == pipeline.allocator.engine.rows.all()


@pytest.fixture
def moving(started):
    pipeline = started(*blocked_by(X))
    assert pipeline.propose() == [MOVE]
    assert pipeline.run() == ["big waits: held room not yet free"]
    return pipeline


@pytest.fixture
def leaving(moving):
    assert after(moving, "MODIFIED", terminating(X)) == []
    return moving


def terminating(item):
    return changed(item, "metadata.deletionTimestamp", "2024-10-04T00:00:35Z")


def after(pipeline, event_type, *items):
    pipeline.publish(event_type, *items)
    return pipeline.run()


def held(pipeline):
    return sorted(hold.pod.name for hold in pipeline.allocator.engine.state.holds)


class TestHeldRoom:
    def test_nobody_else_gets_it_while_a_namesake_is_awaited(self, moving):
        assert after(moving, "ADDED", THIEF) == [f"thief waits: {FULL}"]
        assert after(moving, "DELETED", X) == ["big -> a gpu 0,1"]
        assert after(moving, "ADDED", replacement(X, "x")) == ["x -> b gpu 0"]
        assert not has_plans(moving.allocator.engine)

    def test_a_replacement_that_comes_before_the_victim_ends(self, leaving):
        assert after(leaving, "ADDED", replacement(X, "x-2")) == ["x-2 -> b gpu 0"]
        assert held(leaving) == ["big"]
        assert leaving.draft() is None
        assert after(leaving, "DELETED", X) == ["big -> a gpu 0,1"]
        assert not has_plans(leaving.allocator.engine)

    @pytest.mark.parametrize("other", [owned(replacement(X, "y"), "stranger"), owned(pod("y", {PERCENT: 10}), "x")])
    def test_only_the_same_controller_and_shape_claims_it(self, leaving, other):
        assert after(leaving, "ADDED", other) == [f"y waits: {FULL}"]

    def test_one_of_two_replacements_claims_it(self, leaving):
        twins = replacement(X, "x-2"), replacement(X, "x-3")

        assert after(leaving, "ADDED", *twins) == ["x-2 -> b gpu 0", f"x-3 waits: {FULL}"]

    def test_a_replacement_is_not_given_the_gpu_of_a_victim_that_still_runs(self, started):
        x = replica("x", gpus=[0], nics=[1])
        pipeline = started(*server("a", "gn | n"), x)
        assert pipeline.propose() == ["x moves from a to a: realign"]
        after(pipeline, "MODIFIED", terminating(x))

        assert after(pipeline, "ADDED", replacement(x, "x-2")) == ["x-2 waits: held room not yet free"]
        assert after(pipeline, "DELETED", x) == ["x-2 -> a gpu 0 rdma 0 (pcie)"]

    def test_nobody_claims_it_before_the_victims_deletion_begins(self, moving):
        assert after(moving, "ADDED", replacement(X, "x-2")) == [f"x-2 waits: {FULL}"]

    @pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
    def test_a_sibling_that_waited_before_the_plan_does_not_claim_it(self, started, kind):
        x = replica("x", gpus=[0], nics=[1], kind=kind)
        pipeline = started(*server("a", "gn | n"), x, replacement(x, "early"), max_unavailable_per_workload=5)
        assert pipeline.propose() == ["x moves from a to a: realign"]
        pipeline.restart(descheduler=settings())

        assert not any(" -> " in line for line in after(pipeline, "DELETED", x))
        assert after(pipeline, "ADDED", replacement(x, "x"))[0] == "x -> a gpu 0 rdma 0 (pcie)"

    def test_only_its_namesake_replaces_the_pod_of_a_stateful_set(self, started):
        x = in_the_way(kind="StatefulSet")
        pipeline = started(*blocked_by(x))
        pipeline.propose()
        after(pipeline, "DELETED", x)

        assert after(pipeline, "ADDED", replacement(x, "other")) == [f"other waits: {FULL}"]
        assert after(pipeline, "ADDED", replacement(x, "x")) == ["x -> b gpu 0"]

    @pytest.mark.parametrize(("name", "node", "gpus"), [("big", "a", "0,1"), ("x", "b", "0")])
    def test_a_failed_bind_does_not_release_it(self, moving, name, node, gpus):
        after(moving, "ADDED", THIEF)
        after(moving, "DELETED", X)
        after(moving, "ADDED", replacement(X, "x"))
        moving.restart(descheduler=settings())

        assert fail_bind(moving, name) == [f"{name} leaves {node}: bind-failed"]
        assert moving.allocator.engine.state.count_waiting() == 2
        moving.restart(descheduler=settings())
        assert moving.run() == [f"{name} -> {node} gpu {gpus}"]
        assert not has_plans(moving.allocator.engine)

    def test_after_a_failed_bind_another_node_is_preferred(self, moving):
        after(moving, "DELETED", X)
        after(moving, "ADDED", *server("c", "gg"))
        fail_bind(moving, "big")

        assert moving.run() == ["big -> c gpu 0,1"]

    def test_it_outlives_a_restart(self, moving):
        moving.restart(descheduler=settings())

        assert after(moving, "ADDED", THIEF) == [f"thief waits: {FULL}"]
        assert moving.draft() is None
        assert after(moving, "DELETED", X) == ["big -> a gpu 0,1"]

    def test_a_refusal_releases_it_and_the_pod_is_not_tried_again_at_once(self, moving):
        after(moving, "ADDED", changed(THIEF, "spec.nodeSelector", {"kubernetes.io/hostname": "b"}))

        assert refuse(moving, "x", plan="default/999") == []
        assert "thief -> b gpu 0" in refuse(moving, "x")
        assert not has_plans(moving.allocator.engine)
        after(moving, "DELETED", THIEF)
        moving.run(seconds=200)
        assert moving.draft() is None
        moving.run(seconds=100)
        assert moving.propose() == [MOVE]

    def test_a_victim_that_is_already_leaving_keeps_its_room_when_the_next_is_refused(self, started):
        victims = replica("x", gpus=[0]), replica("y", gpus=[1])
        pipeline = started(*server("a", "ggg"), *server("b", "gg"), *victims, pod("big", {GPU: 3}))
        assert len(pipeline.propose()) == 2

        refuse(pipeline, "y")

        assert held(pipeline) == ["x"]

    def test_it_expires_after_the_grace_period_and_the_timeout(self, moving):
        after(moving, "ADDED", THIEF)

        assert moving.run(seconds=327) == []
        assert any(line.startswith("thief -> ") for line in moving.run())
        assert not has_plans(moving.allocator.engine)

    def test_the_waiting_pod_gives_up(self, moving):
        after(moving, "DELETED", pod("big"))

        assert held(moving) == ["x"]
        assert after(moving, "ADDED", THIEF) == ["thief -> a gpu 1"]

    def test_the_waiting_pod_takes_room_that_appears_sooner(self, moving):
        assert after(moving, "ADDED", *server("c", "gg")) == ["big -> c gpu 0,1"]
        assert held(moving) == ["x"]

    def test_the_destination_is_lost(self, leaving):
        after(leaving, "DELETED", node("b"))
        after(leaving, "ADDED", *server("c", "g"))

        assert after(leaving, "ADDED", replacement(X, "x-2")) == ["x-2 -> c gpu 0"]
        assert held(leaving) == ["big"]


class TestTheRecheck:
    @pytest.mark.parametrize(
        ("event_type", "item"),
        [
            ("ADDED", pod("stranger", {GPU: 1}, nodeName="b", schedulerName="other")),
            ("ADDED", pod("stranger", {"cpu": 1, GPU: 1}, nodeName="a", schedulerName="other")),
            ("ADDED", budget("guard", {}, maxUnavailable=0)),
            ("MODIFIED", node("a", unschedulable=True)),
            ("MODIFIED", node("b", unschedulable=True)),
            ("MODIFIED", changed(X, "metadata.ownerReferences", [])),
            ("DELETED", pod("big")),
            ("DELETED", X),
        ],
    )
    def test_a_plan_that_no_longer_holds_is_dropped(self, started, event_type, item):
        pipeline = started(*blocked_by(X))
        proposal = pipeline.draft()
        after(pipeline, event_type, item)

        assert proposal["plans"]
        assert pipeline.propose(proposal) == []
        assert held(pipeline) == []

    def test_it_goes_by_the_engines_own_policy(self, started):
        proposal = started(*blocked_by(X)).draft()

        assert started(*blocked_by(X), max_evictions_per_round=0).propose(proposal) == []
        assert started(*blocked_by(X), strategies=["realign"]).propose(proposal) == []
        assert started(*blocked_by(X), dry_run=True).propose(proposal) == [MOVE.replace("moves", "would move")]

    def test_a_second_proposer_does_not_double_the_budget(self, started):
        victims = replica("x", gpus=[0]), replica("y", gpus=[1])
        pipeline = started(*server("a", "GG"), *server("b", "gg"), *victims, max_evictions_per_round=1)

        assert pipeline.propose() == ["x moves from a to b: device-failed"]
        assert pipeline.propose() == []
        pipeline.run(seconds=60)
        assert pipeline.propose() == ["y moves from a to b: device-failed"]

    @pytest.mark.parametrize(
        ("path", "value", "cause"),
        [
            ("v", 2, "v: 1"),
            ("time", "soon", "time"),
            ("plans.0.reason", "tidy", "must be one of"),
            ("plans.0.moves", [], "one or more pods"),
            ("plans.0.for", None, "for a waiting pod"),
            ("plans.0.moves.0.to", "", "needs `uid` and `to`"),
        ],
    )
    def test_a_malformed_proposal_is_a_dead_letter(self, started, path, value, cause):
        pipeline = started(*blocked_by(X))

        assert pipeline.propose(changed(pipeline.draft(), path, value)) == []
        assert cause in json.loads(pipeline.topics[DEAD_LETTERS][0].value)["cause"]


class TestDryRun:
    def test_it_changes_nothing_and_repeats_only_a_plan_that_went_away(self, started):
        pipeline = started(*blocked_by(X), dry_run=True)

        assert pipeline.propose() == ["x would move from a to b: defragment for big"]
        pipeline.restart(descheduler=settings(dry_run=True))
        pipeline.run(seconds=3600)
        assert pipeline.draft() is None
        assert after(pipeline, "ADDED", pod("small", {GPU: 1}, nodeSelector={"kubernetes.io/hostname": "b"})) == [
            "small -> b gpu 0"
        ]
        assert pipeline.propose() == []
        after(pipeline, "DELETED", pod("small"))
        assert pipeline.propose() == ["x would move from a to b: defragment for big"]

    def test_two_plans_do_not_count_on_the_same_room(self, started):
        victims = replica("x", gpus=[0]), replica("y", gpus=[1])

        pipeline = started(*server("a", "GG"), *server("b", "g"), *victims, dry_run=True)

        assert pipeline.propose() == ["x would move from a to b: device-failed"]


class TestTheView:
    def test_half_a_transaction_is_not_seen(self, started):
        pipeline = started(*server("a", "gg"), *server("b", "g"), X)
        after(pipeline, "ADDED", pod("big", {GPU: 2}))
        checkpoint = pipeline.topics[STATE].pop()

        assert pipeline.draft() is None
        pipeline.topics[STATE].append(checkpoint)
        assert pipeline.draft()["plans"]

    def test_a_table_that_is_older_than_the_tombstones_is_read_afresh(self, started):
        pipeline = started(*blocked_by(X))
        assert pipeline.draft()["plans"]
        after(pipeline, "DELETED", pod("big"))
        pipeline.run(seconds=timedelta(days=2) // timedelta(seconds=1))
        pipeline.compact(STATE)

        pipeline.restart(descheduler=settings())

        assert pipeline.draft() is None
