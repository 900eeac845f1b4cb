"""Stands between a worker and the real API server, to lose, hold and cut what passes."""

import asyncio
import threading
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.support.servers.processes import LOOPBACK, free_ports


class FaultyProxy:
    def __init__(self, control_plane):
        (self.port,) = free_ports(1)
        self.holding_pod_watches = False
        self.expiring_pod_watches = False  # what was held is lost, and the watch is answered 410
        self.pod_reads = []  # "list" or "watch", for each request about all pods
        self.bind_replies_to_lose = 0
        self.swallowing_binds = False
        self.most_binds = float("inf")  # later ones get no answer
        self.binds = []  # the path and body of each
        self.binds_to_throttle = 0  # They are answered 429, with a Retry-After of one second.
        self.holding_evictions = False
        self.evictions = 0
        self.holds = lambda method, path, body: False  # A request waits for as long as this is true of it.
        self.held = set()  # the paths of those that have waited
        self._control_plane = control_plane
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        self._loop.run_until_complete(self._start())
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig_like(self, direct):
        proxied, real = direct.with_name("proxied.kubeconfig"), f"https://{LOOPBACK}:{self._control_plane.port}"
        proxied.write_text(direct.read_text().replace(real, f"http://{LOOPBACK}:{self.port}"))
        return proxied

    async def _start(self):
        connector = aiohttp.TCPConnector(ssl=self._control_plane.tls)
        self._session = aiohttp.ClientSession(f"https://{LOOPBACK}:{self._control_plane.port}", connector=connector)
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self.port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        body, is_bind = await request.read(), request.path.endswith("/binding")
        if request.path == "/api/v1/pods" and "fieldSelector" not in request.query:
            self.pod_reads.append("watch" if "watch" in request.query else "list")
        while self.holds(request.method, request.path, body):
            self.held.add(request.path)
            await asyncio.sleep(0.01)
        if is_bind:
            self.binds.append((request.path, body))
            if len(self.binds) > self.most_binds:
                await asyncio.Event().wait()
            if self.binds_to_throttle:
                self.binds_to_throttle -= 1
                return web.Response(status=429, headers={"Retry-After": "1"}, text="Too many requests")
            if self.swallowing_binds:
                return self._hang_up(request)
        if request.path.endswith("/eviction"):
            self.evictions += 1
            while self.holding_evictions:
                await asyncio.sleep(0.01)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        async with self._session.request(request.method, request.path_qs, data=body, headers=headers) as reply:
            if is_bind and self.bind_replies_to_lose:
                self.bind_replies_to_lose -= 1
                return self._hang_up(request)
            response = web.StreamResponse(status=reply.status)
            with suppress(ConnectionError):
                await response.prepare(request)
                async for line in reply.content:
                    if request.path.endswith("/pods") and "watch" in request.query:
                        while self.holding_pod_watches:
                            await asyncio.sleep(0.01)
                        if self.expiring_pod_watches:
                            await response.write(b'{"type":"ERROR","object":{"code":410,"message":"too old"}}\n')
                            break
                    await response.write(line)
            return response

    def _hang_up(self, request):
        request.transport.abort()
        return web.Response()
