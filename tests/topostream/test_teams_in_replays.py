"""Teams in `replay` and `compare`, and the warnings about wrong quotas."""

import json

import pytest

import topostream
from streams.model.policy import Policy
from tests.support.command import EXAMPLES
from tests.support.command import topostream as command
from tests.support.logs import added, deleted, life, log_of, modified, until
from tests.support.objects import changed
from tests.support.teams import gpu_nodes, job, queue, quota

HOUR = 3600
ORPHAN = "its parent gone is no quota; it counts as having no parent"
COMMANDS = {
    "replay": topostream.replay,
    "audit": topostream.audit,
    "usage": topostream.usage,
    "deschedule": topostream.deschedule,
    "explain": lambda log, **options: topostream.explain("a/x", log, **options),
    "explain --recorded": lambda log, **options: topostream.explain("a/x", log, recorded=True, **options),
    "compare": lambda log, policy, **options: topostream.compare(log, {"p": policy, "q": Policy()}, **options),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_wrong_quota_is_named_once_at_its_line(write, name):
    """The parent of `child` comes on a later line of the same instant."""
    quotas = quota("child", 1, parent="late"), quota("a", 1, parent="gone"), quota("late", 2)
    later = added(10, job("a", "x"), gpu_nodes(2)[1]), modified(20, quota("a", 2, parent="gone"))
    log, problems = write(log_of(added(0, *quotas, *gpu_nodes(1)), *later)), []
    policy = write("teams:\n  quotas:\n  - name: fine\n  - name: p\n    parent: gone\n", "policy.yaml")

    COMMANDS[name](log, policy=policy, on_problem=problems.append)

    assert list(map(str, problems)) == [
        f"{policy}:4: The policy's quota p: {ORPHAN}",
        f"{log}:2: ElasticQuota a/a: {ORPHAN}",
    ]


def test_a_quota_that_becomes_wrong_is_named_at_the_edit_and_stops_a_strict_run(write):
    right = queue("scheduling.volcano.sh/v1beta1", "a", deserved={"nvidia.com/gpu": 1})
    log = write(log_of(added(0, *gpu_nodes(1), right), modified(5, changed(right, "spec.parent", "gone"))))

    with pytest.raises(topostream.InputError, match=f"log:3: Queue a: {ORPHAN}"):
        topostream.replay(log, strict=True)


@pytest.mark.parametrize("in_policy", [False, True])
def test_the_logs_end_of_a_reclaimed_pod_ends_its_replacement(write, in_policy):
    """All pods have one priority, so only the teams say that a decision can change what a later line means."""
    borrower, owner = job("a", "x", 8, kind="Job"), job("b", "y", 8)
    policy = Policy.model_validate({"teams": {"quotas": [{"name": "b", "min": {"gpu": 8}}] * in_policy}})
    cluster = *gpu_nodes(1), *[quota("b", 8)] * (not in_policy)
    log = write(log_of(added(0, *cluster, borrower), added(100, owner), deleted(200, borrower), until(300)))

    summary = topostream.replay(log, policy=policy)

    assert (summary.evictions, summary.placed, summary.waiting, summary.ended_waiting) == ({"reclaim": 1}, 2, 0, 1)


def test_the_summary_words_reclaims():
    assert ["Evictions", "5", "reclaim"] in map(
        str.split, command("replay", EXAMPLES / "teams.jsonl").stdout.split("\n")
    )


@pytest.fixture
def sweep(write):
    """Team b waited an hour behind a's pod, which had the whole pool."""
    lives = life(job("a", "x", 8, nodeName="n0"), 0, 0, 2 * HOUR), life(job("b", "y", 8, nodeName="n0"), HOUR, 2 * HOUR)
    return write(log_of(added(0, *gpu_nodes(1)), *lives, until(3 * HOUR)))


QUOTAS = "teams: {quotas: [{name: speech, namespaces: [b], min: {gpu: 8}}]}"


def test_every_column_is_shown_by_the_teams_that_a_policy_names(sweep, write):
    result = topostream.compare(sweep, {"default": Policy(), "quotas": write(QUOTAS, "quotas.yaml")})
    figures = {
        each.name: [(team.name, team.guaranteed_waits.max_seconds, team.evictions) for team in each.teams]
        for each in result.columns
    }

    assert figures["recorded"] == figures["default"] == [("a", 0, {}), ("speech", HOUR, {})]
    assert figures["quotas"] == [("a", 0, {"reclaim": 1}), ("speech", 30, {})]
    assert [each.evictions for each in result.columns] == [0, 0, 1]
    assert [note.split()[0] for note in result.notes if "the teams and guarantees of quotas" in note] == [
        "recorded",
        "default",
    ]


def test_compare_prints_the_teams(sweep, write):
    output = command("compare", sweep, "--policy", write(QUOTAS, "quotas.yaml")).stdout
    tables = {title: lines for title, *lines in (part.splitlines() for part in output.split("\n\n"))}

    assert tables["GPU-hours by team"][2].split() == ["speech", "8", "15.9"]
    assert tables["Evictions by team, and the GPU-hours that those pods had run"][1].split() == [
        *("a", "-", "1", "reclaim", "(8.1)")
    ]


def test_one_team_adds_nothing(write):
    log = write(log_of(added(0, *gpu_nodes(1), quota("a", 4), job("a", "x"), job("web", "y", 0)), until(HOUR)))

    assert "team" not in command("compare", log).stdout
    assert json.loads(command("compare", log, "--json").stdout)["columns"][0]["teams"] == []


def test_a_quota_is_deleted_on_time_although_its_pods_run_late(write):
    first, second = job("a", "x", 4), job("a", "y", 4)
    events = deleted(100, quota("a")), deleted(1000, first, second), until(2000)
    log, starts = write(log_of(added(0, *gpu_nodes(1), quota("a", 4, 4), first, second), *events)), []

    topostream.compare(log, {"p": Policy()}, on_decision=lambda name, each: starts.append((name, each.type, each.time)))

    assert [(name, time[14:19]) for name, kind, time in starts if kind == "reserve"] == [("p", "00:00"), ("p", "01:40")]
