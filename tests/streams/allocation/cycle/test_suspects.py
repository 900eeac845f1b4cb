"""A retry keeps off the devices on which pods have failed, unless there are no others."""

from collections import Counter
from random import Random

import pytest

from streams.allocation import Diagnosis
from streams.allocation.cycle import suspicion
from streams.model import Policy
from tests.support.failures import failed
from tests.support.job_workloads import job_instants
from tests.support.jobs import BLOCK, fabric, gang, gathered
from tests.support.logs import stamp
from tests.support.moves import blocked_by, descheduled, in_the_way, moves, reasons
from tests.support.objects import (
    FPGA,
    GPU,
    JOINT,
    PERCENT,
    RDMA,
    VF,
    WELL_PLANNED,
    changed,
    event,
    owned,
    pod,
    running,
    server,
)
from tests.support.properties import CAPACITY, claims, decisions_of, decisions_with_restarts, run
from tests.support.scenario import Cluster, placed


def devices_of(decision):
    """Where the pod went: its node, and each device's minor or VF."""
    entries = (entry for listed in decision.devices.values() for entry in listed)
    return decision.node, *(
        entry["extension"]["vfs"][0]["busID"] if "extension" in entry else entry["minor"] for entry in entries
    )


def tries(cluster, count, asked=None, annotations=None, end=failed, job="job"):
    """Runs a Job's pods one after another. Each ends as `end` has it."""
    places = []
    for _ in range(count):
        item = owned(pod(f"try-{len(cluster.decisions)}", asked or {GPU: 1}, annotations), job, "Job")
        cluster.add(item)
        places.append(devices_of(cluster.last))
        cluster.modify(end(item))
    return places


def crashed(item):
    return failed(item, None)


def succeeded(item):
    return changed(item, "status.phase", "Succeeded")


@pytest.mark.parametrize(
    ("layout", "asked", "annotations"),
    [
        ("gggg", {GPU: 1}, None),
        ("gggg", {PERCENT: 25}, None),
        ("nnnn", {RDMA: 100}, None),
        ("ffff", {FPGA: 100}, None),
        ("nn", {RDMA: 1}, VF),
        ("gnn", {GPU: 1, RDMA: 1}, VF | JOINT),
    ],
)
def test_each_retry_gets_another_device(layout, asked, annotations):
    assert len(set(tries(Cluster(*server("a", layout)), 4, asked, annotations))) == 4


def test_the_first_retry_of_a_vf_leaves_its_nic_too():
    assert tries(Cluster(*server("a", "nn")), 2, {RDMA: 1}, VF) == [("a", "0000:00:00.1"), ("a", "0000:01:00.1")]


def test_a_retry_that_needs_a_whole_node_gets_another():
    cluster = Cluster(*server("a", "gg"), *server("b", "gg"))

    assert [place[0] for place in tries(cluster, 4, {GPU: 2})] == ["a", "b", "a", "b"]


def test_the_only_free_device_is_given_though_it_is_suspect():
    assert tries(Cluster(*server("a", "g")), 3) == [("a", 0)] * 3


def test_a_pod_that_cannot_avoid_every_suspect_avoids_some():
    first, second = tries(Cluster(*server("a", "ggg")), 2, {GPU: 2})

    assert (first, 2 in second) == (("a", 0, 1), True)


def test_a_suspect_is_forgotten_after_an_hour():
    cluster = Cluster(*server("a", "gg"))
    tries(cluster, 1)
    cluster.wait(3500)
    assert tries(cluster, 1, end=succeeded) == [("a", 1)]
    cluster.wait(100)

    assert tries(cluster, 1, end=succeeded) == [("a", 0)]
    assert not [key for key in cluster.engine.rows.all() if key.startswith("suspect")]


def test_a_success_clears_it():
    cluster = Cluster(*server("a", "gg"))
    tries(cluster, 1)
    tries(cluster, 1, {GPU: 2}, end=succeeded)

    assert tries(cluster, 1) == [("a", 0)]


def test_crashes_count_from_the_third_and_only_for_their_workload():
    cluster = Cluster(*server("a", "gg"))

    assert tries(cluster, 4, end=crashed) == [("a", 0)] * 3 + [("a", 1)]
    assert tries(cluster, 1, job="other") == [("a", 0)]


@pytest.mark.parametrize(
    "end",
    [
        succeeded,
        lambda item: failed(item, "Evicted"),
        lambda item: failed(item, "OutOfcpu"),
        lambda item: changed(crashed(item), "metadata.deletionTimestamp", stamp(1)),
        lambda item: changed(crashed(item), "status.conditions", [{"type": "DisruptionTarget", "status": "True"}]),
    ],
)
def test_other_ends_blame_no_device(end):
    cluster = Cluster(*server("a", "gg"))

    assert tries(cluster, 4, end=end) == [("a", 0)] * 4
    assert not cluster.engine.state.suspects


@pytest.mark.parametrize(("started", "minor"), [(stamp(0), 1), ("2025-12-01T00:00:00Z", 0)])
def test_a_pod_that_is_first_seen_rejected_counts_once_and_from_its_own_time(started, minor):
    rejected = changed(failed(running("old", gpus=[0])), "status.startTime", started)
    cluster = Cluster(*server("a", "gg"), rejected)
    cluster.modify(rejected)

    assert cluster.add(pod("x", {GPU: 1})) == [f"x -> a gpu {minor}"]
    assert [each.weight for each in cluster.engine.state.suspects.get("a", ())] == [1] * minor


@pytest.mark.parametrize("settings", [None, gathered(BLOCK)])
def test_a_gang_avoids_a_suspect_unless_it_needs_it(settings):
    def nodes_of_a_gang(size):
        cluster = Cluster(*fabric("abc"))
        assert tries(cluster, 1) == [("a", 0)]
        return sorted(placed(cluster.add(*gang("g", size, settings=settings))).values())

    assert (nodes_of_a_gang(2), nodes_of_a_gang(3)) == (["b", "c"], ["a", "b", "c"])


def test_members_that_share_a_node_do_not_swap_to_the_same_device():
    cluster = Cluster(*server("a", "gggg"))
    tries(cluster, 1, {GPU: 2})
    cluster.add(*gang("g", 3))
    minors = {devices_of(each)[1] for each in cluster.decisions[-3:]}

    assert len(minors) == 3
    assert minors > {2, 3}


def test_avoiding_a_nic_does_not_count_against_a_well_planned_label():
    cluster = Cluster(*server("a", "gn gn", labels=WELL_PLANNED))
    tries(cluster, 2, {RDMA: 100})
    tries(cluster, 1, {GPU: 1, RDMA: 100}, JOINT)

    assert cluster.engine.not_well_planned() == set()


def test_no_pod_is_moved_onto_a_suspect():
    rejected = changed(failed(running("old", "b", gpus=[0])), "status.startTime", stamp(0))
    cluster = descheduled(*blocked_by(in_the_way(), rejected))

    assert moves(cluster) + cluster.wait(3500) == []
    assert "suspect" in reasons(cluster)["big"]
    assert "x moves from a to b: defragment for big" in cluster.wait(200)


def test_the_failure_of_another_schedulers_pod_is_dated_though_nothing_else_happens():
    item = running("theirs", gpus=[0])
    cluster = Cluster(*server("a", "gg"), item)
    cluster.modify(failed(item))
    assert cluster.engine.state.suspects
    cluster.wait(3600)

    assert not cluster.engine.state.suspects


def test_a_restored_engine_decides_alike():
    instants = [[event(item, second=0) for item in server("a", "ggnn")]]
    for turn in range(8):
        item = owned(pod(f"try-{turn}", {GPU: 1, RDMA: 1}, VF | JOINT), "job", "Job")
        end = failed(item) if turn % 4 else crashed(item)
        instants += [event(item, second=900 * turn + 1)], [event(end, "MODIFIED", 900 * turn + 60)]
    decisions = decisions_of(instants, Policy())

    assert len({devices_of(each) for each in decisions if each.type == "reserve"}) > 3
    assert decisions_with_restarts(instants, Policy()) == decisions


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(suspicion, "MOST_NODES", 2)
    cluster = Cluster(*(item for name in "abc" for item in server(name, "g")))
    tries(cluster, 12)
    assert len(cluster.engine.state.suspects) == 2

    cluster, sizes = Cluster(*server("a", "g" * 8)), []
    for job in range(10, 22):
        tries(cluster, 1, {GPU: 8}, end=crashed, job=f"job-{job}")
        sizes.append(len(cluster.engine.rows.get("suspect/a")["devices"]))
    assert sizes[-3:] == [64] * 3


@pytest.mark.parametrize("seed", range(6))
def test_among_many_failures_no_device_is_granted_twice_and_no_pod_waits_for_a_suspect(seed):
    rng, held, most_suspects = Random(seed), Counter(), 0

    def with_failure(each):
        is_an_end = each["type"] == "DELETED" and each["object"]["kind"] == "Pod"
        return (
            each | {"type": "MODIFIED", "object": failed(each["object"])} if is_an_end and rng.random() < 0.8 else each
        )

    instants = [list(map(with_failure, events)) for events in job_instants(seed)]
    for engine, instant in run(instants, Policy()):
        for decision in instant.decisions:
            if decision.type in ("reserve", "unreserve"):
                (held.update if decision.type == "reserve" else held.subtract)(dict(claims(decision)))
                assert all(held[key] <= CAPACITY.get(key[-1], 1) for key in held)
        suspects, engine.state.suspects = engine.state.suspects, {}
        assert all(isinstance(engine.try_pod(info.pod), Diagnosis) for info in engine.state.waiting())
        engine.state.suspects, most_suspects = suspects, max(most_suspects, len(suspects))

    assert most_suspects
    assert decisions_with_restarts(instants, Policy()) == decisions_of(instants, Policy())
