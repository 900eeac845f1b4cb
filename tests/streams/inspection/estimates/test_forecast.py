"""When a waiting pod is expected to start, case by case."""

import pytest

from streams.inspection.estimates.forecast import forecast
from streams.model.instants import SECOND, read_time
from streams.model.pod import read_pod
from tests.support import dra
from tests.support.jobs import gang_settings, near, term
from tests.support.logs import stamp
from tests.support.objects import GPU, changed, node, owned, workload_object
from tests.support.scenario import Cluster, held
from tests.support.teams import gpu_nodes, job, quota
from tests.support.timed import HOUR, MINUTE, teach, timed


def estimates(cluster, **options):
    found = forecast(cluster.engine, cluster.now, **options)
    return {uid.removeprefix("uid-"): estimate for uid, estimate in found.items()}


def minutes_to(time, cluster):
    return (read_time(time, "time") - cluster.now) / SECOND / MINUTE


def behind(*blockers, gpus=4, **policy):
    """The blockers start at second 2, and `p` has waited since second 3."""
    cluster = Cluster(*gpu_nodes(1, 4), **policy)
    cluster.add(*blockers)
    cluster.add(timed("p", gpus))
    return cluster


def run_in_turn(cluster, items, minutes):
    for item, length in zip(items, minutes, strict=True):
        cluster.add(item)
        cluster.wait(length * MINUTE - 1)
        cluster.delete(item)


def test_with_limits_alone_it_starts_when_they_free_the_room():
    cluster = behind(timed("short", 2, HOUR), timed("long", 2, 2 * HOUR, terminationGracePeriodSeconds=30))

    found = estimates(cluster)["p"]

    assert (found.earliest, found.start, found.latest) == (stamp(3), stamp(2 + 2 * HOUR), stamp(32 + 2 * HOUR))
    assert (found.node, found.after, found.rests_on) == ("n0", ("default/long", "default/short"), ("limits",))
    assert (found.seconds_left, found.unknown) == (2 * HOUR - 1, None)
    assert "may start sooner" in found.message


def test_the_pods_ahead_run_first_and_a_gang_has_one_place():
    cluster = Cluster(*gpu_nodes(2, 4), timed("x", 4, HOUR), timed("y", 4, 2 * HOUR))
    cluster.add(*(timed(f"g-{number}", 4, HOUR, gang_settings(2, name="g")) for number in range(2)))
    cluster.add(timed("last", 4, 5 * HOUR), timed("brief", 4, 10 * MINUTE))

    found = estimates(cluster)

    assert {name: (each.place, each.queue_length, each.start) for name, each in found.items()} == {
        "g-0": (1, 4, stamp(1 + 2 * HOUR)),
        "g-1": (1, 4, stamp(1 + 2 * HOUR)),
        "brief": (3, 4, stamp(1 + HOUR)),  # It is backfilled.
        "last": (4, 4, stamp(1 + 3 * HOUR)),
    }
    assert {found["g-0"].node, found["g-1"].node} == {"n0", "n1"}
    assert estimates(cluster, only={"uid-last"}) == {"last": found["last"]}


def test_each_pool_has_its_own_queue():
    nodes = (node(name, labels={"pool": name}, room={GPU: 1}) for name in "ab")
    waiting = (timed(f"{name}-{number}", 2, nodeSelector={"pool": name}) for name in "ab" for number in range(2))

    found = estimates(Cluster(*nodes, *waiting, poolLabel="pool"))

    assert [(each.place, each.queue_length) for each in found.values()] == [(1, 2), (2, 2)] * 2


def test_a_jobs_deadline_counts_from_the_jobs_start():
    deadline = workload_object("Job", "j", {"startTime": "2025-12-31T23:30:00Z"}, activeDeadlineSeconds=HOUR)

    assert estimates(behind(deadline, owned(timed("x", 4), "j", "Job")))["p"].start == stamp(30 * MINUTE)


@pytest.mark.parametrize(
    ("blockers", "gpus", "reason"),
    [
        ([timed("x", 4)], 4, "unknown-ends"),
        ([timed("x", 2, HOUR), timed("y", 2)], 4, "unknown-ends"),
        ([timed("x", 2, HOUR), owned(timed("y", 2), "web")], 4, "services"),
        ([timed("x", 4, HOUR)], 5, "never-fits"),
    ],
)
def test_why_a_start_is_unknown(blockers, gpus, reason):
    found = estimates(behind(*blockers, gpus=gpus))["p"]

    assert (found.start, found.earliest, found.latest, found.unknown, found.place) == (None, None, None, reason, 1)
    assert found.message.startswith("Its start is unknown: ")


def test_a_pod_ahead_that_has_no_limit_hides_the_start():
    cluster = behind(timed("x", 4, HOUR))
    cluster.add(timed("q", 4, HOUR))

    assert [each.unknown for each in estimates(cluster).values()] == [None, "unknown-ends"]


def test_a_limit_that_has_been_outrun_says_nothing():
    cluster = behind(timed("x", 4, HOUR))
    cluster.wait(HOUR + 2 * MINUTE)

    assert estimates(cluster)["p"].unknown == "unknown-ends"


def test_a_large_cluster_of_which_nothing_is_known_is_not_copied(monkeypatch):
    cluster = behind(timed("x", 4), *(node(f"cpu-{number}") for number in range(500)))
    monkeypatch.setattr(cluster.engine, "copy", None)

    found = estimates(cluster)["p"]

    assert (found.place, found.unknown) == (1, "nothing-known")


def test_the_work_is_bounded():
    cluster = Cluster(*gpu_nodes(1, 1), *(timed(f"p{number:02}", 1, HOUR) for number in range(40)))

    reasons = [each.unknown for each in estimates(cluster, most_work=400).values()]

    assert (reasons[0], reasons[-1]) == (None, "too-far")
    assert estimates(cluster)["p39"].start == stamp(1 + 39 * HOUR)


def test_a_preemptor_starts_after_the_grace_period_and_its_victim_comes_back_ahead_of_lower_priorities():
    cluster = behind(owned(timed("victim", 4, HOUR, priority=5, terminationGracePeriodSeconds=40), "j", "Job"))
    cluster.add(timed("urgent", 4, 10 * MINUTE, priority=9))

    found = estimates(cluster)

    assert (found["urgent"].start, found["urgent"].rests_on) == (stamp(44), ("terminations",))
    assert found["p"].start == stamp(44 + 10 * MINUTE + HOUR)


def test_a_pod_may_need_both_an_end_and_a_victim():
    cluster = Cluster(*gpu_nodes(1, 4), timed("x", 2, HOUR), owned(timed("web", 2, priority=-1), "web"))
    cluster.add(timed("p", 4))

    assert estimates(cluster)["p"].start == stamp(1 + HOUR)


def test_a_pod_may_need_one_pod_to_end_and_another_to_stay():
    cluster = Cluster(*gpu_nodes(1, 4), timed("x", 2, HOUR), timed("db", 2, 9 * HOUR, labels={"app": "db"}))
    cluster.add(timed("p", 2, affinity=near(term("db"))), timed("q", 2, affinity=near(term("nobody"))))

    assert [(each.start, each.unknown) for each in estimates(cluster).values()] == [
        (stamp(1 + HOUR), None),
        (None, "never-fits"),
    ]


def test_a_pod_over_its_quota_starts_when_its_teams_pod_ends():
    cluster = Cluster(*gpu_nodes(2, 4), quota("a", 0, 4), job("a", "first", 4, activeDeadlineSeconds=HOUR))
    cluster.add(job("a", "second", 4))

    found = estimates(cluster)["a-second"]

    assert (found.start, found.rests_on) == (stamp(1 + HOUR), ("limits",))


def test_held_quota_hides_no_start_and_its_reviews_do_not_use_up_the_work():
    month = 30 * 24 * HOUR
    cluster = Cluster(*gpu_nodes(2, 4), quota("a", 0, 4), job("a", "first", 2, activeDeadlineSeconds=month))
    cluster.add(job("a", "second", 4, activeDeadlineSeconds=HOUR), job("a", "third", 4))
    cluster.wait(11 * MINUTE)
    assert cluster.engine.state.teams.quota_holds

    found = estimates(cluster, most_work=5000)

    assert [each.start for each in found.values()] == [stamp(1 + month), stamp(1 + month + HOUR)]


def test_the_devices_of_a_claim_are_freed_with_its_pod():
    cluster = dra.on(*dra.dra_server("a", "g"), *dra.claiming("x", dra.gpus(), activeDeadlineSeconds=HOUR))
    cluster.add(*dra.claiming("p", dra.gpus(), activeDeadlineSeconds=HOUR))
    cluster.add(*dra.claiming("q", dra.gpus()))

    assert [each.start for each in estimates(cluster).values()] == [stamp(1 + HOUR), stamp(1 + 2 * HOUR)]


def test_a_new_pod_is_tried_on_the_copy_alone():
    cluster = Cluster(*gpu_nodes(1, 4), timed("x", 2))

    found = estimates(cluster, events=[read_pod(timed("new", 2))])["new"]

    assert (found.start, found.node, found.message) == (stamp(1), "n0", "It is expected to start now.")
    assert "uid-new" not in cluster.engine.state.pods


def test_runs_that_agree_give_a_prediction_with_their_range():
    cluster = Cluster(*gpu_nodes(1, 1))
    teach(cluster, "nightly", 55 * MINUTE, 60 * MINUTE, 65 * MINUTE)
    cluster.add(timed("nightly-7"))
    cluster.add(timed("p"))

    found = estimates(cluster)["p"]

    assert [round(minutes_to(each, cluster)) for each in (found.earliest, found.start, found.latest)] == [55, 60, 65]
    assert found.rests_on == ("predictions",)


def test_past_runs_say_how_much_of_a_limit_is_used():
    cluster, minutes = Cluster(*gpu_nodes(1, 1)), [10, 30, 90] * 7
    items = [
        timed(f"{stem}-job", 1, 4 * length * MINUTE)
        for stem, length in zip("abcdefghijklmnopqrstu", minutes, strict=True)
    ]
    run_in_turn(cluster, items, minutes)
    cluster.add(timed("other", 1, 8 * HOUR))
    cluster.add(timed("p"))

    found = estimates(cluster)["p"]

    assert (minutes_to(found.start, cluster), found.rests_on) == (pytest.approx(120, rel=0.04), ("past-runs",))
    assert found.earliest < found.start < found.latest


@pytest.mark.parametrize(("age", "left"), [(0, 10), (20, 280), (302, None)])
def test_a_pod_without_a_limit_goes_by_the_runs_that_lasted_longer_than_it_has(age, left):
    cluster = Cluster(*gpu_nodes(1, 1))
    teach(cluster, "tune", *(length * MINUTE for length in (10, 10, 10, 10, 300)))
    cluster.add(timed("tune-9"))
    cluster.wait(age * MINUTE)
    cluster.add(timed("p"))

    found = estimates(cluster)["p"]

    assert (found.start and minutes_to(found.start, cluster)) == (left and pytest.approx(left, rel=0.04))


def test_the_runs_of_pods_without_gpus_say_nothing_of_one_with_them():
    cluster = Cluster(*gpu_nodes(1, 1))
    run_in_turn(cluster, [timed(f"{stem}-cron", 0) for stem in "abcdefghijklmnopqrstu"], [5] * 21)
    cluster.add(timed("train"), timed("z-cron", 0))
    cluster.add(timed("p"))

    assert estimates(cluster)["p"].unknown == "unknown-ends"


def test_pods_without_gpus_that_come_and_go_leave_an_estimate_from_limits_as_it_is():
    cluster = behind(timed("x", 4, 2 * HOUR))
    teach(cluster, "cron", 600, 600, 600, gpus=0)
    for number in range(10, 20):
        cluster.add(timed(f"cron-{number}", 0))

    found = estimates(cluster)["p"]

    assert (found.start, found.rests_on, found.after) == (stamp(2 + 2 * HOUR), ("limits",), ("default/x",))


@pytest.mark.parametrize(("name", "reason"), [("batch", None), ("web", "services")])
def test_a_service_ends_only_if_its_own_pods_have_been_seen_to(name, reason):
    cluster = Cluster(*gpu_nodes(1, 1))
    for stem in ("batch", "other", "third"):
        run_in_turn(cluster, [owned(timed(f"{stem}-{number}"), stem) for number in range(8)], [30] * 8)
    cluster.add(owned(timed("x"), name))
    cluster.add(timed("p"))

    assert estimates(cluster)["p"].unknown == reason


def test_new_pods_overtake_one_for_which_no_room_is_held():
    def amid_a_stream(**policy):
        """A small pod comes every five minutes, and runs for an hour."""
        cluster, items = Cluster(*gpu_nodes(1, 16), **policy), [timed(f"small-{number}") for number in range(24)]
        for number, item in enumerate(items):
            cluster.instant(("ADDED", item), *(("DELETED", each) for each in items[number - 12 : max(0, number - 11)]))
            cluster.wait(5 * MINUTE - 1)
        cluster.add(timed("p", 16))
        assert not held(cluster)
        return cluster, estimates(cluster, most_work=5000)["p"]

    cluster, found = amid_a_stream()

    assert (round(minutes_to(found.start, cluster)), found.rests_on) == (65, ("arrivals", "predictions"))
    assert amid_a_stream(holdAfter=None)[1].unknown == "too-far"


def test_a_terminating_pod_that_is_stuck_has_no_end():
    cluster = behind(item := timed("x", 4))
    cluster.modify(changed(item, "metadata.deletionTimestamp", stamp(34)))

    assert estimates(cluster)["p"].start == stamp(34)
    cluster.wait(HOUR)
    assert estimates(cluster)["p"].start is None


@pytest.mark.parametrize(("hours", "is_too_late", "next_start"), [(1, True, 120), (3, False, 180)])
def test_a_jobs_deadline_counts_while_its_pod_waits(hours, is_too_late, next_start):
    cluster = Cluster(*gpu_nodes(1, 4))
    cluster.add(timed("blocker", 4, 2 * HOUR))
    cluster.add(workload_object("Job", "j", {"startTime": stamp(3)}, activeDeadlineSeconds=hours * HOUR))
    cluster.add(owned(timed("j-0", 4), "j", "Job"))
    cluster.add(timed("next", 4))

    found = estimates(cluster)

    assert found["j-0"].job_deadline == (stamp(3 + HOUR) if is_too_late else None)
    assert ("may fail before it starts" in found["j-0"].message) == is_too_late
    assert round(minutes_to(found["next"].start, cluster)) == next_start
