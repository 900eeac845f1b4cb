"""The memory of a worker while pods come and go. Run `make servers` first.

usage: python -m benchmarks.memory [PODS]
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from prometheus_client import REGISTRY

from benchmarks.feed import ROLES, feeding, mib, pending, servers
from streams.binding.view import View
from tests.support.objects import ALLOCATED
from tests.support.servers.kafka import Kafka
from tests.support.stack import Stack

POOLS, NODES_IN_A_POOL, WAVE, READINGS = 2, 200, 1000, 10
POLICY = "poolLabel: pool\ndescheduler: {strategies: [defragment]}\n"


def unique(number):
    """Whatever is kept by label, owner or namespace would pile up."""
    item = pending(number, POOLS, labels={"job": f"j{number // 4}"}, namespace=f"team-{number // 100}")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": (job := f"j{number // 4}"), "uid": job}
    item["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return item


def bound(item, reserve):
    annotations = item["metadata"].get("annotations", {}) | {ALLOCATED: json.dumps(reserve["devices"])}
    metadata, spec = item["metadata"] | {"annotations": annotations}, item["spec"] | {"nodeName": reserve["node"]}
    return item | {"metadata": metadata, "spec": spec}


async def churn(feed, pods, also=lambda event_type, items: None):
    """Yields the number of pods so far, whenever a reading is due. `also` is shown each event."""

    async def tell(event_type, items):
        await feed.send(feed.route(event_type, items))
        also(event_type, items)

    await feed.sync([])
    await tell("ADDED", list(servers(POOLS, NODES_IN_A_POOL)))
    last_wave = []
    for first in range(0, pods, WAVE):
        wave = {(item := unique(number))["metadata"]["uid"]: item for number in range(first, first + WAVE)}
        await tell("ADDED", wave.values())
        placed = [bound(wave[each["uid"]], each) for each in await feed.reserves(WAVE)]
        await tell("MODIFIED", placed)
        await tell("DELETED", last_wave)
        last_wave = placed
        if (first + WAVE) % (pods // READINGS) == 0:
            yield first + WAVE


def own_mib():
    return REGISTRY.get_sample_value("process_resident_memory_bytes") / 2**20


async def measure(stack, pods):
    (policy := stack.folder / "policy.yaml").write_text(POLICY)
    view, readings = View(), []

    def show_binder(event_type, items):
        for item in items:
            view.apply(item, deleted=event_type == "DELETED")

    async with feeding(stack, policy, POOLS) as feed:
        worker = stack.spawn("run", "--policy", policy, *ROLES)
        print(f"{'pods':>9} {'worker':>7} {'router and binder ledger':>25}  (MiB)")
        async for count in churn(feed, pods, show_binder):
            readings.append((mib(worker), own_mib()))
            print(f"{count:9,} {readings[-1][0]:7.0f} {readings[-1][1]:25.0f}", flush=True)
    ratios = (f"{last / first:.2f}" for first, last in zip(readings[0], readings[-1], strict=True))
    print("the last reading over the first:", " and ".join(ratios))


def main(pods=1_000_000):
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder)) as kafka:
        stack = Stack(kafka, "memory", Path(folder))
        try:
            asyncio.run(measure(stack, int(pods)))
        finally:
            for worker in stack.workers:
                worker.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
