"""Requests to the API server as raw JSON, since the client's typed models are many times slower."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import orjson
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from connectors.kubernetes.trimming import Json
from connectors.trouble import Misconfigured, Outage, described

_CONNECT_SECONDS = 5
_REPLY_SECONDS = 15
_CONNECTIONS = 128


class ApiError(Exception):
    """A failed request. `status` is 0 if no reply came; the request may then have taken effect or not."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 401, 408, 429) or self.status >= 500


class Api:
    def __init__(self, kubeconfig: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._configuration: Any = None
        self._clients: list[Any] = []  # newest last; an older client may still have a watch open
        self._reloading = asyncio.Lock()
        self.outage = Outage("the API server")

    async def open(self) -> None:
        try:
            await self._load_credentials()
        except ApiError as error:
            raise Misconfigured(str(error)) from None
        self.outage = Outage(f"the API server at {self._configuration.host}")

    async def close(self) -> None:
        for client in self._clients:
            await client.close()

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
            client = self._clients[-1]
            reply = await self._send(method, path, body, query, read_timeout)
            if reply.status == 401:
                reply.release()
                await self._renew_credentials(client)
                reply = await self._send(method, path, body, query, read_timeout)
            async with reply:
                if reply.status == 401:
                    self.outage.failed("it refused our credentials")
                    raise ApiError(401, f"the API server at {self._configuration.host} refused our credentials")
                self.outage.ended()
                if reply.status >= 300:
                    raise ApiError(reply.status, _message(reply.status, await reply.read()))
                yield reply
        except aiohttp.ClientConnectorCertificateError as error:
            cause = f"its certificate is not trusted ({error.certificate_error})"
            self.outage.failed(cause)
            raise ApiError(0, cause) from None
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientConnectorError | TimeoutError):
                self.outage.failed(f"unreachable ({described(error)})")
            raise ApiError(0, described(error)) from None

    async def _send(
        self, method: str, path: str, body: Json | None, query: dict[str, str] | None, read_timeout: float
    ) -> Any:
        content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": content_type, "Accept": "application/json", "User-Agent": "topostream"}
        if token := await self._configuration.get_api_key_with_prefix("BearerToken"):
            headers["Authorization"] = token.strip()
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=read_timeout)
        url = self._configuration.host.rstrip("/") + path
        return await self._clients[-1].request(
            method, url, query, headers, body, _preload_content=False, _request_timeout=timeout
        )

    async def _renew_credentials(self, refused: object) -> None:
        """Reloads the configuration. That reruns an exec plugin, and picks up a rotated token or certificate."""
        async with self._reloading:
            if self._clients[-1] is refused:
                await self._load_credentials()
                for old in self._clients[:-2]:
                    await old.close()
                del self._clients[:-2]

    async def _load_credentials(self) -> None:
        configuration = Configuration()
        in_cluster = not self._kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
        source = "the pod's service account" if in_cluster else f"the kubeconfig {self._kubeconfig or '(the default)'}"
        try:
            if in_cluster:
                config.load_incluster_config(configuration)
            else:
                if self._kubeconfig:
                    os.stat(self._kubeconfig)  # The client would treat a missing file as an empty one.
                await config.load_kube_config(
                    self._kubeconfig, client_configuration=configuration, persist_config=False
                )
            self._clients.append(RESTClientObject(configuration, maxsize=_CONNECTIONS))
        except (config.ConfigException, OSError) as error:
            raise ApiError(401, f"{source} cannot be used: {error}") from None
        except Exception as error:
            # The parser's own message is not shown, since it may quote secrets from the file.
            raise ApiError(401, f"{source} is malformed ({type(error).__name__})") from None
        self._configuration = configuration


def _message(status: int, content: bytes) -> str:
    with suppress(orjson.JSONDecodeError, KeyError, TypeError):
        return str(orjson.loads(content)["message"])
    return f"HTTP status {status}"


@asynccontextmanager
async def open_api(kubeconfig: str | None) -> AsyncIterator[Api]:
    """Without a kubeconfig it uses the pod's service account, or else kubectl's default."""
    api = Api(kubeconfig)
    await api.open()
    try:
        yield api
    finally:
        await api.close()
