"""Builders of pods whose running time is declared or predicted, and seeded logs of them."""

from random import Random

from tests.support.jobs import gang_settings
from tests.support.objects import GPU, changed, event, node, owned, pod, server
from tests.support.scenario import Cluster, held

MINUTE, HOUR = 60, 3600
KUEUE, SLURM = "kueue.x-k8s.io/max-exec-time-seconds", "slurmjob.slinky.slurm.net/timelimit"


def timed(name, gpus=1, limit=None, annotations=None, **options):
    """It has no grace period, so that its limit is all the time that it takes."""
    options |= {"activeDeadlineSeconds": limit} if limit else {}
    return pod(name, {GPU: gpus}, annotations, **{"terminationGracePeriodSeconds": 0} | options)


def teach(cluster, stem, *lengths, gpus=1):
    """Runs a pod of one kind for each of these times."""
    for number, length in enumerate(lengths):
        cluster.add(item := timed(f"{stem}-{number}", gpus))
        cluster.wait(length - 1)
        cluster.instant(("MODIFIED", changed(item, "status.phase", "Succeeded")))


def timed_log(seed, length=70, liars=0.0, unknown=0.0, priorities=(0,)):
    """Pods and gangs on three nodes. A pod ends when its time is up, whenever it started, so a true limit holds."""
    rng, second, events = Random(seed), 0, {0: []}
    for name in "abc":
        events[0] += (
            event(each, "ADDED", 0) for each in (server(name, "gggg") if seed % 2 else [node(name, room={GPU: 4})])
        )
    for number in range(length):
        second += rng.randint(1, 150)
        gpus, members = rng.choice(((1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (4, 1), (4, 2), (2, 3)))
        life = rng.randint(100, 500) if gpus == 1 and rng.random() < 0.7 else rng.randint(500, 4000)
        limit = life // 4 if rng.random() < liars else life + rng.randint(0, 600)
        stem = "job"
        if rng.random() < unknown:
            stem, limit, gpus, members, life = "cron", None, 1, 1, rng.randint(150, 250) * rng.choice((1,) * 9 + (8,))
        gang = gang_settings(members, name=f"{stem}-{number}") if members > 1 else None
        options = {"priority": rng.choice(priorities), "terminationGracePeriodSeconds": rng.choice((0, 30))}
        for member in range(members):
            item = owned(timed(f"{stem}-{number}-{member}", gpus, limit, gang, **options), f"{stem}-{number}", "Job")
            events.setdefault(second, []).append(event(item, "ADDED", second))
            events.setdefault(second + life, []).append(event(item, "DELETED", second + life))
    return [events[each] for each in sorted(events)]


def nodes(names="a"):
    return [node(name, room={GPU: 4}) for name in names]


def with_a_hold(cluster=None, limit=2 * HOUR, **policy):
    """Three GPUs are idle and held for `big`, behind a pod that ends about 110 minutes from now."""
    cluster = cluster or Cluster(*nodes(), **policy)
    cluster.add(timed("blocker", 1, limit))
    cluster.add(timed("big", 4))
    cluster.wait(10 * MINUTE)
    assert "big" in held(cluster)
    return cluster


def overruns(lines):
    return [line.split()[0] for line in lines if " is ended " in line]
