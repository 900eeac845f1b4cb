"""DRA claims. `live` sets topostream beside kube-scheduler, and needs `make servers`. `offline` times the search."""

import argparse
import asyncio
import gc
import tempfile
from collections import defaultdict
from itertools import count, cycle, groupby, islice
from pathlib import Path
from random import Random
from statistics import median
from time import monotonic, process_time

from benchmarks.binding import kube_scheduler, note_binds, topostream
from connectors.kubernetes.api import open_api
from tests.support import dra
from tests.support.claim_cases import PREDICATES
from tests.support.claim_oracle import Oracle, claim_names
from tests.support.hard_claims import EIGHT_ROOTS, HARD, PARENT, asking
from tests.support.objects import EVEN, node
from tests.support.scenario import Cluster
from tests.support.servers.control_plane import ControlPlane

PATIENCE_SECONDS = 60  # without a bind; then the pods that are left count as pending
REPEATS = 7

_names = (f"pod-{number}" for number in count())


def burst(pods):
    """A third each ask for aligned pairs, for as many NICs as GPUs, and for half as many. They average two GPUs."""
    kinds = [
        (gpus, parts)
        for gpus in (1, 1, 2, 2, 4)
        for parts in (dra.pairs(gpus), *([dra.gpus(gpus), dra.nics(nics)] for nics in (gpus, max(1, gpus // 2))))
    ]
    chosen = Random(1).sample(list(islice(cycle(kinds), pods)), pods)
    # kube-scheduler's scores do not see claims, so the CPUs are in proportion to let it pack.
    return [item for gpus, parts in chosen for item in asking(next(_names), [parts], asked={"cpu": 8 * gpus})]


def topostream_on_kafka(kube):
    return topostream(kube, on_kafka=True)


async def times_of_binds(kube, start, pods):
    bound = {}
    async with open_api(str(kube.admin_kubeconfig)) as api, asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(note_binds(api, bound))
        await asyncio.sleep(2)  # The watch's own list is not to compete with the scheduler's.
        started = monotonic()
        start()
        while len(bound) < pods and monotonic() < max(bound.values(), default=started) + PATIENCE_SECONDS:
            await asyncio.sleep(0.1)
        watching.cancel()
    return sorted(each - started for each in bound.values())


def judge(kube, servers):
    """Validates every allocation, and gives the figures that follow from them."""
    claims, pods_on, aligned, invalid, room = kube.objects("ResourceClaim"), defaultdict(list), [], 0, 0
    for item in kube.pods().values():
        pods_on[item["spec"].get("nodeName")].append(item)
    for name, server in servers.items():
        oracle = Oracle([*dra.CLASSES, *server], PREDICATES)
        for item in pods_on[name]:
            (claim,) = (claims[each] for each in claim_names(item))
            oracle.add_claims([claim | {"status": {}}])
            attempt, allocations = oracle.on(item, name), {claim["metadata"]["name"]: claim["status"]["allocation"]}
            if faults := attempt.faults(allocations):
                print(f"{item['metadata']['name']} on {name}: {', '.join(faults)}")
                invalid += 1
            elif "constraints" not in claim["spec"]["devices"]:
                aligned.append(attempt.locality(attempt.picks_in(allocations))[0] == 0)
            oracle.grant(item, allocations)
        *large_claims, large = asking("large", [[dra.gpus(8), dra.nics(8)]])
        oracle.add_claims(large_claims)
        room += oracle.on(large, name).fits()
    figures = {"invalid allocations": invalid, "8-GPU pods that still fit": room}
    return figures | {"% of unconstrained pods aligned": 100 * sum(aligned) / max(1, len(aligned))}


def sitting(scheduler, nodes, pods):
    servers = {name: dra.dra_server(name, room={"cpu": 128}) for name in (f"node-{n}" for n in range(nodes))}
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as kube, scheduler(kube) as start:
        kube.define_kinds()
        kube.create(*dra.CLASSES, *(item for server in servers.values() for item in server), *burst(pods))
        if len(times := asyncio.run(times_of_binds(kube, start, pods))) < 2:
            raise SystemExit(f"{scheduler.__name__} bound {len(times)} of {pods} pods")
        figures = {"binds a second": (len(times) - 1) / (times[-1] - times[0]), "first bind s": times[0]}
        figures |= {"last bind s": times[-1], "pods left pending": pods - len(times)} | judge(kube, servers)
    print(f"{scheduler.__name__:15}", ", ".join(f"{key} {value:.1f}" for key, value in figures.items()), flush=True)
    return figures


def live(nodes, pods, rounds):
    results = [[sitting(each, nodes, pods) for each in (topostream_on_kafka, kube_scheduler)] for _ in range(rounds)]
    for key in results[0][0]:
        ours, theirs = (median(pair[side][key] for pair in results) for side in (0, 1))
        print(f"{key}: {ours:.1f} against {theirs:.1f}")
    ratios = sorted(ours["binds a second"] / theirs["binds a second"] for ours, theirs in results)
    print(f"ratio of binds a second: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    if any(ours["invalid allocations"] for ours, _ in results):
        raise SystemExit("topostream made an invalid allocation")


def renamed(part, prefix):
    """A request, or a constraint on requests."""
    if "name" in part:
        return part | {"name": f"{prefix}-{part['name']}"}
    return part | {"requests": [f"{prefix}-{each}" for each in part.get("requests", ())]}


def decide(cluster, claims, **options):
    """The CPU seconds that a pod takes, and its decision. Its requests have new names, so no earlier search helps."""
    name = next(_names)
    items = asking(name, [[renamed(part, name) for part in parts] for parts in claims], **options)
    cluster.add(*items[:-1])
    gc.collect()
    started = process_time()
    cluster.add(items[-1])
    seconds = process_time() - started
    decision = next(each for each in reversed(cluster.decisions) if each.pod.endswith(f"/{name}"))
    cluster.delete(*reversed(items))
    return seconds, decision


def near_misses():
    """For each: what it is, the slices of a node, and the request and taken devices with which it fits or does not."""

    def laid_out(layout):
        return lambda name: dra.slices(name, layout)

    def partitioned(name):
        return [dra.mig_slice(name, 8)]

    for roots, layout in (8, EIGHT_ROOTS), (4, EVEN):
        eight, seven = dra.pairs(8), dra.pairs(7)
        yield f"8 pairs on {roots} roots, a NIC short", laid_out(layout), (eight, []), (eight, ["nic-7"])
        taken = ["gpu-0", "nic-0"], ["gpu-0", "nic-7"]
        yield f"7 pairs on {roots} roots, a NIC misplaced", laid_out(layout), *((seven, each) for each in taken)
    yield "16 GPUs of 15", laid_out("g" * 15), ([dra.gpus(15)], []), ([dra.gpus(16)], [])
    taken = [f"gpu-{card}-mig-1g-{card % 7}" for card in range(8)]
    small = ([dra.mig("1g.5gb", number), dra.same(PARENT)] for number in (6, 7))
    yield "7 MIG partitions on one GPU, of 6", partitioned, *((parts, taken) for parts in small)
    mixed = [dra.mig("1g.5gb", 2), dra.mig("2g.10gb"), dra.mig("3g.20gb"), dra.same(PARENT)]
    yield "4 mixed MIG partitions on one GPU", partitioned, (mixed, taken[:-1]), (mixed, taken)
    large = ([dra.mig("3g.20gb", 8), dra.mig("2g.10gb", number)] for number in (16, 17))
    yield "25 mixed MIG partitions, of 24", partitioned, *((parts, []) for parts in large)


def time_near_miss(nodes, slices, parts, taken, verdict):
    cluster = Cluster(*dra.CLASSES)
    for name in (f"node-{n}" for n in range(nodes)):
        cluster.add(node(name), *slices(name), *(dra.holding(f"on-{name}", name, *taken) if taken else ()))
    results = [decide(cluster, [parts]) for _ in range(REPEATS)]
    for _, decision in results:
        if decision.type != verdict or "device search gave up" in (decision.rejections or ()):
            raise SystemExit(f"expected a proven {verdict}, not: {decision}")
    return median(seconds for seconds, _ in results)


def offline(nodes):
    print("A near miss against the request that fits, in CPU ms")
    for title, slices, fitting, missing in near_misses():
        for size in 1, nodes:
            fit = time_near_miss(size, slices, *fitting, "reserve")
            miss = time_near_miss(size, slices, *missing, "unschedulable")
            print(
                f"  {title:38} {size:4} nodes {1000 * miss:8.1f} {1000 * fit:8.1f}  ratio {miss / fit:.2f}", flush=True
            )

    print(f"One hard pod on {nodes} nodes whose states differ: CPU seconds, and the ratio to a pod with one device")
    for server, rows in groupby(HARD, key=lambda row: row[0]):
        rng = Random(1)
        cluster = Cluster(*dra.CLASSES, *(item for n in range(nodes) for item in server(rng, f"node-{n}")))
        one = dra.first_available(
            "one", *(dra.choice(f"c{n}", c["metadata"]["name"]) for n, c in enumerate(dra.CLASSES))
        )
        usual = median(decide(cluster, [[one]])[0] for _ in range(3))
        for (_, claims), priority in ((row, priority) for row in rows for priority in (0, 100)):
            seconds, decision = decide(cluster, claims(priority), priority=priority)
            title = claims.__name__.replace("_", " ") + ", may preempt" * bool(priority)
            verdict = ", ".join(decision.rejections or ["placed"])
            print(f"  {title:38} {seconds:6.2f}  ratio {seconds / usual:5.1f}  {verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["live", "offline"], help="default: both")
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, help="for live; default: three for each node")
    parser.add_argument("--rounds", type=int, default=3, help="for live")
    options = parser.parse_args()
    if options.part != "live":
        offline(options.nodes)
    if options.part != "offline":
        live(options.nodes, options.pods or 3 * options.nodes, options.rounds)


if __name__ == "__main__":
    main()
