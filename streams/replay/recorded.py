"""Follows a log as it happened: the bindings are the recorded ones, whoever made them, and nothing is decided."""

from collections.abc import Callable, Iterable, Iterator

from streams.allocation import Engine, Event
from streams.model import Json, Pod, Policy
from streams.model.decision import PREEMPT
from streams.model.events import PodEnded
from streams.model.lifecycle import disruption_reasons, was_evicted
from streams.replay.api_server import ApiServer
from streams.replay.instant import Instant
from streams.replay.timeline import EndOfInstant, Report, Step


class Recorded:
    def __init__(self, policy: Policy, report: Report) -> None:
        self.engine = Engine(policy)
        self.before_end: Callable[[PodEnded], None] | None = None  # called while the pod is still in the state
        self._api_server = ApiServer(policy.scheduler_names[0], report, keeps_bindings=True)

    def follow(self, timeline: Iterable[Step]) -> Iterator[Instant]:
        instant = Instant()
        for step in timeline:
            if not isinstance(step, EndOfInstant):
                instant.events += 1
                if step.item["kind"] == "Pod" and was_evicted(step.item):
                    instant.evicted[self._api_server.uid_in(step)] = _reason_of(step.item)
                if event := self._api_server.accept(step):
                    self._apply(event, instant)
                continue
            for event in self._api_server.end_instant(step.time):
                self._apply(event, instant)
            self.engine.observe(step.time)
            instant.time, instant.changed = step.time, self.engine.rows.take_changed_keys()
            yield instant
            instant = Instant()

    def _apply(self, event: Event, instant: Instant) -> None:
        if isinstance(event, PodEnded):
            instant.ended.append(event.uid)
            if self.before_end:
                self.before_end(event)
        elif isinstance(event, Pod):
            instant.sightings.append(event)
        self.engine.apply(event)


def _reason_of(item: Json) -> str:
    """A pod's condition does not say who called the Eviction API, or why."""
    return PREEMPT if "PreemptionByScheduler" in disruption_reasons(item) else "eviction-api"
