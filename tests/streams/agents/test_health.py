"""Health answers while the engine works."""

import asyncio
import threading
from unittest.mock import patch

import aiohttp
import pytest

from connectors.sqlite.store import SqliteStore
from streams.agents.worker import Worker, WorkerSettings
from streams.model import Policy
from tests.support.servers.processes import LOOPBACK, free_ports


@pytest.mark.parametrize("step", ["restore", "Allocator._snapshot", "Allocator.finish"])
async def test_it_answers_in_the_middle_of(step, tmp_path):
    """The step goes on only once /healthz has answered, which it could not if they shared the event loop."""
    has_begun, may_end, (port,) = threading.Event(), threading.Event(), free_ports(1)

    def stall(*_, **__):
        has_begun.set()
        raise KeyError("let go" if may_end.wait(30) else "stalled")

    unused = dict.fromkeys(("load_policy", "kubeconfig", "replication", "partitions", "speed"))
    given = {"policy": Policy(), "listen": f"{LOOPBACK}:{port}", "lease_namespace": "", "simulate": ()}
    with (store := SqliteStore(str(tmp_path), "ours")).in_use(), patch(f"streams.steps.allocator.{step}", stall):
        running = asyncio.create_task(Worker(store, WorkerSettings(roles=["allocation"], **given, **unused)).run())
        await asyncio.to_thread(has_begun.wait, 30)
        async with aiohttp.ClientSession() as session, session.get(f"http://{LOOPBACK}:{port}/healthz") as reply:
            assert reply.status == 200
        may_end.set()
        with pytest.raises(ExceptionGroup) as raised:
            await running

    assert raised.group_contains(KeyError, match="let go")
