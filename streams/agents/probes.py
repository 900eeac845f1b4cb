"""Serves /healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from connectors.trouble import log
from streams.agents.listening import listening
from streams.agents.metrics import Metrics

_DEFAULT_PORT = 9464


@asynccontextmanager
async def serve_probes(listen: str | None, metrics: Metrics, unready: Callable[[], list[str]]) -> AsyncIterator[None]:
    """`unready` gives the reasons why the worker is not ready."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        reasons = unready()
        return web.Response(status=503 if reasons else 200, text="\n".join(reasons or ["ok"]) + "\n")

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)])
    async with listening(app, listen, _DEFAULT_PORT, "--listen") as address:
        log.info("serving /healthz, /readyz and /metrics at %s", address)
        yield
