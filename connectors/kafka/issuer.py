"""Gets a token by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import base64
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any
from urllib.parse import quote_plus, urlsplit

import aiohttp
import orjson

from connectors.kafka.tokens import TOKEN, Issued, NoToken, seconds_left

_REPLY_SECONDS = 10
_ASSUMED_SECONDS = 300  # for a token that does not say how long it lasts
# Nothing else of a reply is shown, since an issuer may quote the secret.
_REFUSALS = (
    *("invalid_client", "invalid_grant", "invalid_request", "invalid_scope"),
    *("access_denied", "unauthorized_client", "unsupported_grant_type"),
)


@dataclass
class Issuer:
    url: str
    client_id: str
    secret: Callable[[], str] = field(repr=False)
    scope: str
    tls: ssl.SSLContext
    proxy: str | None = field(repr=False)
    # From then on only a refusal is final. An ingress answers 404 while what is behind it restarts.
    _has_worked: bool = False

    def __str__(self) -> str:
        return f"the issuer at {urlsplit(self.url).netloc}"

    def fetch(self) -> Issued:
        """Blocks, and raises NoToken."""
        status, reply = asyncio.run(self._ask())
        code = reply.get("error")
        if status == 401 or (400 <= status < 500 and status != 429 and code in _REFUSALS):
            what = "id or secret" if status == 401 or code == "invalid_client" else "request"
            why = code if code in _REFUSALS else f"status {status}"
            raise NoToken(f"{self} refused the {what} of the client {self.client_id!r} ({why})", is_final=True)
        if status in (408, 429) or status >= 500:
            raise NoToken(f"{self} answered with status {status}")
        if status != 200 or not isinstance(token := reply.get("access_token"), str) or not TOKEN.fullmatch(token):
            advice = "is the URL that of its token endpoint?"
            raise NoToken(f"{self} answered with status {status} and no token; {advice}", not self._has_worked)
        self._has_worked = True
        return Issued(token, _lifetime(token, reply))

    async def _ask(self) -> tuple[int, dict[str, Any]]:
        login = base64.b64encode(f"{quote_plus(self.client_id)}:{quote_plus(self.secret())}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Accept": "application/json", "User-Agent": "topostream"}
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        try:
            async with (
                aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(_REPLY_SECONDS)) as session,
                session.post(self.url, data=form, ssl=self.tls, proxy=self.proxy, allow_redirects=False) as reply,
            ):
                return reply.status, _fields_of(await reply.read())
        except aiohttp.ClientConnectorCertificateError:
            advice = "see TOPOSTREAM_KAFKA_OAUTH_CA_FILE"
            raise NoToken(f"the certificate of {self} is not trusted; {advice}", not self._has_worked) from None
        except aiohttp.ClientConnectorError as error:
            raise NoToken(f"{self} is unreachable: {error.strerror}") from None
        except TimeoutError:
            raise NoToken(f"{self} did not answer in {_REPLY_SECONDS} s") from None


def _fields_of(content: bytes) -> dict[str, Any]:
    with suppress(orjson.JSONDecodeError):
        if isinstance(fields := orjson.loads(content), dict):
            return fields
    return {}


def _lifetime(token: str, reply: dict[str, Any]) -> float:
    """`expires_in` comes first, since it needs no clocks to agree. Some issuers give it as a string."""
    for given in (reply.get("expires_in"), seconds_left(token)):
        with suppress(TypeError, ValueError):
            if given is not None and 0 < float(given) < inf:
                return float(given)
    return _ASSUMED_SECONDS
