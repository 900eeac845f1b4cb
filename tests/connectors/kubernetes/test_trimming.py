"""What `record` writes is trimmed, and is trimmed again when it is read."""

import pytest

import topostream
from connectors.kubernetes.kinds import trimmed
from streams.model import Policy
from streams.model.evictors import NODE_ANNOTATIONS, POD_ANNOTATIONS
from tests.support.failures import failed
from tests.support.jobs import claim, mounting, network, pod_group, reservation, storage_class, volume
from tests.support.logs import added, deleted, life, log_of
from tests.support.objects import budget, changed, node, running, server, workload_object

PREEMPTED = {"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}
CONDITIONS = [{"type": "Ready", "status": "False"}, PREEMPTED | {"status": "True", "message": "dropped"}]


@pytest.mark.parametrize(
    "item",
    [
        *server(),
        changed(failed(running("x", gpus=[0], volumes=mounting("c"))), "status.conditions", CONDITIONS),
        *(claim("c"), volume("v", on="a", of="c"), storage_class(zones="x"), network(), pod_group("g", 2)),
        *(reservation("r", running("x", gpus=[0])), budget("b", {"app": "x"}), workload_object("Job", "j")),
    ],
    ids=lambda item: item["kind"],
)
def test_trimming_twice_loses_nothing_more(item):
    assert trimmed(trimmed(item)) == trimmed(item)


@pytest.mark.parametrize(("item", "keys"), [(running("x"), POD_ANNOTATIONS), (node(), NODE_ANNOTATIONS)])
def test_every_protection_is_kept(item, keys):
    annotations = dict.fromkeys(keys, "true")

    assert trimmed(changed(item, "metadata.annotations", annotations))["metadata"]["annotations"] == annotations


@pytest.mark.parametrize("times_trimmed", [0, 1])
@pytest.mark.parametrize(
    ("status", "evictions"), [({"status": "True"}, 1), ({"status": True}, 1), ({}, 1), ({"status": "False"}, 0)]
)
def test_compare_counts_a_recorded_eviction(write, times_trimmed, status, evictions):
    victim = running("x", gpus=[0])
    ending = changed(victim, "status.conditions", [PREEMPTED | status])
    log = log_of(added(0, *server()), life(victim, 0, 1), deleted(9, trimmed(ending) if times_trimmed else ending))

    assert topostream.compare(write(log), {"ours": Policy()}).columns[0].evictions == evictions
