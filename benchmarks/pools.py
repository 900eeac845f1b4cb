"""One worker against two, and a cluster ten times as large in ten pools. Run `make servers` first."""

import asyncio
import tempfile
from pathlib import Path
from statistics import median
from time import monotonic
from typing import NamedTuple

from benchmarks.feed import ROLES, feeding, mib, pending, servers
from tests.support.servers.kafka import Kafka
from tests.support.stack import Stack

ROUNDS = 3


class Run(NamedTuple):
    load_seconds: float
    pods_a_second: float
    mib: float
    restart_seconds: float


async def until_ready(workers, partitions):
    def is_ready(worker):
        assert worker.popen.poll() is None, worker.log
        return worker.get("/readyz")[0] == 200 and worker.metrics()["partitions"] == partitions / len(workers)

    while not all(map(is_ready, workers)):
        await asyncio.sleep(0.2)


async def measure(stack, pools, size, pods, count, restart):
    (policy := stack.folder / "policy.yaml").write_text("poolLabel: pool\n")

    def start():
        return [stack.spawn("run", "--policy", policy, *ROLES) for _ in range(count)]

    async with feeding(stack, policy, pools) as feed:
        await feed.sync(list(servers(pools, size)))
        burst = feed.route("ADDED", (pending(number, pools) for number in range(pods)))
        started, workers = monotonic(), start()
        await until_ready(workers, pools)
        loaded = monotonic()
        await feed.send(burst)
        await feed.reserves(pods)
        placed, memory = monotonic(), sum(map(mib, workers))
        if restart:
            for worker in workers:
                worker.terminate()
            await until_ready(start(), pools)
        return Run(loaded - started, pods / (placed - loaded), memory, monotonic() - placed)


def run(*arguments, restart=False):
    with tempfile.TemporaryDirectory() as folder, Kafka(Path(folder)) as kafka:
        stack = Stack(kafka, "pools", Path(folder))
        try:
            return asyncio.run(measure(stack, *arguments, restart))
        finally:
            for worker in stack.workers:
                worker.kill()


def main():
    rounds = [[run(4, 1000, 16_000, workers).pods_a_second for workers in (1, 2)] for _ in range(ROUNDS)]
    ratios = sorted(two / one for one, two in rounds)
    one, two = map(median, zip(*rounds, strict=True))
    print(f"4 pools of 1,000 nodes: one worker places {one:.0f} pods a second, and two {two:.0f}")
    print(f"ratio {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", flush=True)
    small, large = (run(pools, 5000, pools * 10_000, min(pools, 2), restart=True) for pools in (1, 10))
    print(f"{'':16} 5,000 nodes  50,000 nodes  ratio")
    for name, before, after in zip(Run._fields, small, large, strict=True):
        print(f"{name:16} {before:11.1f} {after:13.1f} {after / before:6.1f}")


if __name__ == "__main__":
    main()
