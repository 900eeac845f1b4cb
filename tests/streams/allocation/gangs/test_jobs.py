"""Gangs whose members a Job makes."""

import pytest

from connectors.topics.messages import PODS, STATE
from tests.support.jobs import fabric, gang, gang_settings, successor
from tests.support.objects import GPU, changed, owned, pod, workload_object
from tests.support.pipeline import Pipeline
from tests.support.scenario import Cluster, placed

POLICIES = "once-satisfied", "waiting-and-running", "only-waiting"


def members(size, job="job", **settings):
    return [owned(each, job, "Job") for each in gang("job", size, settings=gang_settings(**settings))]


def ended(member, phase):
    return changed(member, "status.phase", phase)


def job(**status):
    return workload_object("Job", "job", status, parallelism=3, completions=3)


def held_for(cluster):
    """For how many seconds the rival is kept off the room of the member that has just failed."""
    return next(waited for waited in range(10, 900, 10) if "rival" in placed(cluster.wait(10)))


@pytest.mark.parametrize(("failures", "seconds"), [(1, 30), (2, 40), (3, 60), (4, 100), (7, 620), (12, 620)])
def test_a_lost_members_room_is_held_for_the_jobs_back_off(failures, seconds):
    first, last = members(2)
    cluster = Cluster(*fabric("ab"), first, last, pod("rival", {GPU: 1}))
    for _ in range(failures - 1):
        cluster.modify(ended(last, "Failed"))
        last = successor(last)
        assert list(placed(cluster.add(last))) == ["job-1"]
    cluster.modify(ended(last, "Failed"))

    assert held_for(cluster) == seconds


def test_failures_that_we_did_not_see_are_read_from_the_job():
    first, last = members(2)
    cluster = Cluster(*fabric("ab"), job(failed=3), first, last, pod("rival", {GPU: 1}))
    cluster.modify(ended(last, "Failed"))
    cluster.modify(job(failed=4))

    assert held_for(cluster) == 100


def test_a_second_failure_extends_the_first_members_hold():
    pods = members(3)
    cluster = Cluster(*fabric("abc"), *pods, pod("rival", {GPU: 1}))
    cluster.modify(ended(pods[0], "Failed"))
    cluster.wait(8)
    cluster.modify(ended(pods[1], "Failed"))

    assert held_for(cluster) == 40


def test_the_room_is_let_go_with_the_rest_of_the_job():
    first, last = members(2)
    cluster = Cluster(*fabric("ab"), job(failed=6), first, last, pod("rival", {GPU: 1}), pod("other", {GPU: 1}))
    cluster.modify(ended(last, "Failed"))

    assert sorted(placed(cluster.delete(first))) == ["other", "rival"]


@pytest.mark.parametrize("policy", POLICIES)
def test_the_last_retry_starts_however_late_it_comes(policy):
    *done, last = pods = members(3, match_policy=policy)
    cluster = Cluster(*fabric("abc"), job(), *pods)
    cluster.modify(*(ended(each, "Succeeded") for each in done), job(succeeded=2))
    cluster.modify(ended(last, "Failed"))
    cluster.wait(5000)

    assert list(placed(cluster.add(successor(last)))) == ["job-2"]


@pytest.mark.parametrize("trace", [[ended(members(3)[0], "Succeeded")], [job(succeeded=2)]], ids=["pod", "status"])
def test_it_starts_from_a_dump_in_either_order(trace):
    retry = members(3)[2]

    for items in ([*trace, retry], [retry, *trace]):
        assert list(placed(Cluster(*fabric("a"), *items).opening)) == ["job-2"]


@pytest.mark.parametrize("lost", [False, True], ids=["restart", "rebuild"])
def test_it_starts_after_a_change_of_owner(lost):
    pipeline, (done, _, retry) = Pipeline(), members(3)
    pipeline.publish("ADDED", *fabric("a"), ended(done, "Succeeded"))
    pipeline.run()
    if lost:
        pipeline.delete(STATE)
    pipeline.restart()
    pipeline.publish("ADDED", retry)

    assert list(placed(pipeline.run(5000))) == ["job-2"]


def test_a_success_is_remembered_through_the_longest_back_off_if_the_cluster_keeps_no_trace():
    *done, last = pods = members(3)
    cluster = Cluster(*fabric("abc"), *pods)
    cluster.delete(*(ended(each, "Succeeded") for each in done))
    cluster.delete(ended(last, "Failed"))
    cluster.wait(600)

    assert list(placed(cluster.add(successor(last)))) == ["job-2"]


def test_a_new_run_under_the_same_name_needs_its_minimum():
    earlier = [ended(each, "Succeeded") for each in members(3)]
    cluster = Cluster(*fabric("abc"), job(succeeded=3), *earlier)

    assert not placed(cluster.add(successor(members(3, job="rerun")[0])))


def test_nothing_is_remembered_of_a_deleted_success():
    done = ended(members(3)[0], "Succeeded")
    cluster = Cluster(*fabric("a"), done)
    assert "success/uid-job-0" in cluster.engine.rows.all()

    cluster.delete(done)
    assert "success/uid-job-0" not in cluster.engine.rows.all()


def test_a_tombstone_alone_ends_that_memory_too():
    pipeline, done = Pipeline(), ended(members(3)[0], "Succeeded")
    pipeline.publish("ADDED", done)
    pipeline.run()
    assert "success/uid-job-0" in pipeline.latest(STATE)

    pipeline.send([(PODS, "uid-job-0", None)])
    pipeline.run()
    assert "success/uid-job-0" not in pipeline.latest(STATE)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("metadata.deletionTimestamp", "2026-01-01T00:00:30Z"),
        ("status.conditions", [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]),
    ],
    ids=["deleted", "node shutdown"],
)
def test_a_member_that_is_stopped_and_exits_cleanly_is_lost_and_not_done(path, value):
    first, last = members(2)
    cluster = Cluster(*fabric("ab"), first, last, pod("rival", {GPU: 1}))
    assert not placed(cluster.modify(changed(ended(last, "Succeeded"), path, value)))

    cluster.delete(first)
    assert not placed(cluster.add(successor(first)))


@pytest.mark.parametrize("from_a_dump", [False, True])
def test_a_retry_does_not_wait_for_another_job_of_its_gang_that_has_succeeded(from_a_dump):
    done, last = members(2, job="other")[0], members(2)[1]
    if from_a_dump:
        cluster = Cluster(*fabric("ab"), ended(done, "Succeeded"), workload_object("Job", "job", {"failed": 1}))
    else:
        cluster = Cluster(*fabric("ab"), done, last)
        cluster.modify(ended(last, "Failed"))
        cluster.modify(ended(done, "Succeeded"))

    assert list(placed(cluster.add(successor(last)))) == ["job-1"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("failed_for_good", "starts"), [("", False), ("0,3-4", True)])
def test_a_second_wave_waits_for_its_minimum_unless_too_few_are_to_come(policy, failed_for_good, starts):
    status = {"succeeded": 3, "failedIndexes": failed_for_good}
    cluster = Cluster(*fabric("abc"), workload_object("Job", "job", status, parallelism=3, completions=8))

    assert bool(placed(cluster.add(members(3, match_policy=policy)[0]))) == starts
