"""The tokens for SASL OAUTHBEARER: from a file, or from an issuer."""

import asyncio
import base64
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic, time
from typing import NamedTuple

import orjson
from aiokafka.abc import AbstractTokenProvider

from connectors.trouble import Outage

TOKEN = re.compile(r"[!-~]+")  # A control character would end a field of the SASL message.

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 5.0


class NoToken(OSError):
    """It is an OSError, since Kafka's clients retry after those. Its text never has a token or a secret."""

    def __init__(self, message: str, is_final: bool = False) -> None:
        super().__init__(message)
        self.is_final = is_final  # Trying again would not help.


class Issued(NamedTuple):
    token: str
    seconds: float


def seconds_left(token: str) -> float | None:
    """By a JWT's own claim. None for any other token."""
    with suppress(ValueError, LookupError, TypeError):
        return float(orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"]) - time()
    return None


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """All the clients of a process share one. Faust's call it from threads and event loops of their own."""

    def __init__(self, source: str, extensions: Mapping[str, str]) -> None:
        self.source, self._extensions = source, extensions

    @abstractmethod
    async def token(self) -> str:
        """Raises NoToken."""

    def discard(self, token: str) -> None:
        """A broker has refused it."""

    def extensions(self) -> Mapping[str, str]:
        return self._extensions


class FileTokens(Tokens):
    """Reads the file for each connection, since something else keeps it fresh."""

    def __init__(self, path: str, extensions: Mapping[str, str]) -> None:
        super().__init__(f"the file {path}", extensions)
        self._path = Path(path)

    async def token(self) -> str:
        try:
            token = self._path.read_text("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise NoToken(f"{self.source} cannot be read: {error.strerror}") from None
        if not token:
            raise NoToken(f"{self.source} is empty")
        if not TOKEN.fullmatch(token):
            raise NoToken(f"{self.source} must hold one token and nothing else", is_final=True)
        if (left := seconds_left(token)) is not None and left <= 0:
            raise NoToken(f"the token in {self.source} has expired")
        return token


class IssuedTokens(Tokens):
    """Keeps one token. Once half of its life is over, it is still handed out while the next is fetched."""

    def __init__(self, source: str, fetch: Callable[[], Issued], extensions: Mapping[str, str]) -> None:
        super().__init__(source, extensions)
        self._fetch, self._lock, self._outage = fetch, threading.Lock(), Outage("renewing the token for Kafka")
        self._token, self._expires_at, self._due_at, self._pause = "", -inf, -inf, _FIRST_PAUSE_SECONDS
        self._latest: Future[str | NoToken] = Future()

    async def token(self) -> str:
        with self._lock:
            if monotonic() >= self._due_at:
                self._latest, self._due_at = Future(), inf
                self._latest.set_running_or_notify_cancel()  # A caller that is cancelled then cancels no other.
                threading.Thread(target=self._renew, daemon=True).start()
            if monotonic() < self._expires_at:
                return self._token
            latest = self._latest
        if isinstance(result := await asyncio.wrap_future(latest), NoToken):
            raise NoToken(str(result), result.is_final)
        return result

    def discard(self, token: str) -> None:
        with self._lock:
            if token == self._token:
                self._expires_at = -inf
                if self._latest.done():
                    self._due_at = -inf

    def _renew(self) -> None:
        asked_at = monotonic()
        try:
            token, seconds = self._fetch()
        except NoToken as error:
            self._fail(error)
        except Exception as error:  # Callers wait for an answer. Its text is left out, as it may quote the request.
            self._fail(NoToken(f"the request to {self.source} failed ({type(error).__name__})"))
        else:
            self._outage.ended()
            with self._lock:
                # The last tenth is not used, so that a token does not expire on its way to the broker.
                self._token, self._due_at, self._expires_at = token, asked_at + seconds / 2, asked_at + 0.9 * seconds
                self._pause = _FIRST_PAUSE_SECONDS
                self._latest.set_result(token)

    def _fail(self, error: NoToken) -> None:
        if monotonic() < self._expires_at:  # Otherwise the broker's probe reports it.
            self._outage.failed(str(error))
        with self._lock:
            self._due_at, self._pause = monotonic() + self._pause, min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._latest.set_result(error)
