"""The binder's Events that tell waiting pods when they are expected to start."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, CalledProcessError

import orjson

from connectors.kubernetes import events, pods
from connectors.topics.store import TopicStore
from connectors.trouble import Outage, described
from streams.agents.clock import now, now_text
from streams.agents.live_policy import LivePolicy
from streams.agents.state_reading import last_checkpoint
from streams.binding.stamp import unstamped
from streams.binding.view import View
from streams.inspection.estimates.estimate import NOTHING_KNOWN, Estimate
from streams.model import Json
from streams.steps.estimate_notices import EstimateNotices, StartNotice, notice_of

_POLL_SECONDS = 3
_PATIENCE_SECONDS = 1800
_NICENESS = 10  # It gets a tenth of a busy core. With less it might never finish.
_NO_START = notice_of(Estimate(unknown=NOTHING_KNOWN))


class EstimateReporter:
    """Estimates are only for people, so no failure here stops the binder."""

    def __init__(self, store: TopicStore, view: View, policy: LivePolicy) -> None:
        self._store, self._view, self._policy = store, view, policy
        self._notices = EstimateNotices()
        self._outage = Outage("estimating when pods start")
        self._failures: tuple[type[Exception], ...] = (*store.errors, OSError, CalledProcessError, ValueError)

    def words_for(self, uid: str) -> str:
        return self._notices.words_for(uid, now())

    async def run(self, add_event: Callable[[Json], None]) -> None:
        earlier: set[str] = set()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (began := now()) < self._notices.rests_until or not self._policy.current.estimate_events:
                continue
            # A pod must be waiting at two looks, so a short wait costs nothing.
            latest = {uid for uid, pod in self._view.pending.items() if unstamped(pods.condition_message(pod))}
            waiting, earlier = latest & earlier, latest
            if not self._notices.is_due(waiting, began):
                continue
            try:
                notices = await self._forecast() if await self._knows_ends() else dict.fromkeys(waiting, _NO_START)
            except self._failures as error:
                self._outage.failed(_cause_of(error))
                self._notices.rest(began, now(), has_failed=True)
                continue
            self._outage.ended()
            self._notices.rest(began, now())
            for uid in self._notices.take(notices, latest, now()):
                if pod := self._view.pending.get(uid):
                    message = events.joined(unstamped(pods.condition_message(pod)), notices[uid].words)
                    add_event(events.about_pod(pod, "FailedScheduling", message, now_text()))

    async def _knows_ends(self) -> bool:
        return any([(await last_checkpoint(self._store, each)).knows_ends for each in self._store.partitions])

    async def _forecast(self) -> dict[str, StartNotice]:
        command = sys.executable, "-P", "-m", "streams.agents.estimator", *self._store.option
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        child = await asyncio.create_subprocess_exec(
            *command, self._store.prefix, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=environment
        )
        try:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
            output, errors = await asyncio.wait_for(child.communicate(), _PATIENCE_SECONDS)
        finally:
            if child.returncode is None:
                with suppress(ProcessLookupError):
                    child.kill()
                await child.wait()
        if child.returncode:
            raise CalledProcessError(child.returncode, command, stderr=errors)
        return {uid: StartNotice(*each) for uid, each in orjson.loads(output).items()}


def _cause_of(error: Exception) -> str:
    if not isinstance(error, CalledProcessError):
        return described(error)
    last_line = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line[:500] or f"its process ended with the code {error.returncode}"
