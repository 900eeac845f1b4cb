"""Requests to the API server as raw JSON, since the client's typed models are many times slower.

A request that is throttled, or whose credentials have expired, is sent again here only if that is safe at any time.
A Binding or an eviction is not: while we waited, the Lease may have been lost or the devices taken. So for those the
wait is made here, and then the error goes to the caller, which checks again before it tries again.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from math import inf

import aiohttp
import orjson

from connectors.kubernetes.access import Access, load_access
from connectors.kubernetes.credentials import Credentials
from connectors.kubernetes.trimming import Json
from connectors.trouble import Outage, described, log

_CONNECT_SECONDS = 5
_REPLY_SECONDS = 15
_CONNECTIONS = 128
_MOST_RETRIES = 10  # as in client-go
_USUAL_WAIT_SECONDS = 1
_SHORTEST_WAIT_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 60
_QUIET_SECONDS = 60  # between two warnings of throttling
_HARMLESS_POSTS = ("/events", "subjectaccessreviews", "/selfsubjectreviews")

_deadline = ContextVar("deadline", default=inf)


class ApiError(Exception):
    """A failed request. `status` is 0 if no reply came; the request may then have taken effect or not."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 401, 408, 429) or self.status >= 500


@contextmanager
def needed_within(seconds: float) -> Iterator[None]:
    """Shortens the waits that `Retry-After` asks of the block's requests, so that they get more tries in that time."""
    token = _deadline.set(asyncio.get_running_loop().time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


class Api:
    def __init__(self, kubeconfig: str | None, access: Access) -> None:
        self._credentials = Credentials(kubeconfig, access)
        connector, cookies = aiohttp.TCPConnector(limit=_CONNECTIONS), aiohttp.DummyCookieJar()
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=cookies, read_bufsize=2**21)
        self._warned_at = -inf
        self.outage = Outage(f"the API server at {access.server}")

    @property
    def renewal_seconds(self) -> int:
        return self._credentials.renewal_seconds

    async def aclose(self) -> None:
        await self._credentials.close()
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: dict[str, str] | None = None,
        read_timeout: float = _REPLY_SECONDS,
    ) -> Json:
        async with self.request(method, path, body, query, read_timeout) as reply:
            content = await reply.read()
        try:
            answer: Json = orjson.loads(content)
        except orjson.JSONDecodeError:
            raise ApiError(0, "the reply is not JSON") from None
        return answer

    @asynccontextmanager
    async def request(
        self, method: str, path: str, body: Json | None, query: dict[str, str] | None, read_timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a successful reply, or raises ApiError. `read_timeout` is in seconds."""
        try:
            async with await self._successful(method, path, body, query, read_timeout) as reply:
                yield reply
        except aiohttp.ClientConnectorCertificateError as error:
            cause = f"its certificate is not trusted ({error.certificate_error})"
            self.outage.failed(cause)
            raise ApiError(0, cause) from None
        except aiohttp.ClientHttpProxyError as error:
            cause = f"the proxy answered with status {error.status}"  # The error's own text has the proxy's password.
            self.outage.failed(cause)
            raise ApiError(0, cause) from None
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientConnectorError | TimeoutError):
                self.outage.failed(f"unreachable ({described(error)})")
            raise ApiError(0, described(error)) from None

    async def _successful(
        self, method: str, path: str, body: Json | None, query: dict[str, str] | None, read_timeout: float
    ) -> aiohttp.ClientResponse:
        retries = _MOST_RETRIES if method == "GET" or (method == "POST" and path.endswith(_HARMLESS_POSTS)) else 0
        renewed = False
        while True:
            access = self._credentials.access
            reply = await self._send(access, method, path, body, query, read_timeout)
            if reply.status != 401:
                self.outage.ended()
            if reply.status < 300:
                return reply
            async with reply:
                refusal = _refusal(reply.status, await reply.read())
            if reply.status == 401:
                if renewed:
                    self.outage.failed("it refused our credentials")
                    retries = 0
                else:
                    await self._credentials.renew(access)
                renewed, refusal = True, ApiError(401, f"{self.outage.subject} refused our credentials")
            elif (seconds := _wait_asked(reply, refusal)) is not None:
                await self._wait(seconds, refusal)
            else:
                raise refusal
            if not retries:
                raise refusal
            retries -= 1

    async def _wait(self, seconds: float, refusal: ApiError) -> None:
        now = asyncio.get_running_loop().time()
        is_starting = "(re)initializing" in str(refusal)  # The server says so for a moment when a kind is first read.
        if refusal.status == 429 and not is_starting and now - self._warned_at > _QUIET_SECONDS:
            log.warning("%s: %s; waiting as long as it asks", self.outage.subject, refusal)
            self._warned_at = now
        await asyncio.sleep(max(_SHORTEST_WAIT_SECONDS, min(seconds, (_deadline.get() - now) / 3)))

    async def _send(
        self, access: Access, method: str, path: str, body: Json | None, query: dict[str, str] | None, seconds: float
    ) -> aiohttp.ClientResponse:
        patch = "strategic-merge" if path.startswith("/api/") else "merge"  # A custom resource has no merge strategy.
        content_type = f"application/{patch}-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": content_type, "Accept": "application/json", "User-Agent": "topostream"}
        return await self._session.request(
            method,
            access.server + path,
            params=query,
            data=None if body is None else orjson.dumps(body),
            headers=[*headers.items(), *await access.headers()],
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=seconds),
            ssl=access.tls,
            server_hostname=access.configuration.tls_server_name,
            proxy=access.proxy,
        )


def _refusal(status: int, content: bytes) -> ApiError:
    with suppress(orjson.JSONDecodeError, KeyError, TypeError):
        return ApiError(status, str(orjson.loads(content)["message"]))
    # The API server throttles in plain text.
    return ApiError(status, "too many requests" if status == 429 else f"HTTP status {status}")


def _wait_asked(reply: aiohttp.ClientResponse, refusal: ApiError) -> float | None:
    """In seconds. A disruption budget's refusal also has the status 429, but is an answer and not a delay."""
    if (reply.status != 429 and reply.status < 500) or "disruption budget" in str(refusal):
        return None
    asked = reply.headers.get("Retry-After", "")
    if asked.isdecimal():
        return min(float(asked), _LONGEST_WAIT_SECONDS)
    return _USUAL_WAIT_SECONDS if asked or reply.status == 429 else None


@asynccontextmanager
async def open_api(kubeconfig: str | None) -> AsyncIterator[Api]:
    """Without a kubeconfig it uses the pod's service account, or else kubectl's default."""
    async with aclosing(Api(kubeconfig, await load_access(kubeconfig))) as api:
        yield api
