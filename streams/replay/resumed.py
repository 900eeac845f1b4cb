"""A replay that goes on from the state of any other run, with no descheduler."""

from collections.abc import Iterable

from connectors.logs.records import Record
from streams.allocation import Engine
from streams.model.instants import SECOND
from streams.replay.instant import Instant
from streams.replay.replay import Replay
from streams.replay.timeline import EndOfInstant, Report


class Resumed(Replay):
    def __init__(self, engine: Engine, now: int, report: Report) -> None:
        """It works on a copy of the engine."""
        super().__init__(engine.policy, report)
        self.engine = engine.copy()
        state = self.engine.state
        self._round_clock.stop()
        self._api_server.adopt([info.pod for info in state.pods.values()], list(state.objects.by_uid.values()))
        victims = (state.pods[uid].pod for uid in state.victims if uid in state.pods)
        self._evicted = sorted(
            (pod.lifecycle.ends_at or now + pod.lifecycle.grace_seconds * SECOND, pod.uid) for pod in victims
        )

    @property
    def next_departure(self) -> int | None:
        """When the grace period of an evicted pod next ends."""
        return self._evicted[0][0] if self._evicted else None

    def step(self, records: Iterable[Record], now: int) -> Instant:
        (instant,) = self.follow([*records, EndOfInstant(now)])
        return instant
