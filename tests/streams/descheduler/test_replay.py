"""The descheduler in a replay, and `topostream deschedule`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import topostream
from tests.support.command import topostream as command
from tests.support.moves import blocked_by, descheduled, has_plans, in_the_way, moves, reasons, settings
from tests.support.objects import (
    GPU,
    changed,
    device,
    event,
    json_lines,
    pod,
    replica,
    running,
    server,
    workload_object,
)

X = in_the_way()
MOVE = "x moves from a to b: defragment for big"
STARTED = "2026-01-01T00:00:00Z"


class TestReplay:
    def test_the_recorded_end_applies_to_the_replacement(self):
        cluster = descheduled(*blocked_by(X))
        cluster.wait(30)

        assert cluster.modify(changed(X, "metadata.labels", {"new": "label"})) == []
        assert cluster.delete(X) == ["x leaves b: deleted"]

    def test_a_victim_whose_recorded_end_comes_first_does_not_return(self):
        cluster = descheduled(*blocked_by(X))

        assert cluster.delete(X) == ["big -> a gpu 0,1"]
        assert cluster.wait(400) == []
        assert not has_plans(cluster.engine)

    def test_a_pod_that_we_placed_is_unreserved_as_evicted_and_its_next_life_is_protected(self):
        cluster = descheduled(*server("a", "gg"), changed(X, "spec.nodeName", None))
        cluster.add(*server("b", "g"), pod("big", {GPU: 2}))

        assert cluster.wait(100)[-3:] == ["x leaves a: evicted", "big -> a gpu 0,1", "x -> b gpu 0"]

    def test_a_bare_pod_does_not_return(self):
        cluster = descheduled(*blocked_by(changed(X, "metadata.ownerReferences", [])), evict_all_bare_pods=True)

        assert moves(cluster) == [MOVE]
        assert cluster.wait(400) == ["big -> a gpu 0,1"]
        assert not has_plans(cluster.engine)

    def test_an_eviction_counts_against_the_jobs_backoff_limit(self):
        job = workload_object("Job", "x", parallelism=3, backoffLimit=1)
        cluster = descheduled(*server("a", "Ggg"), job, in_the_way(kind="Job"))
        assert cluster.wait(600) == ["x -> a gpu 1"]

        cluster.modify(device("a", "GGg"), job)

        assert cluster.wait(600) == []
        assert "a failure too many" in reasons(cluster)["x"]

    def test_a_replacement_does_not_inherit_its_victims_unreadiness(self):
        unready = changed(X, "status.conditions", [{"type": "Ready", "status": "False"}])
        cluster = descheduled(*server("a", "GGgg"), unready, replica("y", gpus=[1], of="x"))

        assert cluster.wait(600)[-1] == "y -> a gpu 3"

    def test_an_interval_of_zero_is_one_round(self):
        cluster = descheduled(*server("a", "gg"), *server("b", "g"), X, interval=timedelta())
        cluster.add(pod("big", {GPU: 2}))

        assert cluster.wait(3600) == []

    def test_rounds_are_not_repeated_while_nothing_changes(self):
        cluster = descheduled(*blocked_by(X), dry_run=True)

        assert cluster.wait(80_000) == []
        assert cluster.replay.round_counters.descheduler_filter_runs <= 5  # one for each timer of the hold

    def test_moves_are_seen_through_after_the_logs_end_and_summed_up(self, replayed):
        log = json_lines(*blocked_by(X, pod("lost", nodeName="unknown")))

        lines, summary = replayed(log, policy=topostream.Policy(descheduler=settings()))

        assert lines[-2:] == ["big -> a gpu 0,1", "x -> b gpu 0"]
        assert (summary.waiting, summary.evictions, summary.dry_run_evictions) == (0, {"defragment": 1}, {})
        assert (summary.counters["descheduler_match_rejected"], summary.counters["descheduler_filter_runs"]) == (1, 1)

    def test_a_dry_run_is_the_default(self, replayed, write):
        policy = write("descheduler: {strategies: [defragment], minRuntime: 0}", "policy")

        lines, summary = replayed(json_lines(*blocked_by(X)), policy=policy)

        assert lines[1:] == [MOVE.replace("moves", "would move")]
        assert (summary.waiting, summary.evictions, summary.dry_run_evictions) == (1, {}, {"defragment": 1})


class TestDeschedule:
    @pytest.fixture
    def dump(self, write):
        more = *server("c", "gg"), running("theirs", "c", gpus=[0, 1]), replica("idle", "b"), pod("huge", {GPU: 8})
        items = [changed(item, "metadata.creationTimestamp", STARTED) for item in blocked_by(X, *more)]
        return write(json.dumps({"kind": "List", "items": items}))

    def test_who_moves_and_why_the_rest_stay(self, dump):
        result = topostream.deschedule(dump, at=datetime(2026, 1, 2, tzinfo=UTC))

        (plan,) = result.plans
        assert [(move.pod, move.node, move.to) for move in plan.moves] == [("default/x", "a", "b")]
        assert (plan.reason, plan.starts.pod, plan.starts.to) == ("defragment", "default/big", "a")
        assert {each.pod: each.why for each in result.stays} == {
            "default/idle": "it could move, but no plan needs it to",
            "default/theirs": "no controller would make it again (evictAllBarePods)",
        }
        assert [each.pod for each in result.still_waiting] == ["default/huge"]
        assert len(result.missing_controllers) == 1

    @pytest.mark.parametrize("scheduler", ["default-scheduler", "volcano", None])
    def test_a_preview_moves_the_pods_of_any_scheduler(self, write, scheduler):
        items = blocked_by(changed(X, "spec.schedulerName", scheduler))
        items = [changed(item, "metadata.creationTimestamp", STARTED) for item in items]
        dump = write(json.dumps({"kind": "List", "items": items}))

        (plan,) = topostream.deschedule(dump, at=datetime(2026, 1, 2, tzinfo=UTC)).plans

        assert [(move.pod, move.to) for move in plan.moves] == [("default/x", "b")]

    def test_the_command_gives_the_same(self, dump):
        printed = command("deschedule", dump, "--at", "2026-01-02T00:00:00Z", "--json")

        expected = topostream.deschedule(dump, at=datetime(2026, 1, 2, tzinfo=UTC)).to_dict()
        assert json.loads(printed.stdout) == json.loads(json.dumps(expected))

    def test_a_dumps_own_clock_makes_its_newest_pods_too_young_and_it_says_so(self, dump):
        printed = command("deschedule", dump).stdout

        assert "0 moves" in printed
        assert "give --at now" in printed

    def test_a_pending_pod_that_fits_is_placed_first(self, write):
        log = json_lines(*(event(item) for item in blocked_by(X, pod("first", {GPU: 1}, priority=9))))

        assert topostream.deschedule(write(log), at=datetime(2026, 1, 2, tzinfo=UTC)).plans == ()

    @pytest.mark.parametrize(
        ("arguments", "cause"), [(["--at", "yesterday"], "--at"), (["missing"], "missing"), (["--policy=no"], "no")]
    )
    def test_bad_usage(self, dump, arguments, cause):
        result = command("deschedule", dump, *arguments)

        assert (result.returncode, result.stdout) == (2, "")
        assert cause in result.stderr
        assert "Traceback" not in result.stderr
