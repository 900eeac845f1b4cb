"""What planning 512 pods as a gang costs, against placing them one by one, on 5,000 nodes."""

import gc
import sys
import time
from random import Random
from statistics import median

from streams.allocation import Engine
from streams.model.pod import read_pod
from streams.model.policy import Policy
from tests.support.jobs import BLOCK, SPINE, away_from, gang, gathered, network, term
from tests.support.objects import GPU, RDMA, SAME_PCIE, VF, device, node, pod, running
from tests.support.scenario import Cluster, preempted
from topostream.cli import collect_seldom

NODES, MEMBERS, ROUNDS = 5000, 512, 3
BLOCK_SIZE, SPINE_SIZE = 50, 1000
NAMES = [f"node-{number:04}" for number in range(NODES)]
SHAPES = {
    "8 GPUs, VFs": ({GPU: 8, RDMA: 1}, SAME_PCIE | VF),
    "2 GPUs, VF": ({GPU: 2, RDMA: 1}, SAME_PCIE | VF),
    "1 GPU": ({GPU: 1}, {}),
}
GANGS = {
    "by default": ({}, {}),
    "one spine": (gathered(SPINE), {}),
    "multiples of 8": (gathered(BLOCK, "PreferGather", podCountMultiple=8), {}),
    "one to a node": (gathered(SPINE), {"labels": {"app": "job"}, "affinity": away_from(term("job"))}),
}


def servers():
    yield network()
    for number, name in enumerate(NAMES):
        yield node(name, labels={"block": f"b{number // BLOCK_SIZE}", "spine": f"s{number // SPINE_SIZE}"})
        yield device(name, vfs=4)


def cluster_events():
    """Three nodes in ten have a pod on some of their GPUs."""
    rng, items = Random(1), list(servers())
    for name in NAMES:
        if rng.random() < 0.3:
            gpus = rng.sample(range(8), rng.choice([1, 2, 4]))
            items.append(running(f"on-{name}", name, gpus=gpus, share=rng.choice([50, 100])))
    state = Cluster(*items).engine.state
    rows, pods = (each.row for each in state.ledger.existing_nodes()), (each.pod for each in state.pods.values())
    return [*state.objects.by_uid.values(), *rows, *pods]


def seconds(cluster, pods):
    """From the first pod's event to the last reserve, on an engine that has the nodes but has scored none."""
    engine, events = Engine(Policy()), [read_pod(each) for each in pods]
    for event in cluster:
        engine.apply(event)
    engine.tick(0)
    gc.collect()
    started, decisions = time.perf_counter(), []
    for event in events:
        engine.apply(event)
    while engine.busy:
        decisions += engine.tick(0)
    taken = time.perf_counter() - started
    if [each.type for each in decisions] != ["reserve"] * MEMBERS:
        sys.exit(f"not all were placed: {decisions[-1]}")
    return taken


def preempting():
    """Seconds for one pod, and then for a gang within one spine, where four pods fill each node."""
    pairs = (
        running(f"{number}-{first}", name, gpus=[first, first + 1])
        for number, name in enumerate(NAMES)
        for first in (0, 2, 4, 6)
    )
    cluster = Cluster(*servers(), *pairs)
    for pods in (
        [pod("one", {GPU: 8}, priority=1)],
        gang("job", MEMBERS, {GPU: 8}, settings=gathered(SPINE), priority=1),
    ):
        started = time.perf_counter()
        victims = preempted(cluster.add(*pods))
        print(f"{len(pods)} preempting {len(victims):,}: {time.perf_counter() - started:.2f} s")


def main():
    collect_seldom()
    cluster = cluster_events()
    for shape, (asked, annotations) in SHAPES.items():
        singles = [pod(f"job-{rank}", asked, annotations) for rank in range(MEMBERS)]
        for name, (settings, options) in GANGS.items():
            members = gang("job", MEMBERS, asked, settings=annotations | settings, **options)
            rounds = [(seconds(cluster, singles), seconds(cluster, members)) for _ in range(ROUNDS)]
            alone, together = map(median, zip(*rounds, strict=True))
            ratio = median(planned / single for single, planned in rounds)
            print(f"{shape:12} {name:15} singles {alone:.3f} s, gang {together:.3f} s: {ratio:.2f} times")
    preempting()


if __name__ == "__main__":
    main()
