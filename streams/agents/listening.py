"""Serves an HTTP application on a given address."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from connectors.trouble import Misconfigured

_LOOPBACK = "127.0.0.1"


@asynccontextmanager
async def listening(app: web.Application, listen: str | None, default_port: int, flag: str) -> AsyncIterator[str]:
    """Yields HOST:PORT. `flag` names the option that `listen` came from, for error messages."""
    host, _, port = (listen or str(default_port)).rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise Misconfigured(f"{flag} must be HOST:PORT or PORT")
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]") or _LOOPBACK, int(port)).start()
        except OSError as error:
            if listen:
                raise Misconfigured(f"cannot listen on {listen}: {error.strerror}") from None
            # Another process on this machine has the default port, so take any free one.
            await web.TCPSite(runner, _LOOPBACK, 0).start()
        host, port = runner.addresses[0][:2]
        yield f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    finally:
        await runner.cleanup()
