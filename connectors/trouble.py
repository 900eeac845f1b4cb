"""Reports failures of Kafka and the API server to the operator."""

import logging

log = logging.getLogger("topostream")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0


class Misconfigured(Exception):
    """A setting, credential or right is wrong, so trying again would not help."""


class Outage:
    """Logs one line when something starts to fail, and one when it works again."""

    def __init__(self, subject: str) -> None:
        self.cause = ""
        self.subject = subject
        self.is_quiet = False

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}"

    def failed(self, cause: str) -> None:
        if not (self.cause or self.is_quiet):
            log.warning("%s: %s; retrying", self.subject, cause)
        self.cause = cause

    def ended(self) -> None:
        if self.cause:
            log.info("%s: working again", self.subject)
        self.cause = ""


class Backoff:
    def __init__(self) -> None:
        self._seconds = _FIRST_PAUSE_SECONDS

    async def pause(self) -> None:
        import asyncio  # Imported here, so that the commands which read files start faster.

        await asyncio.sleep(self._seconds)
        self._seconds = min(2 * self._seconds, _LONGEST_PAUSE_SECONDS)


def first_cause(error: BaseException) -> BaseException:
    """Unwraps the exception groups that task groups raise."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def described(error: BaseException) -> str:
    return str(error) or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)
