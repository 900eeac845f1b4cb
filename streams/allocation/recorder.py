"""Makes each decision, and changes the state to match."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from streams.allocation import causes
from streams.allocation.entry import Entry, Undo
from streams.allocation.grant import Grant
from streams.allocation.refusal import Refusal
from streams.allocation.state import State
from streams.model.decision import Decision, DecisionType
from streams.model.instants import SECOND, format_time
from streams.model.pod import Pod

_LATEST_EVICTION = 30 * SECOND  # after its decision; a plan that is older may have lost its point
_MEMBERS_KEPT_POSTED = 16  # telling all of a large gang of each arrival would be quadratic


class Recorder:
    def __init__(self, state: State, move_timeout: int) -> None:
        self._state, self._eviction_time = state, min(_LATEST_EVICTION, move_timeout // 2)
        self._now, self._time = 0, format_time(0)

    def set_time(self, now: int) -> None:
        if now != self._now:
            self._now, self._time = now, format_time(now)

    def next_id(self, pod: Pod) -> str:
        """If the next decision is about this pod."""
        return f"{self._state.pool_of(pod)}/{self._state.decisions_made + 1}"

    def reserve(self, entry: Entry, grant: Grant) -> Decision:
        state, pod, held_until = self._state, entry.pod, entry.held_until
        if state.before_reserve:
            state.before_reserve(entry, self.next_id(pod))
        if (earmark := state.earmarks.get(pod.uid)) and earmark.purpose != "repair":
            state.release_earmark(pod.uid)
            held_until = earmark.until or held_until
        decision = self._about(pod, "reserve", gang=pod.gang and pod.gang.name, **grant._asdict())
        state.set_entry(Entry(pod, grant, decision.id, self._now, entry.failures, held_until=held_until))
        state.queue.note_reserve()
        return decision

    def unreserve(self, undo: Undo) -> Decision:
        self._state.drop_undo(undo.uid)
        where = {"node": undo.grant.node, "devices": undo.grant.devices}
        return self._decision("unreserve", undo.pool, undo.pod, undo.uid, reason=undo.reason, **where)

    def refuse(self, pods: Iterable[Pod], refusal: Refusal, restless: bool = False) -> list[Decision]:
        """Only those for whom the causes have changed are told."""
        state, now_told, decisions = self._state, frozenset(refusal.rejections), []
        for index, pod in enumerate(pods):
            entry = state.entries[pod.uid]
            is_news = now_told != entry.causes
            if is_news and entry.causes and index >= _MEMBERS_KEPT_POSTED:
                is_news = not causes.are_akin(now_told, entry.causes)
            if is_news or not entry.tried or restless != entry.restless:
                since = self._now if entry.waiting_since is None else entry.waiting_since
                told = now_told if is_news else entry.causes
                state.set_entry(entry._replace(tried=True, causes=told, restless=restless, waiting_since=since))
            if is_news:
                words = {"message": refusal.message, "rejections": dict(refusal.rejections)}
                decisions.append(self._about(pod, "unschedulable", **words))
        return decisions

    def evict(self, victims: Sequence[tuple[Pod, Mapping[str, str]]], reason: str, dry_run: bool) -> list[Decision]:
        """One plan, whose id is `next_id`. Each victim comes with the fields that are its own."""
        deadline = format_time(self._now + self._eviction_time)
        shared = {
            "reason": reason,
            "dry_run": dry_run,
            "plan": self.next_id(victims[0][0]) if victims else None,
            "moves": len(victims),
            "deadline": deadline,
        }
        return [self._about(pod, "evict", **shared, **own) for pod, own in victims]

    def _about(self, pod: Pod, kind: DecisionType, **fields: Any) -> Decision:
        return self._decision(kind, self._state.pool_of(pod), pod.full_name, pod.uid, **fields)

    def _decision(self, kind: DecisionType, pool: str, pod: str, uid: str, **fields: Any) -> Decision:
        self._state.decisions_made += 1
        decision_id = f"{pool}/{self._state.decisions_made}"
        return Decision(id=decision_id, type=kind, time=self._time, pool=pool, pod=pod, uid=uid, **fields)
