"""Drives the engine and the descheduler through a log, an instant at a time. A reservation binds at once."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from connectors.logs.records import Record
from streams.allocation import Engine, Event, overlapping
from streams.descheduler.review import review
from streams.descheduler.rounds import RoundCounters, run_round
from streams.journal.player import has_work
from streams.model import Decision, Pod, Policy
from streams.model.dra.claims import DeviceClass, ResourceClaim
from streams.model.events import PodEnded
from streams.model.instants import SECOND
from streams.model.quota import Quota
from streams.model.volumes import Claim
from streams.replay.api_server import ApiServer
from streams.replay.instant import Instant, Overlap
from streams.replay.round_clock import RoundClock
from streams.replay.running_times import Runners
from streams.replay.timeline import EndOfInstant, Report, Step, instants, read_ahead
from streams.topology.row import NodeRow

_MOST_CASCADES = 100  # bounds the chain in which a victim's replacement preempts another pod
_WITH_FEEDBACK = Claim | ResourceClaim | DeviceClass | Quota


class _End(NamedTuple):
    time: int
    following: int | None
    events: int  # the number of lines in the instant, including those that the engine ignores


class Replay:
    def __init__(self, policy: Policy, report: Report, runners: Runners | None = None) -> None:
        """With `runners`, each pod runs for its recorded duration instead of ending when the log says."""
        self.engine = Engine(policy)
        self._report, self._runners = report, runners
        self._api_server = ApiServer(policy.scheduler_names[0], report)
        self._instant = Instant()
        self._arrived_bound: set[str] = set()
        self._nodes_gone: set[str] = set()
        self._round_clock = RoundClock(policy.descheduler)
        self._evicted: list[tuple[int, str]] = []  # a heap of end time and UID
        self.round_counters = RoundCounters()

    def run(self, logs: Sequence[Iterable[Record]]) -> Iterator[Instant]:
        return self.follow(instants(logs, self._report))

    def follow(self, timeline: Iterable[Step]) -> Iterator[Instant]:
        steps = self._steps(self._runners.without_ends(timeline) if self._runners else timeline)
        for step in chain(read_ahead(self._before_feedback(steps)), steps):
            if not isinstance(step, _End):
                self._apply(step)
                continue
            self._instant.events = step.events
            yield self._finish_instant(step.time)
            while step.following is not None and (due := self._next_timer()) is not None and due < step.following:
                yield self._finish_instant(due)

    def finish(self) -> Iterator[Instant]:
        """Runs on after the log's end, until nothing waits for members or claims to come, and no evicted pod is left.

        No more descheduler rounds are run.
        """
        self._round_clock.stop()
        state = self.engine.state
        times = *(progress.size.settles_at for progress in state.gangs.progress.values()), *state.backing_off.values()
        last_settling = max((time for time in times if time is not None), default=None)
        while last_settling is not None and (due := self._next_timer()) is not None and due <= last_settling:
            yield self._finish_instant(due)
        for _ in range(_MOST_CASCADES):
            last = max(self._evicted, default=None)
            while last and self._evicted and self._evicted[0][0] <= last[0]:
                yield self._finish_instant(self._evicted[0][0])

    def _before_feedback(self, steps: Iterator[Event | _End]) -> Iterator[Event | _End]:
        """Reads ahead only while no decision can change the meaning of later events, as an eviction or a claim can.

        Where there are teams, a reclaim evicts even if all pods have one priority.
        """
        policy, priorities = self.engine.policy, set()
        for step in steps if self._may_read_ahead() else ():
            yield step
            if isinstance(step, Pod):
                priorities.add(step.priority)
                if step.claim_refs or (len(priorities) > 1 and policy.preemption):
                    return
            elif isinstance(step, _WITH_FEEDBACK):
                return

    def _may_read_ahead(self) -> bool:
        policy = self.engine.policy
        may_evict = policy.descheduler.strategies or policy.gangs.evict_half_bound or self.engine.state.teams.active
        return not (may_evict or self._runners)

    def _steps(self, timeline: Iterable[Step]) -> Iterator[Event | _End]:
        count = 0
        for step in timeline:
            if isinstance(step, EndOfInstant):
                yield from self._api_server.end_instant(step.time)
                yield _End(*step, count)
                count = 0
                continue
            count += 1
            if event := self._api_server.accept(step):
                yield event

    def _next_timer(self) -> int | None:
        if self._round_clock.due is None and not (self._evicted or self._runners):
            return self._engine_timer()
        timers = self._engine_timer(), self._round_clock.due, self._evicted[0][0] if self._evicted else None
        running = [timer for timer in (*timers, self._runners.due if self._runners else None) if timer is not None]
        return min(running) if running else None

    def _apply(self, event: Event) -> None:
        if self._runners and isinstance(event, Pod):
            self._instant.sightings.append(event)
        if isinstance(event, PodEnded):
            self._instant.ended.append(event.uid)
        elif isinstance(event, Pod) and event.node and event.uid not in self.engine.state.pods:
            self._arrived_bound.add(event.uid)
        elif self._runners and isinstance(event, NodeRow) and not event.node:
            self._nodes_gone.add(event.name)
        self.engine.apply(event)

    def _finish_instant(self, now: int) -> Instant:
        instant = self._instant
        instant.time = now
        if self._runners:
            self._make_way(self._runners, now)
        if self._arrived_bound and self.engine.state.decisions_made:
            overlaps = filter(None, map(self._overlap, self._arrived_bound))
            instant.overlaps = sorted(overlaps, key=lambda overlap: (overlap.pod, overlap.node))
        self._arrived_bound.clear()
        self._settle(now)
        if self._round_clock.rings(now):
            self._deschedule(now)
        instant.changed = self.engine.rows.take_changed_keys()
        self._instant = Instant()
        return instant

    def _make_way(self, runners: Runners, now: int) -> None:
        """Displaces our pods where the log removes their node or binds another pod over them."""
        state, node_infos = self.engine.state, self.engine.state.ledger.nodes
        self._end_finished(runners, now)

        def displace(uids: Iterable[str]) -> bool:
            ours = (info for uid in uids if (info := state.pods.get(uid)) and info.grant)
            if latest := max(ours, key=lambda info: (info.reserved_at, info.pod.uid), default=None):
                self._instant.displaced += 1
                self._replace(latest.pod, now)
            return bool(latest)

        for uid in sorted(self._arrived_bound & state.ledger.residents.keys()):
            runners.start(uid, now)
            while displace(overlapping(state.ledger, uid)):
                pass
        for name in sorted(self._nodes_gone):
            while name in node_infos and not node_infos[name].row.node and displace(node_infos[name].residents):
                pass
        self._nodes_gone.clear()

    def _settle(self, now: int) -> None:
        while True:
            if self._runners:
                self._end_finished(self._runners, now)
            self._end_evicted(now)
            self._instant.decisions += (decisions := self._decide(now))
            has_effects = self._carry_out(decisions, now)
            if not (self._run(decisions, now) or has_effects):
                return

    def _run(self, decisions: list[Decision], now: int) -> bool:
        """Starts the running time of each pod that was placed. Returns whether any has run out already."""
        if not (runners := self._runners):
            return False
        for decision in decisions:
            if decision.type == "reserve":
                runners.start(self._api_server.recorded_uid(decision.uid), now)
        return runners.due is not None and runners.due <= now

    def _end_finished(self, runners: Runners, now: int) -> None:
        for record in runners.take_ends(now):
            for event in filter(None, (self._api_server.accept(record), *self._api_server.end_instant(now))):
                self._apply(event)

    def _carry_out(self, decisions: list[Decision], now: int) -> bool:
        """Applies the decisions. Returns whether any of them did more than bind a pod."""
        has_effects = False
        for decision in decisions:
            for event in self._api_server.write_claims(decision):
                self._apply(event)
                has_effects = True
            if decision.type == "evict" and not decision.dry_run and (pod := self._pod(decision.uid)):
                heapq.heappush(self._evicted, (now + pod.lifecycle.grace_seconds * SECOND, decision.uid))
                has_effects = True
        return has_effects

    def _end_evicted(self, now: int) -> None:
        while self._evicted and self._evicted[0][0] <= now:
            if pod := self._pod(heapq.heappop(self._evicted)[1]):
                self._replace(pod, now)

    def _replace(self, pod: Pod, now: int) -> None:
        """Recreates an evicted pod. In `compare` even a bare pod returns, or a policy would gain by losing work."""
        if self._runners:
            self._runners.pause(self._api_server.recorded_uid(pod.uid), now)
        for event in self._api_server.end_evicted(pod, now, even_if_bare=bool(self._runners)):
            self._apply(event)
            if isinstance(event, Pod):
                self._instant.replacements.append(event.uid)

    def _deschedule(self, now: int) -> None:
        evictions, wake_at = self._round(now)
        self._instant.decisions += evictions
        self._round_clock.rest_until(now if self._carry_out(evictions, now) else wake_at)
        self._settle(now)

    # A `RemoteReplay` replaces `_apply` and the next four, since its engine is elsewhere.

    def _decide(self, now: int) -> list[Decision]:
        engine, decisions = self.engine, []
        while has_work(engine, now):
            decisions += engine.tick(now)
        return decisions

    def _round(self, now: int) -> tuple[list[Decision], int | None]:
        """The evictions, and when the next round could find something else."""
        result = run_round(self.engine, now)
        result.count_into(self.round_counters)
        proposal = result.proposal(self.engine)
        return review(self.engine, proposal, now) if proposal else [], result.wake_at

    def _engine_timer(self) -> int | None:
        return self.engine.next_timer

    def _pod(self, uid: str) -> Pod | None:
        return info.pod if (info := self.engine.state.pods.get(uid)) else None

    def _overlap(self, uid: str) -> Overlap | None:
        state = self.engine.state
        if (resident := state.ledger.residents.get(uid)) is None:
            return None
        rivals = (state.pods[rival] for rival in overlapping(state.ledger, uid))
        ours = tuple(sorted(info.pod.full_name for info in rivals if info.grant))
        return Overlap(resident.node, resident.pod.full_name, ours) if ours else None
