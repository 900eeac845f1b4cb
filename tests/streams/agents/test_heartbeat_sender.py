"""The connectors send no heartbeat while they may be missing events."""

import asyncio

from connectors.trouble import Outage
from streams.agents.heartbeat_sender import send_heartbeats
from streams.steps import heartbeats


async def test_none_is_sent_while_a_watch_fails(monkeypatch):
    monkeypatch.setattr(heartbeats, "INTERVAL", 20_000)
    outage, sent = Outage("watching pods"), asyncio.Queue()
    outage.failed("forbidden")
    sending = asyncio.create_task(send_heartbeats(sent.put, range(2), lambda: bool(outage.cause)))

    await asyncio.sleep(0.2)
    assert sent.empty()
    outage.ended()
    assert list(await asyncio.wait_for(sent.get(), 60)) == [0, 1]
    sending.cancel()
