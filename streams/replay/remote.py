"""A replay whose engine and descheduler are elsewhere. It keeps the stand-in cluster and the order of timers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from connectors.kubernetes.changes import Change
from connectors.logs.records import Record
from streams.allocation import Engine, Event
from streams.model import Decision, Pod, Policy
from streams.replay.cluster import StandInCluster
from streams.replay.instant import Instant
from streams.replay.replay import Replay
from streams.replay.round_clock import RoundClock
from streams.replay.timeline import Report


class Reply(NamedTuple):
    decisions: list[Decision]
    next_step: int | None  # when the engine next has work, even if no event comes
    wake_at: int | None  # after a round: when the next could find something else
    policy: Policy


class Roles(Protocol):
    """Each call returns when the roles have done it."""

    def decide(self, now: int, changes: list[Change]) -> Reply: ...

    def deschedule(self, now: int) -> Reply: ...

    def bind(self, now: int, changes: list[Change]) -> None: ...

    def state(self) -> Engine: ...


class RemoteReplay(Replay):
    def __init__(self, policy: Policy, report: Report, roles: Roles) -> None:
        super().__init__(policy, report)
        self._roles, self._cluster = roles, StandInCluster()
        self._api_server.on_end = self._cluster.note_last_line
        self._unsent: list[Change] = []
        self._reply = Reply([], None, None, policy)
        self._decided_at: int | None = None

    def to_the_end(self, logs: Sequence[Iterable[Record]]) -> Iterator[Instant]:
        yield from self.run(logs)
        self.engine = self._roles.state()
        yield from self.finish()

    def reconsider(self, now: int) -> None:
        """Has the engine decide again, as it must after a change of policy."""
        self._decided_at = None
        self._finish_instant(now)

    def _may_read_ahead(self) -> bool:
        return False

    def _engine_timer(self) -> int | None:
        return self._reply.next_step

    def _pod(self, uid: str) -> Pod | None:
        return self._cluster.pods.get(uid)

    def _apply(self, event: Event) -> None:
        self._unsent += self._cluster.changes(event)

    def _finish_instant(self, now: int) -> Instant:
        instant = super()._finish_instant(now)
        if bindings := self._cluster.bindings(instant.decisions):
            self._roles.bind(now, bindings)
        return instant

    def _decide(self, now: int) -> list[Decision]:
        due, changes, self._unsent = self._reply.next_step, self._unsent, []
        if not changes and now == self._decided_at and (due is None or due > now):
            return []
        self._decided_at = now
        return self._take(self._roles.decide(now, changes)).decisions

    def _round(self, now: int) -> tuple[list[Decision], int | None]:
        reply = self._take(self._roles.deschedule(now))
        return reply.decisions, reply.wake_at

    def _take(self, reply: Reply) -> Reply:
        if reply.policy.descheduler != self._reply.policy.descheduler:
            self._round_clock = RoundClock(reply.policy.descheduler)
        self._reply = reply
        return reply
