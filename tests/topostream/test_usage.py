"""Use by team, with figures worked out by hand."""

import csv
import json
from collections import Counter

import pytest

import topostream
from streams.allocation import team_statuses
from streams.model.instants import SECOND
from streams.model.policy import Policy
from streams.model.quota_resources import GPUS, ONE_GPU
from streams.replay.metering.meter import TeamMeter
from tests.support import dra
from tests.support.command import EXAMPLES
from tests.support.command import topostream as command
from tests.support.job_workloads import job_instants
from tests.support.logs import added, at, deleted, life, log_of, modified, stamp, until
from tests.support.objects import GPU, MODEL, PERCENT, changed, device, node, pod
from tests.support.pipeline import Pipeline, refuse
from tests.support.properties import run
from tests.support.teams import QUOTA, gang_of, gpu_nodes, job, jobs, queue, quota
from topostream.team_usage import team_usages

HOUR = 3600


def bound(team, name, gpus=1, on="n0", **options):
    return job(team, name, gpus, nodeName=on, **options)


def teams_policy(*quotas, **more):
    return Policy.model_validate({"teams": {"quotas": quotas}} | more)


@pytest.fixture
def used(write):
    def used(*groups, **options):
        return topostream.usage(write(log_of(*groups)), **options)

    return used


def by_name(result):
    return {each.name: each for each in result.teams}


def hours(result):
    return {each.name: (each.guaranteed_gpu_hours, each.borrowed_gpu_hours) for each in result.teams}


def test_without_quotas_each_namespace_with_gpu_pods_is_a_team(write):
    events = life(bound("a", "x", 2), 0, HOUR, 3 * HOUR), life(bound("b", "y"), 0, 0), life(bound("web", "z", 0), 0, 0)
    log = write(log_of(added(0, *gpu_nodes(1)), *events, until(5 * HOUR)))

    result = json.loads(command("usage", log, "--json").stdout)

    assert [(each["name"], each["gpu_hours"]) for each in result["teams"]] == [("a", 4), ("b", 5)]
    assert (result["gpu_hours"], result["replayed"], result["teams"][0]["waits"]["max_seconds"]) == (9, False, HOUR)


def test_a_log_without_bindings_is_replayed_and_a_late_pod_ends_when_the_log_says(used):
    first, second = job("a", "x", 8), job("b", "y", 8)

    result = used(added(0, *gpu_nodes(1), first), added(1, second), deleted(HOUR, first), deleted(3 * HOUR, second))

    assert (result.replayed, hours(result)) == (True, {"a": (0, 8), "b": (0, 16)})
    assert "one that starts late runs for less" in result.notes[0]


def test_a_policy_supplies_teams_and_only_a_replay_holds_them_to_its_limits(used):
    day = added(0, *gpu_nodes(1)), life(bound("a", "x", 4), 0, 0, HOUR), life(bound("b", "y", 4), 0, 0, HOUR)
    policy = teams_policy({"name": "ml", "namespaces": ["a", "b"], "min": {"gpu": 4}, "max": {"gpu": 4}})

    as_it_was, replayed = (used(*day, until(5 * HOUR), policy=policy, replay=each) for each in (False, True))

    assert (hours(as_it_was), as_it_was.teams[0].waits.max_seconds) == ({"ml": (4, 4)}, 0)
    assert (hours(replayed), replayed.teams[0].waits.max_seconds) == ({"ml": (8, 0)}, HOUR)


def test_the_guarantee_is_the_one_that_applied_at_each_moment(used):
    """It is 2, then 6, then 3 when the pool halves under guarantees of 16, and none once the quota is deleted."""
    result = used(
        added(0, *gpu_nodes(2), quota("a", 2), quota("b", 10), bound("a", "x", 8)),
        modified(HOUR, quota("a", 6)),
        deleted(2 * HOUR, gpu_nodes(2)[1]),
        deleted(3 * HOUR, quota("a")),
        until(4 * HOUR),
    )

    assert hours(result) == {"a": (2 + 6 + 3, 6 + 2 + 5 + 8), "b": (0, 0)}
    assert [(each.guarantee_mean, each.guarantee_end) for each in result.teams] == [(11 / 4, 0), (33 / 4, 8)]


def test_a_parent_is_not_counted_twice(used):
    quotas = quota("ml", 8), quota("a", 2, parent="ml"), quota("b", 4, parent="ml")
    pods = bound("a", "x", 3), bound("b", "y", 1), bound("ml", "z", 4)

    result = used(added(0, *gpu_nodes(1), *quotas, *pods), until(HOUR))

    assert list(hours(result).items()) == [("ml", (2, 2)), ("a", (2, 1)), ("b", (1, 0))]
    assert [(each.parent, each.gpu_hours_with_children) for each in result.teams] == [(None, 8), ("ml", 3), ("ml", 1)]
    assert result.gpu_hours == sum(each.gpu_hours for each in result.teams) == 8


@pytest.mark.parametrize(
    ("least", "expected"),
    [
        ({GPU: 4}, [("A100", 1, 1), ("H100", 3, 3)]),
        ({"gpu.topostream/H100": 4}, [("A100", 0, 2), ("H100", 4, 2)]),
        ({"gpu.topostream/H100": 4, GPU: 5}, [("A100", 1, 1), ("H100", 4, 2)]),
    ],
)
def test_by_model(used, least, expected):
    nodes = [node(model, labels={MODEL: model}, room={GPU: 8}) for model in ("A100", "H100")]

    result = used(
        added(0, *nodes, quota("a", least), bound("a", "x", 2, "A100"), bound("a", "y", 6, "H100")), until(HOUR)
    )

    assert [(each.model, each.guaranteed_gpu_hours, each.borrowed_gpu_hours) for each in result.models] == expected


def test_a_pod_keeps_its_model_when_its_node_is_deleted_first(used):
    server = node("n0", labels={MODEL: "H100"}, room={GPU: 8})

    result = used(added(0, server, bound("a", "x")), deleted(HOUR, server), until(2 * HOUR))

    assert [(each.model, each.gpu_hours) for each in result.models] == [("H100", 2)]


def test_an_unlimited_guarantee_is_the_pool(used):
    unlimited = queue("scheduling.run.ai/v2", "a", resources={"gpu": {"quota": -1, "limit": -1}})

    result = used(added(0, *gpu_nodes(1), unlimited), added(HOUR, gpu_nodes(2)[1]), until(2 * HOUR))

    assert result.teams[0].guarantee_mean == 12


def test_each_pool_has_its_own_teams(used):
    nodes = [node(pool, labels={"pool": pool}, room={GPU: 8}) for pool in "pq"]
    pods = bound("a", "x", 2, "p"), bound("a", "y", 3, "q")

    result = used(
        added(0, *nodes, quota("a", 8, labels={"pool": "p"}), *pods), until(HOUR), policy=Policy(pool_label="pool")
    )

    assert [(each.pool, each.guaranteed_gpu_hours, each.gpu_hours) for each in result.teams] == [
        ("p", 2, 2),
        ("q", 0, 3),
    ]


def test_a_share_counts_as_its_part(used):
    result = used(added(0, node(), device(), job("a", "x", {PERCENT: 25})), until(2 * HOUR))

    assert result.gpu_hours == 0.5


def test_a_shared_claim_counts_once_and_outlasts_its_first_pod(write):
    """One column of the comparison gets its teams from the other's policy."""
    first, second = (dra.with_claims(pod(name), "shared") for name in "xy")
    cluster = *dra.dra_server(), dra.gpu_class(), dra.resource_claim("shared", dra.gpus(2))

    log = write(log_of(added(0, *cluster, first, second), deleted(HOUR, first), until(3 * HOUR)))

    columns = topostream.compare(log, {"a": Policy(), "b": teams_policy({"name": "default"}, {"name": "idle"})}).columns

    assert [topostream.usage(log).gpu_hours, *(each.teams[0].gpu_hours for each in columns)] == [6, 6, 6]


def test_periods_add_up_to_the_whole():
    def figures(**period):
        teams = topostream.usage(EXAMPLES / "teams.jsonl", **period).teams
        return [figure for each in teams for figure in (each.gpu_hours, each.borrowed_gpu_hours, len(each.evictions))]

    cut = at(2 * HOUR + 7)
    before, after = figures(end=cut), figures(start=cut)

    assert before[0] == pytest.approx(22 * (HOUR + 7) / HOUR)
    assert list(map(sum, zip(before, after, strict=True))) == pytest.approx(figures())


def test_a_period_has_the_pods_that_waited_in_it(used):
    pods = life(bound("a", "early"), 0, 10), life(bound("a", "across"), 0, 150), life(bound("a", "late"), 190, 250)

    (team,) = used(added(0, *gpu_nodes(1)), *pods, start=at(100), end=at(200)).teams

    assert (team.pods, team.never_started, team.waiting_end, team.waits.mean_seconds) == (2, 1, 1, (150 + 10) / 2)


def test_a_period_is_cut_to_the_input(used):
    result = used(added(10, *gpu_nodes(1), bound("a", "x")), until(20), start=at(0), end=at(30))

    assert (result.start, result.end) == (stamp(10), stamp(20))
    assert "The input covers only this part of the period." in result.notes


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--from", "2027-01-01T00:00:00Z"), "the input ends at 2026-01-01T12:00:00Z, and the period starts after it"),
        (("--to", stamp(0)), "the input starts at 2026-01-01T00:00:00Z, and the period ends before it"),
        (("--from", stamp(9), "--to", stamp(8)), "which is not after its start"),
        (("--to", "noon"), "--to must be a time such as"),
        (("--json", "--csv"), "give --json or --csv, not both"),
        (("--since", "1h"), "--since goes with --data or --kafka"),
    ],
)
def test_bad_options(options, said):
    result = command("usage", EXAMPLES / "teams.jsonl", *options)

    assert (result.returncode, result.stdout, said in result.stderr) == (2, "", True)


def test_a_dump_on_standard_input_gives_what_is_in_use():
    dump = {"kind": "List", "items": [*gpu_nodes(1), quota("a", 2), bound("a", "x", 3), job("a", "y")]}

    lines = [line.split() for line in command("usage", "-", input=json.dumps(dump)).stdout.splitlines()]

    assert lines[4:6] == [["team", "GPUs", "pods", "waiting", "guarantee", "borrowed"], ["a", "3", "1", "2", "1"]]


def test_only_the_pods_that_fit_the_guarantee_together_are_within_it(used):
    cluster = *gpu_nodes(4), quota("a", 3), quota("b", 8), quota("c", 16)
    pods = *jobs("a", 5), *gang_of("b", "g", 2), *gang_of("c", "g", 2)

    result = used(added(0, *cluster, *pods), until(60))

    assert [(each.pods, each.guaranteed_pods) for each in result.teams] == [(5, 3), (2, 0), (2, 2)]


def test_a_reclaim_costs_the_victims_work_and_its_wait_goes_on(used):
    borrower, owner = job("a", "x", 8, kind="Job"), job("b", "y", 8)

    result = used(
        added(0, *gpu_nodes(1), quota("b", 8), borrower),
        added(HOUR - 30, owner),
        deleted(2 * HOUR, owner),
        deleted(3 * HOUR, borrower),
        until(4 * HOUR),
    )
    a, b = result.teams

    assert (a.evictions, a.lost_gpu_hours, a.gpu_hours) == ({"reclaim": 1}, {"reclaim": 8}, 16)
    assert (a.pods, a.waits.max_seconds, b.guaranteed_waits.max_seconds) == (1, HOUR, 30)


def test_recorded_evictions_have_the_reason_of_their_condition(used):
    def evicted(name, reason):
        condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
        return changed(bound("a", name, 2), "status.conditions", [condition])

    ends = evicted("x", "PreemptionByScheduler"), evicted("y", "EvictionByEvictionAPI"), bound("a", "z")

    (team,) = used(added(0, *gpu_nodes(1), *(bound("a", name, 2) for name in "xyz")), deleted(HOUR, *ends)).teams

    assert team.lost_gpu_hours == {"eviction-api": 2, "preempt": 2}


def reclaiming_pipeline():
    pipeline = Pipeline()
    pipeline.publish("ADDED", *gpu_nodes(1), quota("b", 8), job("a", "x", 8))
    pipeline.run()
    pipeline.publish("MODIFIED", bound("a", "x", 8))
    pipeline.publish("ADDED", job("b", "y", 8))
    assert "reclaimed" in pipeline.run(HOUR - 10)[0]
    return pipeline


def journal_of(pipeline, write):
    pipeline.publish("ADDED", pod("last"))
    pipeline.run(HOUR)
    return write(b"".join(pipeline.journal()))


def test_a_journal_is_counted_as_it_happened_under_any_policys_teams(write):
    pipeline = reclaiming_pipeline()
    pipeline.publish("DELETED", bound("a", "x", 8))
    pipeline.run(10)
    journal = journal_of(pipeline, write)
    policy = teams_policy({"name": "b", "namespaces": ["a", "b"], "min": {"gpu": 2}})

    own, regrouped = topostream.usage(journal), by_name(topostream.usage(journal, policy=policy))["b"]

    assert (own.replayed, hours(own)) == (False, {"a": (0, 8), "b": (8, 0)})
    assert (own.teams[0].lost_gpu_hours, own.teams[1].guaranteed_waits.max_seconds) == ({"reclaim": 8}, 10)
    assert (regrouped.gpu_hours, regrouped.guaranteed_gpu_hours, regrouped.evictions) == (16, 4, {"reclaim": 1})


def test_a_refused_eviction_loses_nothing(write):
    pipeline = reclaiming_pipeline()
    pipeline.publish("DELETED", job("b", "y", 8))
    refuse(pipeline, "a-x")
    pipeline.run()
    pipeline.publish("DELETED", bound("a", "x", 8))

    assert by_name(topostream.usage(journal_of(pipeline, write)))["a"].evictions == {}


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=cmd|'/c calc'!A0", "'=cmd|'/c calc'!A0"),
        ("+1", "'+1"),
        ("-2+3", "'-2+3"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;=1", "a;'=1"),
        ("\t=1\n=2", "\\t=1\\n=2"),
        ("007", "'007"),
        ('3d-vision, "x"', '3d-vision, "x"'),
    ],
)
def test_a_name_stays_text_in_a_spreadsheet(used, name, cell):
    policy = teams_policy({"name": name}, {"name": "a", "parent": name})

    result = used(added(0, *gpu_nodes(1), bound("a", "x")), until(HOUR), policy=policy)
    parent, child = csv.DictReader(result.to_csv().splitlines())

    assert (parent["name"], child["parent"], child["gpu_hours"], result.teams[0].name) == (cell, cell, "1.0", name)


def test_csv_has_a_column_for_each_model_and_reason():
    result = command("usage", EXAMPLES / "teams.jsonl", "--csv")
    research, serving, _ = csv.DictReader(result.stdout.splitlines())

    assert (research["gpu_hours[A100]"], research["evictions[reclaim]"]) == ("72.0", "5")
    assert (serving["gpu_hours[A100]"], serving["evictions"]) == ("0", "0")
    assert result.stderr.startswith("note: The input has no bound pod")


def test_the_report_plots_each_team_with_its_guarantee(used, tmp_path):
    """The plot is 520 by 150, and its axis goes up to 4 GPUs."""
    used(
        added(0, *gpu_nodes(1), quota("a", 2)), added(HOUR, bound("a", "x", 4)), until(2 * HOUR), report=tmp_path / "r"
    )
    page = (tmp_path / "r").read_text()

    assert "<figcaption>GPUs of a<" in page
    assert 'd="M0.0 150.0H260.0V0.0H520.0V0.0"' in page
    assert 'd="M0.0 75.0H260.0V75.0H520.0V75.0"' in page


def test_a_pod_changes_team_when_the_quota_that_it_names_appears(used):
    named = bound("a", "x", labels={QUOTA + "name": "b"})

    result = used(added(0, *gpu_nodes(1), named), added(HOUR, quota("b", 1)), until(3 * HOUR))

    assert hours(result) == {"a": (0, 1), "b": (2, 0)}


@pytest.mark.parametrize("seed", range(4))
def test_following_the_changes_equals_counting_everything_at_each_instant(seed):
    """The second meter has only the rows of the run, as when another policy supplies the teams."""
    quotas = {"name": "all", "min": {"gpu": 9}}, {"name": "default", "parent": "all", "min": {"gpu": 9}}
    policy, expected, latest = teams_policy(*quotas), Counter(), None
    meters = TeamMeter(), TeamMeter(teams_of=policy)
    for engine, instant in run(job_instants(seed), policy):
        if latest:
            passed = (instant.time - latest[0]) / (HOUR * SECOND * ONE_GPU)
            expected.update(all=passed * latest[1], guaranteed=passed * min(latest[1:]))
        for meter in meters:
            meter.add(engine, instant)
        team = team_statuses(engine.state)[-1]
        latest = instant.time, team.used.get(GPUS, 0), team.guarantee.get(GPUS, 0)
    (parent, child), regrouped = map(team_usages, meters)

    assert (parent, child) == regrouped
    assert 0 < child.guaranteed_gpu_hours == pytest.approx(expected["guaranteed"], abs=1e-6)
    assert child.gpu_hours == parent.gpu_hours_with_children == pytest.approx(expected["all"], abs=1e-6)
