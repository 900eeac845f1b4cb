"""The policy of a running worker, which follows its file."""

import asyncio
from collections.abc import Awaitable, Callable

from connectors.logs.problems import InputError
from connectors.trouble import log
from streams.model import Policy

POLL_SECONDS = 1


class LivePolicy:
    def __init__(self, policy: Policy) -> None:
        self.current = policy
        self.error = ""  # why the file cannot be used now

    async def follow(self, load: Callable[[], Policy]) -> None:
        """Reloads the file. It must read the same twice in a row, since a half-written file may be a valid policy."""
        last: Policy | str = self.current
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                reading: Policy | str = load()
            except InputError as error:
                reading = str(error)
            if reading == last:
                self._take(reading)
            last = reading

    async def rerun(self, job: Callable[[Policy], Awaitable[None]], part: Callable[[Policy], object]) -> None:
        """Starts the job again whenever the part of the policy that it uses changes."""

        async def run(policy: Policy) -> None:
            await job(policy)

        while True:
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(run(policy := self.current))
                while part(self.current) == part(policy):
                    await asyncio.sleep(POLL_SECONDS)
                running.cancel()

    def _take(self, reading: Policy | str) -> None:
        if isinstance(reading, str):
            if reading != self.error:
                log.warning("keeping the policy as it was: %s", reading)
            self.error = reading
            return
        if self.error or reading != self.current:
            log.info("the policy has been read again, and is in force")
        self.current, self.error = reading, ""
