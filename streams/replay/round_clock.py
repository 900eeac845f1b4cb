"""When the descheduler's rounds fall in a replay: at the first instant, and then every interval."""

from streams.model.instants import microseconds
from streams.model.policy import DeschedulerPolicy


class RoundClock:
    """Skips the rounds that would only repeat the last one, so that a quiet month costs nothing."""

    def __init__(self, policy: DeschedulerPolicy) -> None:
        self.due: int | None = None
        self._interval = microseconds(policy.interval)
        self._running = bool(policy.strategies)
        self._latest: int | None = None

    def rings(self, now: int) -> bool:
        """Whether a round is due. Call it at every instant, since any event may change what a round finds."""
        if not self._running:
            return False
        if self._latest is not None and (self.due is None or self.due > now):
            self.rest_until(now)
            if self.due != now:
                return False
        self._latest = now
        if not self._interval:
            self.stop()
        return True

    def rest_until(self, time: int | None) -> None:
        """Skips the rounds before `time`. With None it skips them until something changes."""
        self.due = None
        if self._running and self._latest is not None and time is not None:
            self.due = self._latest + max(1, -((self._latest - time) // self._interval)) * self._interval

    def stop(self) -> None:
        self._running, self.due = False, None
