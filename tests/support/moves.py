"""Small clusters for the descheduler."""

from datetime import timedelta

from streams.descheduler.rounds import run_round
from tests.support.objects import GPU, changed, pod, replica, server
from tests.support.scenario import Cluster

ALL = ("defragment", "realign", "device-failed")


def settings(*strategies, **more):
    return {"strategies": strategies or ALL, "dry_run": False, "min_runtime": timedelta()} | more


def descheduled(*items, strategies=ALL, **options):
    """A cluster whose first round has run."""
    return Cluster(*items, descheduler=settings(*strategies, **options))


def moves(cluster):
    return [line for line in cluster.opening if " from " in line]


def blocked_by(victim, *more):
    """Node a has `victim` on one of its two GPUs, b has one free GPU, and `big` needs two."""
    return *server("a", "gg"), *server("b", "g"), victim, *more, pod("big", {GPU: 2})


def in_the_way(**options):
    return replica("x", "a", gpus=[0], **options)


def replacement(victim, name):
    """What its controller makes next."""
    metadata = victim["metadata"] | {"name": name, "uid": f"uid-new-{name}", "annotations": {}}
    return changed(victim, "spec.nodeName", None) | {"metadata": metadata, "status": {"phase": "Pending"}}


def reasons(cluster):
    """Why each candidate stays and each pod still waits, by name."""
    result = run_round(cluster.engine, cluster.now, explain=True)
    entries = cluster.engine.state.pods
    return {entries[uid].pod.name: why for uid, why in (result.stays | result.unhelped).items()}


def has_plans(engine):
    return bool(engine.state.victims or engine.state.holds.planned)
