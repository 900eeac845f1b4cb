"""The size of the SQLite file while pods come and go, at the default limit.

usage: python -m benchmarks.file_size [PODS]

Only one process may write the file, so the worker runs here, beside the load of benchmarks.memory.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks.feed import feed_of
from benchmarks.memory import POLICY, POOLS, churn, own_mib
from connectors.sqlite.store import SqliteStore
from connectors.topics.messages import DECISIONS
from streams.agents.worker import Worker, WorkerSettings
from tests.support.command import topostream
from topostream.cli import collect_seldom
from topostream.policy_file import load_policy


async def measure(store, folder, pods):
    (policy := folder / "policy.yaml").write_text(POLICY)
    unused = dict.fromkeys(("load_policy", "kubeconfig", "replication", "speed"))
    given = {"policy": load_policy(policy), "partitions": POOLS, "listen": "0", "lease_namespace": "", "simulate": ()}
    worker = Worker(store, WorkerSettings(roles=("topology", "allocation", "descheduler"), **given, **unused))
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(worker.run())
        while len(store.partitions) < POOLS:
            await asyncio.sleep(0.1)
        print(f"{'pods':>9} {'folder, MiB':>12} {'decisions kept':>15} {'memory, MiB':>12}")
        async with feed_of(store, policy) as feed:
            async for count in churn(feed, pods):
                size = sum(each.stat().st_size for each in folder.iterdir()) / 2**20
                kept = sum(map(len, (await store.spans_of(DECISIONS)).values()))
                print(f"{count:9,} {size:12.0f} {kept:15,} {own_mib():12.0f}", flush=True)
        running.cancel()


def main(pods=1_000_000):
    collect_seldom()
    with tempfile.TemporaryDirectory() as folder:
        with (store := SqliteStore(folder, "topostream")).in_use():
            asyncio.run(measure(store, Path(folder), int(pods)))
        print(topostream("record", "--data", folder, "--out", f"{folder}/journal.jsonl", check=True).stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
