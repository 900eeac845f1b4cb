"""Serves /healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from connectors.trouble import Misconfigured, log
from streams.agents.metrics import Metrics

_DEFAULT_HOST, _DEFAULT_PORT = "127.0.0.1", 9464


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
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _listen(runner, listen)
        log.info("serving /healthz, /readyz and /metrics at %s:%d", *runner.addresses[0][:2])
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, listen: str | None) -> None:
    host, _, port = (listen or str(_DEFAULT_PORT)).rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise Misconfigured("--listen must be HOST:PORT or PORT")
    try:
        await web.TCPSite(runner, host.strip("[]") or _DEFAULT_HOST, int(port)).start()
    except OSError as error:
        if listen:
            raise Misconfigured(f"cannot listen on {listen}: {error.strerror}") from None
        # Another worker on this machine has the default port.
        await web.TCPSite(runner, _DEFAULT_HOST, 0).start()
