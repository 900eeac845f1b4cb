"""Runs `run --simulate` in this process, on a SQLite file."""

import asyncio
import logging
from contextlib import asynccontextmanager

import topostream
from connectors.sqlite.store import SqliteStore
from connectors.topics.messages import DECISIONS
from connectors.trouble import log
from streams.agents.state_reading import read_simulation
from streams.agents.worker import Worker, WorkerSettings

PATIENCE_SECONDS = 60
ROLES = "topology", "allocation", "descheduler", "simulator"


def worker_for(store, logs, policy, roles=ROLES, speed=None, load_policy=None):
    unset = dict.fromkeys(("kubeconfig", "replication", "partitions"))
    given = {"roles": roles, "policy": policy, "load_policy": load_policy, "speed": speed, "lease_namespace": "ours"}
    return Worker(store, WorkerSettings(**unset, **given, listen="127.0.0.1:0", simulate=[str(each) for each in logs]))


@asynccontextmanager
async def simulating(folder, logs, policy, **settings):
    """Gives the store, and an event that is set when the log has ended."""
    store, ended, level = SqliteStore(str(folder), "topostream"), asyncio.Event(), log.level

    def note(record):
        if "the simulation has ended" in record.getMessage():
            ended.set()
        return True

    log.setLevel(logging.INFO)
    log.addFilter(note)
    try:
        with store.in_use():
            async with asyncio.timeout(PATIENCE_SECONDS), asyncio.TaskGroup() as tasks:
                running = tasks.create_task(worker_for(store, logs, policy, **settings).run())
                yield store, ended
                running.cancel()
    finally:
        log.removeFilter(note)
        log.setLevel(level)


async def decisions_in(store):
    """Those of the latest simulation, as they were written."""
    async with store.reader(DECISIONS) as reader:
        reader.seek({0: (await read_simulation(store)).cue.first_decision})
        return [each.value async for each in reader.until(await store.spans_of(DECISIONS))]


def simulated(folder, logs, policy):
    async def run():
        async with simulating(folder, logs, policy) as (store, ended):
            await ended.wait()
            return await decisions_in(store)

    return asyncio.run(run())


def replayed(logs, policy):
    decisions = []
    topostream.replay(logs, policy=policy, on_decision=decisions.append)
    return [each.to_json() for each in decisions]
