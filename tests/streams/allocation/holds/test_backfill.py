"""Room is held where it frees soonest, and a pod may use it meanwhile if it will be gone in time."""

import pytest

from tests.support.jobs import gang_settings
from tests.support.objects import GPU, changed, node, owned, workload_object
from tests.support.scenario import Cluster, held, placed, preempted
from tests.support.teams import quota
from tests.support.timed import HOUR, KUEUE, MINUTE, SLURM, nodes, overruns, teach, timed, with_a_hold


@pytest.mark.parametrize(("limit", "starts"), [(109 * MINUTE, True), (111 * MINUTE, False), (None, False)])
def test_a_pod_uses_held_room_only_if_it_will_be_gone_in_time(limit, starts):
    lines = with_a_hold().add(timed("small", 1, limit))

    assert lines == ["small -> a" if starts else f"small waits: insufficient {GPU}"]


def test_its_grace_period_counts():
    assert not placed(with_a_hold().add(timed("small", 1, HOUR, terminationGracePeriodSeconds=HOUR)))


@pytest.mark.parametrize("options", [{"limit": None}, {"backfill": False}])
def test_nothing_is_lent_without_a_known_end_or_against_the_policy(options):
    assert not placed(with_a_hold(**options).add(timed("small", 1, MINUTE)))


@pytest.mark.parametrize(
    ("declared", "starts"),
    [
        ({"labels": {KUEUE: "600"}}, True),
        ({"annotations": {SLURM: "10"}}, True),
        ({"annotations": {SLURM: "600"}}, False),
        ({"annotations": {SLURM: "10"}, "limit": 9 * HOUR}, True),
        ({"labels": {KUEUE: "soon"}}, False),
        ({"labels": {KUEUE: "-5"}}, False),
        ({"annotations": {SLURM: "10", "karpenter.sh/do-not-disrupt": "true"}}, False),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}, "limit": 600}, True),
    ],
)
def test_each_form_of_limit(declared, starts):
    assert bool(placed(with_a_hold().add(timed("small", **declared)))) == starts


@pytest.mark.parametrize(("seconds", "starts"), [(115 * MINUTE, True), (125 * MINUTE, False)])
def test_a_jobs_deadline_counts_from_the_jobs_start(seconds, starts):
    job = workload_object("Job", "j", {"startTime": "2026-01-01T00:00:00Z"}, activeDeadlineSeconds=seconds)

    assert bool(placed(with_a_hold().add(job, owned(timed("small"), "j", "Job")))) == starts


def test_a_job_that_is_seen_after_its_pod_still_gives_it_an_end():
    cluster = Cluster(*nodes(), owned(timed("blocker"), "j", "Job"), timed("big", 4, created="2026-01-02T00:00:00Z"))
    cluster.wait(10 * MINUTE)
    assert not placed(cluster.add(timed("small", 1, MINUTE)))

    cluster.add(changed(workload_object("Job", "j"), "metadata.labels", {KUEUE: str(HOUR)}))

    assert placed(cluster.wait(10 * MINUTE)) == {"small": "a"}


def test_room_that_comes_free_under_a_hold_goes_to_the_least_work_that_fits():
    cluster = Cluster(*nodes(), timed("blocker", 2, 2 * HOUR), first := timed("first", 2, HOUR))
    cluster.add(timed("big", 4))
    cluster.wait(10 * MINUTE)
    cluster.add(timed("long", 1, 3 * HOUR), timed("pair", 2, HOUR), timed("x", 1, HOUR), timed("y", 1, 20 * MINUTE))

    assert list(placed(cluster.delete(first))) == ["y", "x"]


def test_a_gang_is_backfilled_whole_or_not_at_all():
    def gang(name, *limits):
        return [timed(f"{name}{i}", 1, each, gang_settings(len(limits), name=name)) for i, each in enumerate(limits)]

    cluster = with_a_hold()

    assert not placed(cluster.add(*gang("slow", HOUR, 3 * HOUR), *gang("wide", *[HOUR] * 4)))
    assert placed(cluster.add(*gang("quick", HOUR, HOUR))).keys() == {"quick0", "quick1"}


def test_a_teams_limit_still_applies():
    cluster = with_a_hold(Cluster(*nodes(), quota("t", 0, 1)))

    assert len(placed(cluster.add(*(timed(name, 1, HOUR, namespace="t") for name in "xy")))) == 1


def test_the_room_that_frees_soonest_is_held_for_each_in_turn():
    ends = {"a": (1, 9 * HOUR), "b": (3, HOUR), "c": (2, 2 * HOUR)}
    cluster = Cluster(*nodes("abc"), *(timed(f"on-{name}", *each, nodeName=name) for name, each in ends.items()))
    for name in ("first", "second"):
        cluster.add(timed(name, 4))
    cluster.wait(10 * MINUTE)

    assert held(cluster) == {"first": "b", "second": "c"}


def test_room_with_no_known_end_is_held_for_one_at_a_time():
    running = timed("x", nodeName="a"), timed("y", nodeName="b"), timed("z", 1, 9 * HOUR, nodeName="c")
    cluster = Cluster(*nodes("abc"), *running, timed("first", 4), timed("second", 4))
    cluster.wait(HOUR)

    assert held(cluster).keys() == {"first"}


def test_a_hold_moves_when_its_blocker_outlives_its_limit():
    running = timed("liar", 1, 30 * MINUTE, nodeName="a"), timed("honest", 1, 2 * HOUR, nodeName="b")
    cluster = Cluster(*nodes("ab"), *running, timed("big", 4))
    cluster.wait(15 * MINUTE)
    assert held(cluster) == {"big": "a"}

    assert not overruns(cluster.wait(30 * MINUTE))
    assert held(cluster) == {"big": "b"}


@pytest.mark.parametrize(("limit", "lapses"), [(20 * HOUR, False), (None, True), (30 * 24 * HOUR, True)])
def test_a_hold_does_not_lapse_if_limits_free_its_room_within_a_day(limit, lapses):
    cluster = with_a_hold(limit=limit)
    cluster.add(timed("endless"))

    assert bool(placed(cluster.wait(19 * HOUR))) == lapses


@pytest.mark.parametrize(
    ("runs", "policy", "starts"),
    [
        ((600, 650, 700), {}, True),
        ((400, 500, 600, 700, 800, 600, 500), {}, True),
        ((600, 9000, 650, 700, 20, 600, 650, 700), {}, True),
        ((600, 9000, 650, 700, 9000, 600, 650, 700), {}, False),
        ((600, 700), {}, False),
        ((600, 700, 800), {}, False),
        ((7000, 7000, 7000), {}, False),
        ((600, 650, 700), {"predict_run_times": False}, False),
    ],
)
def test_runs_that_agree_predict_the_next(runs, policy, starts):
    teach(cluster := Cluster(*nodes(), **policy), "nightly", *runs)

    assert bool(placed(with_a_hold(cluster).add(timed("nightly-9")))) == starts


def test_a_limit_counts_even_on_a_pod_of_a_service():
    running = owned(timed("served", 2, HOUR, nodeName="a"), "web"), timed("job", 1, 2 * HOUR, nodeName="b")
    cluster = Cluster(*nodes("ab"), *running, timed("big", 4))
    cluster.wait(10 * MINUTE)

    assert held(cluster) == {"big": "a"}


def test_holds_for_later_pods_do_not_keep_a_gang_from_ever_getting_one():
    first, second = timed("x", 4, HOUR, nodeName="a"), timed("y", 4, 2 * HOUR, nodeName="b")
    cluster = Cluster(*nodes("ab"), first, second, timed("early", 4, 3 * HOUR))
    cluster.add(*(timed(f"wide{index}", 4, HOUR, gang_settings(2, name="wide")) for index in range(2)))
    cluster.add(timed("late", 4, 3 * HOUR))
    cluster.wait(20 * MINUTE)
    assert held(cluster) == {"early": "a"}

    cluster.delete(first)

    assert held(cluster).keys() == {"wide0", "wide1"}


def test_a_pod_that_may_pass_a_hold_in_two_ways_is_still_refused_if_it_does_not_fit():
    def web(revision, **options):
        return owned(
            timed(f"web-{revision}", 1, HOUR, labels={"pod-template-hash": revision}, **options), f"web-{revision}"
        )

    cluster = with_a_hold(Cluster(*nodes(), web("v1")))

    assert not placed(cluster.add(web("v2", nodeSelector={"zone": "none"})))


def test_a_hold_does_not_leave_a_declared_end_for_an_unknown_one():
    others = timed("notebook", nodeName="b"), (early := timed("early", 1, 9 * HOUR, nodeName="b"))
    cluster = Cluster(*nodes("ab"), timed("six", 1, 6 * HOUR, nodeName="a"), *others, timed("big", 4))
    cluster.wait(11 * MINUTE)
    cluster.delete(early)
    cluster.wait(HOUR)

    assert held(cluster) == {"big": "a"}


def test_a_pod_that_is_let_in_on_a_prediction_does_not_make_the_hold_lapse():
    teach(cluster := Cluster(*nodes()), "nightly", *[5 * HOUR] * 3)
    assert placed(with_a_hold(cluster, 10 * HOUR).add(timed("nightly-9"), timed("endless"))) == {"nightly-9": "a"}

    assert not placed(cluster.wait(5 * HOUR))


def test_far_limits_do_not_let_many_holds_idle_the_pool():
    names, day = "abcdefgh", 23 * HOUR
    running = (timed(f"on-{name}", 1, day, nodeName=name) for name in names)
    cluster = Cluster(*nodes(names), *running, *(timed(f"big-{name}", 4, day) for name in names))
    cluster.wait(11 * MINUTE)
    cluster.add(*(timed(f"small-{number}", 1, day) for number in range(24)))

    assert len(placed(cluster.wait(3 * HOUR))) == 21


@pytest.mark.parametrize("how", ["terminating", "one has finished"])
def test_room_is_not_lent_behind_a_job_that_is_ending(how):
    gang = gang_settings(2, name="old") if how != "terminating" else None
    cluster = Cluster(*nodes(), *(old := [timed(f"old-{index}", 2, 20 * HOUR, gang) for index in range(2)]))
    cluster.add(timed("big", 4))
    cluster.wait(10 * MINUTE)
    cluster.add(timed("long", 1, 19 * HOUR))
    if not gang:
        cluster.modify(*(changed(each, "metadata.deletionTimestamp", "2026-01-01T00:10:30Z") for each in old))

    assert not placed(cluster.modify(changed(old[0], "status.phase", "Succeeded")))
    assert placed(cluster.delete(old[1])) == {"big": "a"}


def test_raising_a_blockers_limit_lends_the_room_no_longer():
    cluster = Cluster(*nodes(), timed("blocker", annotations={SLURM: "120"}))
    cluster.add(timed("big", 4))
    cluster.wait(10 * MINUTE)
    cluster.modify(timed("blocker", annotations={SLURM: "1400"}))

    assert not placed(cluster.add(timed("long", 1, 20 * HOUR)))


@pytest.mark.parametrize(("declared", "victims"), [({"limit": 600}, []), ({"annotations": {SLURM: "10"}}, ["low"])])
def test_a_preemptor_is_backfilled_instead_only_if_that_adds_no_risk(declared, victims):
    running = timed("blocker", 1, 2 * HOUR, nodeName="a", priority=9), timed("low", 2, nodeName="b")
    cluster = Cluster(*nodes(), node("b", room={GPU: 2}), *running, timed("big", 4, priority=9))
    cluster.wait(10 * MINUTE)

    lines = cluster.add(timed("urgent", priority=5, **declared))

    assert (preempted(lines), "urgent" in placed(lines)) == (victims, True)


def test_room_with_only_a_predicted_end_is_held_for_one_at_a_time():
    teach(cluster := Cluster(*nodes("ab")), "nightly", HOUR, HOUR, HOUR)
    cluster.add(timed("nightly-8", nodeName="a"), timed("nightly-9", nodeName="b"), timed("first", 4), timed("next", 4))
    cluster.wait(30 * MINUTE)

    assert held(cluster).keys() == {"first"}
