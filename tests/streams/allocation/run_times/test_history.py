"""What is learnt from the pods that end."""

import pytest

from streams.allocation.run_times import learning
from streams.allocation.run_times.history import run_kind
from streams.model.instants import SECOND
from streams.model.pod import read_pod
from tests.support.objects import GPU, changed, node, owned, pod
from tests.support.scenario import Cluster
from tests.support.timed import teach, timed


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("nightly-29123456", "nightly-29124896", True),
        ("train-x7k2p", "train-bqzrt", True),
        ("sweep-3f9a1c-worker-0", "sweep-77be02-worker-12", True),
        ("run7", "run12", True),
        ("train-1", "evaluate-1", False),
        ("llama-7b", "llama-70b", False),
    ],
)
def test_names_of_one_kind_differ_only_in_serials(one, other, are_alike):
    assert (run_kind(read_pod(timed(one))) == run_kind(read_pod(timed(other)))) == are_alike


@pytest.mark.parametrize("other", [timed("x", 2), timed("x", namespace="theirs"), owned(timed("x"), "y", "Job")])
def test_requests_namespaces_and_controllers_tell_kinds_apart(other):
    assert run_kind(read_pod(timed("x"))) != run_kind(read_pod(other))


def lengths(cluster):
    return [run.length // SECOND for each in cluster.engine.state.run_times.histories.values() for run in each.runs]


def test_the_last_eight_runs_are_kept():
    teach(cluster := Cluster(node(room={GPU: 1})), "x", *range(10, 110, 10))

    assert lengths(cluster) == list(range(30, 110, 10))


def test_a_pod_that_fails_is_evicted_never_starts_or_serves_without_gpus_teaches_nothing():
    failing, service = timed("failing"), owned(pod("service", {"cpu": 1}), "web")
    cluster = Cluster(node(room={GPU: 2}), failing, service, timed("victim", priority=-1), waiting := timed("x", 4))
    cluster.add(timed("urgent", priority=9))
    cluster.wait(100)
    cluster.modify(changed(failing, "status.phase", "Failed"))
    cluster.delete(service, waiting)

    assert lengths(cluster) == []


def test_the_runs_of_a_service_are_kept_but_predict_nothing():
    cluster = Cluster(node(room={GPU: 2}))
    for number in range(4):
        cluster.add(item := owned(timed(f"web-{number}"), "web"))
        cluster.wait(99)
        cluster.delete(item)
    cluster.add(owned(timed("web-9"), "web"), owned(timed("web-10"), "web", "Job"))

    assert lengths(cluster) == [100] * 4
    assert len(cluster.engine.state.ledger.residents) == 2
    assert not cluster.engine.state.run_times.ends


def test_the_kinds_that_ran_longest_ago_are_forgotten(monkeypatch):
    monkeypatch.setattr(learning, "MOST_KINDS", 3)
    monkeypatch.setattr(learning, "_FORGOTTEN_AT_ONCE", 1)
    cluster = Cluster(node(room={GPU: 1}))
    for length, stem in enumerate("dcba", 10):
        teach(cluster, stem, length)

    assert lengths(cluster) == [12, 13]
