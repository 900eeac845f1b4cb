"""A false limit gains nothing, and a wrong prediction evicts nobody."""

import pytest

from streams.inspection.explainer import explain, pod_named
from streams.model import Policy
from streams.model.events import BindFailed
from tests.support.jobs import gang_settings
from tests.support.objects import changed, owned, workload_object
from tests.support.scenario import Cluster, held, placed
from tests.support.timed import HOUR, MINUTE, SLURM, nodes, overruns, teach, timed, with_a_hold


@pytest.mark.parametrize("kind", ["Job", "ReplicaSet"])
def test_a_pod_that_outruns_the_limit_that_let_it_in_is_evicted_and_not_believed_again(kind):
    cluster = with_a_hold()
    assert placed(cluster.add(owned(timed("liar", 1, 10 * MINUTE), "liar", kind)))
    assert not overruns(cluster.wait(11 * MINUTE - 1))

    lines = cluster.wait(2)

    assert (overruns(lines), placed(lines)) == (["liar"], {})
    assert not placed(cluster.wait(HOUR))
    assert placed(cluster.add(timed("honest", 1, 10 * MINUTE)))


def test_editing_the_limit_afterwards_gains_nothing():
    cluster = with_a_hold()
    cluster.add(timed("liar", annotations={SLURM: "10"}))
    cluster.modify(timed("liar", annotations={SLURM: "1000"}))

    assert overruns(cluster.wait(12 * MINUTE)) == ["liar"]


def test_the_limit_counts_from_when_the_kubelet_started_the_pod():
    cluster = with_a_hold()
    cluster.add(item := timed("slow", 1, 10 * MINUTE))
    cluster.modify(changed(item, "status.startTime", "2026-01-01T00:15:00Z"))

    assert not overruns(cluster.wait(15 * MINUTE))
    assert overruns(cluster.wait(2 * MINUTE)) == ["slow"]


def test_a_wrong_prediction_evicts_nobody_and_is_the_last_that_the_job_trusts():
    cluster = Cluster(*nodes())
    for stem in ("wrong", "other"):
        teach(cluster, stem, 600, 600, 600)
    with_a_hold(cluster).add(wrong := timed("wrong-9"))

    assert not overruns(cluster.wait(30 * MINUTE))
    cluster.delete(wrong)
    assert not placed(cluster.add(timed("other-9")))
    assert placed(cluster.add(timed("declared", 1, 10 * MINUTE)))


def test_after_a_wrong_prediction_the_job_takes_the_next_room_to_free():
    teach(cluster := Cluster(*nodes()), "wrong", 600, 600, 600)
    cluster.add(*nodes("b"), timed("next", 4, 150 * MINUTE, nodeName="b"))
    with_a_hold(cluster).add(timed("wrong-9"))
    assert held(cluster) == {"big": "a"}

    cluster.wait(11 * MINUTE)

    assert held(cluster) == {"big": "b"}


def test_the_grace_period_is_not_granted_twice():
    cluster = with_a_hold()
    cluster.add(timed("liar", 1, MINUTE, terminationGracePeriodSeconds=100 * MINUTE))

    assert overruns(cluster.wait(3 * MINUTE)) == ["liar"]


def member(index, minutes, **options):
    return owned(
        timed(f"g-{index}", 1, None, gang_settings(2, name="g") | {SLURM: str(minutes)}, **options), "g", "Job"
    )


def test_a_gang_goes_whole_when_one_member_overruns():
    cluster = with_a_hold()
    cluster.add(member(0, 10), member(1, 100))

    lines = cluster.wait(HOUR)

    assert (overruns(lines), placed(lines)) == (["g-0", "g-1"], {})


@pytest.mark.parametrize(("minutes", "is_repaired"), [(5, True), (30, False)])
def test_a_lost_member_is_replaced_in_held_room_only_if_there_is_still_time(minutes, is_repaired):
    cluster = with_a_hold()
    cluster.add(first := member(0, 100), member(1, 100), timed("endless"))
    cluster.wait(minutes * MINUTE)

    lines = cluster.modify(changed(first, "status.phase", "Failed")) + cluster.add(member(0, 100, uid="again"))

    assert (list(placed(lines)), held(cluster)["big"]) == (["g-0"] * is_repaired, "a")


def test_a_failed_bind_does_not_free_a_gang_from_its_limit():
    cluster = with_a_hold()
    cluster.add(member(0, 10), member(1, 10))
    for reserve in cluster.decisions[-2:]:
        cluster.engine.apply(BindFailed(reserve.uid, reserve.id, cluster.now))

    assert placed(cluster.wait(5)).keys() == {"g-0", "g-1"}
    assert overruns(cluster.wait(12 * MINUTE)) == ["g-0", "g-1"]


def test_a_protected_pod_is_not_let_in_on_a_deadline_that_can_be_raised_and_is_never_evicted():
    protected, cluster = {"karpenter.sh/do-not-disrupt": "true"}, with_a_hold()
    job = workload_object("Job", "j", activeDeadlineSeconds=600)

    lines = cluster.add(job, owned(timed("of-job", annotations=protected), "j", "Job"), timed("own", 1, 600, protected))

    assert (placed(lines), overruns(cluster.wait(HOUR))) == ({"own": "a"}, [])


@pytest.mark.parametrize("key", ["backfill", "preemption"])
def test_the_policy_can_stop_those_evictions(key):
    cluster = with_a_hold()
    assert placed(cluster.add(timed("liar", 1, MINUTE)))
    cluster.replay.engine = cluster.engine.with_policy(Policy(**{key: False}))

    assert not overruns(cluster.wait(HOUR))


def test_explain_tells_of_the_terms_and_of_what_an_overrun_has_cost():
    def notes():
        return " ".join(explain(cluster.engine, pod_named(cluster.engine, "liar"), cluster.now).notes)

    cluster = with_a_hold()
    cluster.add(owned(timed("liar", 1, 10 * MINUTE), "liar", "Job"))
    assert "evicted if it outruns that limit, but not before 2026-01-01T00:21:04Z" in notes()

    cluster.wait(HOUR)

    assert "not backfilled before 2026-01-02T00:21:04Z" in notes()
