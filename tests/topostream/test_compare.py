"""Policies side by side, with figures worked out by hand."""

import json

import pytest

import topostream
from streams.model.policy import Policy
from tests.support.command import EXAMPLES
from tests.support.command import topostream as command
from tests.support.jobs import POD_GROUP, claim, mounting, pod_group, volume
from tests.support.logs import added, deleted, life, log_of, until
from tests.support.moves import settings
from tests.support.objects import GPU, changed, event, json_lines, owned, pod, replica, running, server


def ran(name, on="a", **options):
    return changed(running(name, on, **options), "spec.schedulerName", "koord-scheduler")


@pytest.fixture
def compared(write):
    def compared(*groups, afresh=False, **policies):
        result = topostream.compare(write(log_of(*groups)), policies or {"ours": Policy()}, afresh=afresh)
        return {each.name: each for each in result.columns}

    return compared


def waits(column):
    return {size: (each.pods, each.never_started, each.waits.max_seconds) for size, each in column.sizes.items()}


def test_the_record_is_a_column_of_its_own(compared):
    """Its scheduler spread two small pods, and so kept the large one waiting until one of them ended."""
    columns = compared(
        added(0, *server("a", "gn gn"), *server("b", "gn gn")),
        life(ran("x", "a", gpus=[0], nics=[1]), 0, 10, 60),
        life(ran("y", "b", gpus=[0]), 0, 10),
        life(ran("big", "a", gpus=[0, 1]), 20, 60),
        until(100),
    )
    recorded, ours = columns.values()

    assert (list(columns), recorded.recorded, ours.recorded) == (["recorded", "ours"], True, False)
    assert waits(recorded) == {"1 GPU": (2, 0, 10), "2 GPUs": (1, 0, 40)}
    assert waits(ours) == {"1 GPU": (2, 0, 0), "2 GPUs": (1, 0, 0)}
    assert (recorded.alignment, ours.alignment) == ({"numa": 1}, {"pcie": 1})
    assert (recorded.gpu_mean_percent, ours.gpu_mean_percent) == ((50 + 90 + 80) / 4, (50 + 100 + 160) / 4)
    assert (recorded.free_nodes_mean, ours.free_nodes_mean) == (0.2, 0.2)


def test_a_pod_that_starts_later_runs_just_as_long(compared):
    """The record has both on one GPU. With its recorded end, y would run for 5 s and not 35."""
    columns = compared(
        added(0, *server("a", "g")),
        life(ran("x", gpus=[0]), 0, 0, 40),
        life(ran("y", gpus=[0]), 10, 10, 45),
        life(ran("z", gpus=[0]), 50, 50, 60),
        until(100),
    )

    assert columns["ours"].gpu_mean_percent == 40 + 35 + 10
    assert columns["ours"].sizes["1 GPU"].waits.mean_seconds == pytest.approx((0 + 30 + 25) / 3, abs=0.01)


def test_a_pod_outlives_its_recorded_end_and_its_namesake_waits_for_it(compared):
    first = ran("y", gpus=[0])
    columns = compared(
        added(0, *server("a", "g")),
        life(ran("x", gpus=[0]), 0, 0, 40),
        life(first, 1, 1, 11),
        life(first, 20, 20, 30),
        until(100),
    )

    assert waits(columns["ours"]) == {"1 GPU": (3, 0, 39)}
    assert columns["ours"].gpu_mean_percent == 60


def test_without_bindings_a_pod_runs_from_its_arrival_to_its_end(compared):
    x, y = pod("x", {GPU: 1}), pod("y", {GPU: 1})
    columns = compared(added(0, *server("a", "g"), x), added(10, y), deleted(20, y), deleted(30, x), until(100))

    assert list(columns) == ["ours"]
    assert (columns["ours"].gpu_mean_percent, waits(columns["ours"])) == (40, {"1 GPU": (2, 0, 20)})


def test_a_pod_that_never_starts_waits_to_the_end(compared):
    columns = compared(added(0, *server("a", "g")), added(10, pod("big", {GPU: 2})), until(100))

    assert (waits(columns["ours"]), columns["ours"].waiting_end) == ({"2 GPUs": (1, 1, 90)}, 1)


@pytest.mark.parametrize(("has_controller", "is_seen_pending"), [(True, True), (False, True), (True, False)])
def test_a_victim_runs_for_the_rest_of_its_time(compared, has_controller, is_seen_pending):
    low, high = ran("low", gpus=[0], terminationGracePeriodSeconds=0), ran("high", gpus=[0], priority=9)
    low = owned(low, "job") if has_controller else low
    lives = life(low, 0, 0, 50) if is_seen_pending else added(0, low) + deleted(50, low)
    events = added(0, *server("a", "g")), lives, life(high, 10, 50, 70), until(100)
    columns = compared(*events, ours=Policy(), gentle=Policy(preemption=False))

    assert [each.evictions for each in columns.values()] == [0, 1, 0]
    assert [each.gpu_mean_percent for each in columns.values()] == [70, 70, 70]
    assert [each.sizes["1 GPU"].waits.max_seconds for each in columns.values()] == [40, 20, 40]


def test_a_pod_that_was_bound_as_it_came_has_waited_nothing(compared):
    columns = compared(added(0, *server()), life(ran("x", gpus=[0]), 5, 5), life(ran("y", gpus=[1]), 5, 7, 7), until(9))

    assert [waits(each) for each in columns.values()] == [{"1 GPU": (2, 0, 2)}, {"1 GPU": (2, 0, 0)}]


@pytest.mark.parametrize(
    ("upset", "percent"), [(deleted(20, *server("a", "g")), 66.67), (added(20, ran("z", gpus=[0])), 80)]
)
def test_a_pod_whose_room_the_log_takes_away_is_placed_again(compared, upset, percent):
    columns = compared(
        added(0, *server("a", "g"), *server("b", "g")), life(ran("x", "b", gpus=[0]), 0, 0, 80), upset, until(100)
    )

    assert [(each.gpu_mean_percent, each.displaced) for each in columns.values()] == [(percent, 0), (percent, 1)]


@pytest.mark.parametrize(
    ("objects", "options"),
    [
        ([pod_group("job", 1)], {"labels": {POD_GROUP: "job"}}),
        ([claim("data", volume="v"), volume("v", of="data")], {"volumes": mounting("data")}),
    ],
)
def test_what_a_late_pod_needs_is_kept_for_it(compared, objects, options):
    lives = life(ran("x", gpus=[0]), 0, 0, 40), life(ran("y", gpus=[0], **options), 1, 1, 11)
    columns = compared(added(0, *server("a", "g"), *objects), *lives, deleted(12, *objects), until(100))

    assert (columns["ours"].gpu_mean_percent, waits(columns["ours"])) == (50, {"1 GPU": (2, 0, 39)})


def test_without_nodes_it_says_so(write):
    assert "no nodes" in topostream.compare(write(json_lines(pod("x"))), {"ours": Policy()}).notes[0]


def test_recorded_evictions(compared):
    victim = ran("x", gpus=[0])
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    ending = [event(changed(victim, "status.conditions", [condition]), "DELETED", 9)]

    assert compared(added(0, *server()), life(victim, 0, 1), ending)["recorded"].evictions == 1


def test_a_dry_run_moves_nothing(compared):
    victim = replica("x", gpus=[0])
    events = added(0, *server("a", "gg"), *server("b", "g"), victim), added(1, pod("big", {GPU: 2})), until(600)
    columns = compared(*events, on=Policy(descheduler=settings()), dry=Policy(descheduler=settings(dry_run=True)))

    assert [(each.evictions, each.waiting_end) for each in columns.values()] == [(1, 0), (0, 1)]


def test_afresh_repacks_a_dump(write):
    path = write(json_lines(*server("a"), *server("b"), ran("x", "a", gpus=[0]), ran("y", "b", gpus=[0])))
    kept, afresh = (topostream.compare(path, {"ours": Policy()}, afresh=each).columns for each in (False, True))

    assert [each.free_nodes_end for each in kept] == [0, 0]
    assert [each.free_nodes_end for each in afresh] == [0, 1]


def test_columns_are_named_for_their_files_and_standard_input_serves_them_all(write):
    day, policy = EXAMPLES / "day.jsonl", write("packing: spread", "wide.yaml")
    result = command(
        "compare", "-", "--policy", policy, "--policy=spread", "--policy=default", "--json", input=day.read_text()
    )
    wide, spread, default = json.loads(result.stdout)["columns"]

    assert (wide["name"], wide | {"name": "spread"}) == ("wide", spread)
    assert default["sizes"] != spread["sizes"]


def test_a_bad_line_is_reported_once(write):
    result = command(
        "compare", write(json_lines(*server()) + "{\n" + json_lines(pod("p"))), "--policy=spread", "--policy=binpack"
    )

    assert (result.returncode, result.stderr.count("warning:")) == (0, 1)
