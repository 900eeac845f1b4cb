"""A deletion that the engine had not read when it stopped is not lost to the cleaner."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest

from connectors.sqlite.cleaner import Cleaner
from connectors.sqlite.store import SqliteStore
from connectors.topics.messages import PODS, STATE, TOPIC_OF_KIND, TOPOLOGY, Outgoing, mark_record
from connectors.topics.mirror import topic_records
from streams.agents.allocation_agent import AllocationAgent
from streams.agents.live_policy import LivePolicy
from streams.agents.metrics import Metrics
from streams.model import Policy
from streams.steps.checkpoint import KEY
from tests.support.objects import pod

TIME = "2026-01-01T00:00:00Z"


def marks(term):
    """As they reach the allocation agent."""
    records = (mark_record(kind, term, True, TIME) for kind in TOPIC_OF_KIND)
    return [each._replace(topic=TOPOLOGY) if each.topic in ("nodes", "devices") else each for each in records]


@asynccontextmanager
async def deciding(store):
    running = asyncio.create_task(AllocationAgent(store, LivePolicy(Policy()), Metrics()).run())
    try:
        yield
    finally:
        running.cancel()
        await asyncio.wait([running])


async def pods_once_idle(store, term):
    async with asyncio.timeout(60):
        while True:
            rows = (await store.latest_by_key(STATE))[0]
            if KEY in rows and f'"Pod":"{term}"'.encode() in rows[KEY].value and b'"idle":true' in rows[KEY].value:
                return [key for key in rows if key.startswith("pod/")]
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("moment", ["before it starts", "while it restores"])
async def test_the_pod_is_gone_if_the_cleaner_comes(moment, tmp_path):
    def clean():
        list(Cleaner(store._database, 2**30, store._first_needed).steps(2**40))

    async def restore_and_clean(*arguments):
        found = await restore(*arguments)
        clean()
        return found

    with (store := SqliteStore(str(tmp_path), "ours")).in_use():
        await store.prepare(1)
        await store.send([*topic_records("Pod", [("ADDED", item := pod("ghost"))], TIME), *marks("first")])
        async with deciding(store):
            assert await pods_once_idle(store, "first") == ["pod/uid-ghost"]
        await store.send([Outgoing(PODS, item["metadata"]["uid"], None), *marks("second")])

        if moment == "before it starts":
            clean()
            assert store.purged_before(0, [PODS])[PODS]
        restore = AllocationAgent._restore
        with patch.object(AllocationAgent, "_restore", restore_and_clean):
            async with deciding(store):
                assert await pods_once_idle(store, "second") == []
