"""Drives the engine through a log, an instant at a time. A reservation binds at once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from connectors.logs.records import Record
from streams.allocation.engine import Engine, Event
from streams.model.decision import Decision
from streams.model.events import PodEnded
from streams.model.pod import Pod
from streams.model.policy import Policy
from streams.simulation.api_server import ApiServer
from streams.simulation.timeline import EndOfInstant, Report, instants


@dataclass(frozen=True, slots=True)
class Overlap:
    """A pod that was first seen bound, on room that we had given to others. All of them count."""

    node: str
    pod: str
    ours: tuple[str, ...]


@dataclass(slots=True)
class Instant:
    time: int = 0
    events: int = 0
    decisions: list[Decision] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)  # UIDs
    overlaps: list[Overlap] = field(default_factory=list)


class Replay:
    def __init__(self, policy: Policy, report: Report) -> None:
        self.engine = Engine(policy)
        self._report = report
        self._api_server = ApiServer(policy.scheduler_names[0], report)
        self._instant = Instant()
        self._arrived_bound: set[str] = set()

    def run(self, logs: Sequence[Iterable[Record]]) -> Iterator[Instant]:
        for step in instants(logs, self._report):
            if isinstance(step, EndOfInstant):
                yield self._finish_instant(step.time)
                continue
            self._instant.events += 1
            if event := self._api_server.accept(step):
                self._apply(event)

    def _apply(self, event: Event) -> None:
        if isinstance(event, PodEnded):
            self._instant.ended.append(event.uid)
        elif isinstance(event, Pod) and event.node and event.uid not in self.engine.state.entries:
            self._arrived_bound.add(event.uid)
        self.engine.apply(event)

    def _finish_instant(self, now: int) -> Instant:
        for event in self._api_server.end_instant(now):
            self._apply(event)
        instant, self._instant = self._instant, Instant()
        instant.time = now
        if self.engine.state.decisions_made:
            overlaps = filter(None, map(self._overlap, self._arrived_bound))
            instant.overlaps = sorted(overlaps, key=lambda overlap: (overlap.pod, overlap.node))
        self._arrived_bound.clear()
        while self.engine.busy:
            instant.decisions += self.engine.tick(now)
        self.engine.state.forget_changes()
        return instant

    def _overlap(self, uid: str) -> Overlap | None:
        state = self.engine.state
        if (resident := state.ledger.residents.get(uid)) is None:
            return None
        rivals = (state.entries[rival] for rival in state.ledger.accounts[resident.node].rivals(uid))
        ours = tuple(sorted(entry.pod.full_name for entry in rivals if entry.grant))
        return Overlap(resident.node, resident.pod.full_name, ours) if ours else None
