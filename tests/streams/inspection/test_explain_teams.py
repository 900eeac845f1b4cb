"""What `explain` and `audit` say where there are teams."""

import json
from datetime import timedelta

import pytest

import topostream
from streams.allocation import team_statuses
from streams.inspection.all_partitions import AllPartitions
from streams.inspection.explainer import explain, pod_named
from tests.support.command import topostream as command
from tests.support.logs import added, at, deleted, log_of, modified, until
from tests.support.objects import GPU, MODEL, json_lines, node, running, server
from tests.support.scenario import Cluster
from tests.support.teams import NON_PREEMPTIBLE, gang_of, gpu_nodes, job, jobs, quota

HALVES = quota("a", 4, 8), quota("b", 4, 8)


def why(cluster, name="p"):
    return explain(cluster.engine, pod_named(cluster.engine, name), cluster.now)


def waiting(item, *items, **policy):
    cluster = Cluster(*items, **policy)
    cluster.add(item)
    return why(cluster, item["metadata"]["name"])


def advice(found):
    return {each.kind: each.message for each in found.remedies}


def notes(found):
    return " ".join(found.notes)


def test_a_pod_at_its_teams_limit():
    found = waiting(job("a", "p", 2), *gpu_nodes(2), quota("a", 2, 4), *jobs("a", 3), *jobs("b", 4))

    assert list(advice(found).items()) == [
        ("quota", "Raise the max of ElasticQuota a/a to nvidia.com/gpu 5; it then starts on n1."),
        ("end", "End a/j00, or wait until it ends; it then starts on n0."),
        ("change", "Ask for 1 GPU; it then starts on n0."),
        ("preempt", "Create it with a PriorityClass of value 1 or more, to preempt a/j00; it then starts on n1."),
    ]
    assert found.remedies[0].quotas == ({"team": "a", "quota": "ElasticQuota a/a", "max": {GPU: "5"}},)
    (own,) = found.team.quotas
    assert (own.used, own.borrowed, own.guarantee, own.limit, own.fair_share) == (3, 1, 2, 4, 4)
    assert (found.team.limited_by, found.team.place, found.misses) == ("a", 1, ())


def test_each_limit_up_the_tree_is_raised_in_the_quotas_own_names():
    quotas = quota("org", None, {"koordinator.sh/gpu-memory-ratio": 400}), quota("b", parent="org")
    found = waiting(job("a", "p", 2), *gpu_nodes(1), *quotas, quota("a", 0, 8, parent="org"), *jobs("b", 4))

    assert (found.team.limited_by, [each.name for each in found.team.quotas]) == ("org", ["a", "org"])
    assert found.remedies[0].quotas[0]["max"] == {"koordinator.sh/gpu-memory-ratio": "600"}
    assert len(found.remedies[1].pods) == 2

    found = waiting(job("a", "p", 6), *gpu_nodes(1), *quotas, quota("a", 0, 2, parent="org"))
    assert [each["team"] for each in found.remedies[0].quotas] == ["a", "org"]


def test_a_quota_in_the_policy_and_a_limit_on_cpus():
    teams = {"quotas": [{"name": "a", "max": {"cpu": 2}}], "read_quotas": False}
    found = waiting(job("a", "p", {"cpu": "2500m", GPU: 1}), *gpu_nodes(1), quota("b", 8, lends=False), teams=teams)

    assert advice(found)["quota"].startswith("Raise the max of the policy's quota a to cpu 2500m;")
    assert [(each.resource, each.limit) for each in found.team.quotas] == [("gpu", None), ("cpu", 2)]


def test_where_room_is_lacking_too_it_says_both_and_spares_other_teams():
    found = waiting(job("a", "p", 4), *gpu_nodes(1), quota("a", 0, 2), quota("b", 8), *jobs("b", 8))

    assert advice(found) == {
        "fix": "Raise the max of ElasticQuota a/a to nvidia.com/gpu 4; it would then wait for room."
    }
    assert "Room is lacking as well as quota" in notes(found)


def test_a_limit_on_one_model():
    nodes = *gpu_nodes(1, prefix="h", labels={MODEL: "H100"}), *gpu_nodes(1, 2, "l", labels={MODEL: "L4"})
    found = waiting(job("a", "p", 4), *nodes, quota("a", 0, {"gpu.topostream/H100": 2}))

    assert advice(found)["quota"].endswith("gpu.topostream/H100 4; it then starts on h0.")


def test_a_borrower_is_told_who_is_ahead_and_what_guarantee_would_reclaim():
    cluster = Cluster(*gpu_nodes(1), quota("a", 2, 8), quota("b", 2, 8), *jobs("a", 8))
    cluster.add(job("b", "p", 4), job("b", "first", 4, priority=-1), job("c", "other", 4))
    found = why(cluster, "first")

    assert found.team.message == "It would borrow. It is number 2 of 3 in the queue, behind 1 of b."
    assert (found.team.borrows, found.team.place_in_team, found.team.ahead) == (True, 2, {"b": 1})
    assert advice(found)["quota"].startswith("Raise the min of ElasticQuota b/b to nvidia.com/gpu 4, to reclaim a/")
    assert "preempt" not in [each.kind for each in found.remedies]
    assert advice(why(cluster, "other"))["quota"].startswith("Give the namespace c a quota with a min of")


def test_no_larger_min_is_advised_where_all_is_promised():
    found = waiting(job("b", "p", 6), *gpu_nodes(1), *HALVES, *jobs("a", 8))

    assert "quota" not in advice(found)
    assert "A min that covered it would shrink" in notes(found)


def test_a_priority_that_would_take_a_team_below_its_guarantee_is_not_advised():
    found = waiting(job("b", "p"), *gpu_nodes(1), quota("a", 8), *jobs("a", 8))

    assert advice(found).keys() == {"end"}


def test_a_guarantee_that_has_shrunk():
    found = waiting(job("a", "p", 6), *gpu_nodes(1), quota("a", 8), quota("b", 8), *jobs("b", 4))

    assert (found.team.quotas[0].min, found.team.quotas[0].guarantee) == (8, 4)
    assert "its min of 8 GPUs has shrunk" in found.team.quotas[0].message


def test_only_as_many_teams_as_needed_must_lend():
    found = waiting(job("a", "p", 4), *gpu_nodes(1), quota("b", 4, lends=False), quota("c", 2, lends=False))

    assert advice(found)["quota"] == "Let b lend; it then starts on n0."
    assert "node" in advice(found)


def test_a_non_preemptible_pod():
    found = waiting(job("a", "p", 4, labels=NON_PREEMPTIBLE), *gpu_nodes(1), quota("a", 2, 8))

    assert found.remedies[0].change == {"drop": "non-preemptible label"}
    assert advice(found)["quota"].startswith("Raise the min of ElasticQuota a/a to nvidia.com/gpu 4;")


def test_held_quota():
    cluster = Cluster(*gpu_nodes(2), quota("a", 0, 4), *jobs("a", 2))
    cluster.add(*gang_of("a", "g", 2, 2))
    cluster.wait(1300)
    cluster.add(job("a", "p"))

    assert advice(why(cluster))["release"].startswith("Wait until the quota that is held for a/g-00 is released")
    assert advice(why(cluster, "g-01"))["quota"].endswith("nvidia.com/gpu 6; the gang then starts on n0.")


def test_a_quota_that_cannot_be_read():
    found = waiting(job("a", "p"), *gpu_nodes(1), quota("a", "lots"))

    assert advice(found) == {"fix": "Correct ElasticQuota a/a."}
    assert found.team.quotas[0].message == "a uses 0 GPUs, and its quota cannot be read."


@pytest.mark.parametrize(
    ("policy", "options", "note", "remedy"),
    [
        ({"teams": {"reclaim": "never"}}, {}, "turns reclaim off", "Set teams.reclaim: guarantee in the policy, to"),
        ({"preemption": False}, {}, "turns reclaim off", "Set preemption: true in the policy, to reclaim a/"),
        ({}, {"preemptionPolicy": "Never"}, "preemptionPolicy: Never", "Drop its preemptionPolicy: Never, to reclaim"),
        (
            {"teams": {"min_runtime": timedelta(hours=1)}},
            {},
            "may be reclaimed from 2026-01-01T01:00:01Z",
            "Wait until 2026-01-01T01:00:01Z, when it may reclaim a/",
        ),
    ],
)
def test_what_keeps_a_pod_within_its_guarantee_from_reclaiming(policy, options, note, remedy):
    found = waiting(job("b", "p", 2, **options), *gpu_nodes(1), *HALVES, *jobs("a", 8), **policy)

    assert not found.team.borrows
    assert note in notes(found)
    assert advice(found)["reclaim"].startswith(remedy)


@pytest.mark.parametrize(
    ("others", "note"),
    [
        (jobs("c", 2, 4, labels=NON_PREEMPTIBLE), "each of c/j00, c/j01 stays, since it is non-preemptible"),
        ([job("a", f"on-{name}", 2, nodeName=name) for name in ("n0", "n1")], "no other team is above its guarantee"),
        ([job("a", "x", 2, nodeName="n0"), job("c", "x", 4, nodeName="n1")], "whose room would fit it"),
    ],
)
def test_why_there_are_no_victims(others, note):
    selector = {"kubernetes.io/hostname": "n0"}
    found = waiting(job("b", "p", 4, nodeSelector=selector), *gpu_nodes(2, 4), *HALVES, *others)

    assert note in notes(found)
    assert "reclaim" not in advice(found)


def test_a_reclaim_under_way_from_both_sides():
    cluster = Cluster(*gpu_nodes(1), *HALVES, job("a", "whole", 8))
    assert why(cluster, "whole").team.message == "Its team is borrowing, so it may be reclaimed."

    cluster.add(job("b", "p", 4))

    assert "it has reclaimed room" in advice(why(cluster))["wait"]
    assert not why(cluster).team.borrows
    assert "with the reason reclaim: what its team had borrowed goes to b/p" in notes(why(cluster, "whole"))
    cluster.wait(60)
    assert not why(cluster).team.borrows


def test_a_preempted_pod_is_not_said_to_be_reclaimed():
    cluster = Cluster(*gpu_nodes(1), *HALVES, job("a", "whole", 8))
    cluster.add(job("a", "p", 8, priority=9))

    assert why(cluster, "whole").notes == ("It is being evicted.",)


def test_a_placed_pod_counts_once_against_its_limit(write):
    log = write(json_lines(*gpu_nodes(2), quota("a", 2, 2), job("a", "p", 2)))
    assert topostream.explain("p", log).placement.fitting_nodes == 2

    for limit, words in ((2, "it would stay on n0"), (1, "it would wait for quota")):
        log = write(json_lines(*gpu_nodes(2), quota("a", 0, limit), job("a", "p", 2, nodeName="n0")))
        placement = topostream.explain("p", log, recorded=True).placement
        assert (placement.fitting_nodes, words in placement.why) == (2, True)


@pytest.mark.parametrize("recorded", [False, True])
def test_quotas_that_change_over_time(write, recorded):
    start = added(0, *gpu_nodes(1), quota("a", 0, 2), job("a", "old", 2, nodeName="n0"), job("a", "p", 7))
    log = write(log_of(start, modified(100, quota("a", 1, 4)), deleted(200, quota("a")), until(300)))

    early, later, last = (topostream.explain("p", log, at=at(time), recorded=recorded) for time in (50, 150, 250))

    assert [each.team.quotas[0].limit for each in (early, later)] == [2, 4]
    assert (last.team, list(last.rejections)) == (None, ["insufficient nvidia.com/gpu"])


def test_a_recorded_pod_that_could_reclaim(write):
    log = write(json_lines(*gpu_nodes(1), *HALVES, job("a", "whole", 8, nodeName="n0"), job("b", "p")))

    found = topostream.explain("p", log, recorded=True)

    assert advice(found)["reclaim"] == "At its next turn in topostream it would reclaim a/whole; it then starts on n0."


@pytest.mark.parametrize("teams", [{}, {"fair_share": True}, {"quotas": [{"name": "c", "min": {"gpu": 1}}]}])
def test_a_view_of_all_partitions_follows_changing_quotas(teams):
    cluster, view = Cluster(*gpu_nodes(1), *jobs("a", 10), job("a", "p", 4), teams=teams), AllPartitions()
    view.set_policy(cluster.engine.policy)
    steps = (
        lambda: cluster.add(*HALVES, job("b", "large", 6)),
        lambda: cluster.wait(7200),
        lambda: cluster.instant(("MODIFIED", quota("a", 1, 6, parent="b")), ("ADDED", job("c", "new", 8))),
        lambda: cluster.delete(*HALVES, job("b", "large")),
        lambda: cluster.add(job("d", "last", 8)),
    )
    rows = {}
    for step in steps:
        step()
        before, rows = rows, cluster.engine.rows.all()
        view.update(
            0, {key: rows.get(key) for key in {**before, **rows} if key == "engine" or rows.get(key) != before.get(key)}
        )

        assert team_statuses(view.engine.state) == team_statuses(cluster.engine.state)
        assert explain(view.engine, pod_named(view.engine, "p"), cluster.now) == why(cluster)


def test_without_quotas_a_crowding_namespace_is_pointed_out():
    cluster = Cluster(*gpu_nodes(1), *jobs("a", 40))
    cluster.add(job("b", "p"))

    assert why(cluster).team is None
    assert "a has 8 of the 8 GPUs in use, and 32 of the 32 pods ahead" in notes(why(cluster))
    assert "fairShare" not in notes(why(cluster, "j39"))


def test_the_command_in_words_and_in_json(write):
    log = write(json_lines(*gpu_nodes(1), quota("a", 1, 2), job("a", "p", 4)))

    assert "a uses 0 GPUs, and has a guarantee of 1 GPU and a limit of 2 GPUs" in command("explain", "p", log).stdout
    assert json.loads(command("explain", "p", log, "--json").stdout)["team"]["quotas"][0]["limit"] == 2


def test_the_audit_lists_wrong_quotas_and_teams_above_their_limit(write):
    quotas = quota("a", 0, 2), quota("b", 4, 2), quota("c", "lots"), quota("d", 0, 1)
    log = write(json_lines(*gpu_nodes(1), *quotas, job("a", "x", 3, nodeName="n0"), job("d", "x", nodeName="n0")))

    result = topostream.audit(log)

    assert [(each.kind, each.message.partition(":")[0]) for each in result.findings] == [
        ("wrong-quota", "ElasticQuota b/b"),
        ("wrong-quota", "ElasticQuota c/c"),
        ("above-limit", "ElasticQuota a/a has a limit of 2 GPUs, and its team uses 3 GPUs."),
    ]
    assert (result.faults, result.uses_quotas) == (0, True)
    assert "its min of 4 GPUs is above its max" in command("audit", log).stdout
    assert "quota" not in command("audit", write(json_lines(node()))).stdout


@pytest.mark.parametrize(("limit", "stranded"), [(8, 1), (2, 0)])
def test_gpus_are_not_stranded_for_a_pod_that_waits_for_quota(write, limit, stranded):
    items = *server("n", "gg"), quota("a", 0, limit), running("x", "n", gpus=[0], namespace="a"), job("a", "p", 2)

    assert topostream.audit(write(json_lines(*items))).stranded_gpus == stranded


def test_it_shows_the_amount_that_keeps_a_pod_from_its_guarantee():
    running = job("a", "sidecar", {"cpu": 20}), job("b", "borrower", 8)
    found = waiting(job("a", "p", {GPU: 1, "cpu": 1}), *gpu_nodes(1), quota("a", {GPU: 8, "cpu": 20}), *running)

    assert found.team.borrows
    assert [(each.resource, each.used, each.guarantee) for each in found.team.quotas] == [
        ("gpu", 0, 8),
        ("cpu", 20, 20),
    ]


def test_it_says_when_a_pod_names_a_quota_that_does_not_exist():
    found = waiting(job("c", "p", 16, labels={"kai.scheduler/queue": "reserch"}), *gpu_nodes(1), *HALVES)

    assert found.team.message.startswith("It names the quota reserch, which its pool does not have.")


def test_it_says_why_pods_without_gpus_are_not_reclaimed():
    nodes = [node(room={GPU: 8, "cpu": 20})]
    found = waiting(job("a", "p", {GPU: 8, "cpu": 16}), *nodes, quota("a", 8, 8), job("b", "hog", {"cpu": 16}))

    assert "Pods without GPUs are reclaimed only where quotas also guarantee CPU" in notes(found)
