"""Events in, decisions out.

Apply the events of an instant in any order, then tick until the engine is no longer busy.
"""

import heapq
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from streams.allocation.account import Resident
from streams.allocation.entry import Entry, Undo
from streams.allocation.grant import Grant
from streams.allocation.holds import Holds
from streams.allocation.node_table import NodeTable
from streams.allocation.placer import Placer
from streams.allocation.plan import Plan
from streams.allocation.refusal import Refusal, no_room, own_objection
from streams.allocation.rows import load_rows
from streams.allocation.sieve import Sieve
from streams.allocation.state import State
from streams.model.decision import Decision, DecisionType
from streams.model.events import BindFailed, EvictFailed, ObjectGone, PodEnded
from streams.model.fields import Json
from streams.model.instants import SECOND, format_time, microseconds
from streams.model.pod import Pod, Shape
from streams.model.policy import Policy
from streams.model.workloads import WorkloadObject
from streams.topology.row import NodeRow

DECISIONS_PER_TICK = 500
DEFAULT_POOL = "default"

_LATEST_EVICTION = 30 * SECOND  # after its decision; a plan that is older may have lost its point
_MOST_REFUSALS = 4096

Event = NodeRow | Pod | PodEnded | BindFailed | EvictFailed | WorkloadObject | ObjectGone


class Engine:
    def __init__(self, policy: Policy, rows: Mapping[str, Json] | None = None) -> None:
        """`rows` are those that an earlier engine's state gave; this one then decides as that one would."""
        self.policy = policy
        self.state = State(policy.scheduler_names)
        load_rows(self.state, rows or {})
        self._table = NodeTable(self.state.ledger)
        self.placer = Placer(self._table, policy.packing, self.state.learner)
        self._holds = Holds(self.state, self.placer)
        self._sieve_for = partial(Sieve, self._table, self.placer)
        self.counters = self.placer.counters
        self._refusals: dict[Shape, Refusal] = {}  # a cache, until any node changes
        self._refused_at = 0

    @property
    def busy(self) -> bool:
        state = self.state
        return bool(state.undos) or state.holds_stirred or state.queue.busy or state.learner.due

    @property
    def next_timer(self) -> int | None:
        """When a tick next has something to do, even if no event comes."""
        if not self.state.holds and not self.state.backing_off:
            return None
        expiries = (hold.until for hold in self.state.holds.values())
        return min(chain(self.state.backing_off.values(), expiries), default=None)

    def apply(self, event: Event) -> None:
        if isinstance(event, Pod):
            self._pod_changed(event)
        elif isinstance(event, PodEnded):
            self._pod_ended(event)
        elif isinstance(event, BindFailed):
            self._bind_failed(event)
        elif isinstance(event, EvictFailed):
            self._holds.refuse(event.uid, event.plan)
        elif isinstance(event, NodeRow):
            self._node_changed(event)
        elif isinstance(event, ObjectGone):
            self.state.drop_object(event.uid)
        elif event != self.state.catalog.objects.get(event.uid):
            self.state.set_object(event)
        self._holds.stir()

    def tick(self, now: int, limit: int = DECISIONS_PER_TICK) -> list[Decision]:
        """At most `limit` decisions; the rest wait for the next tick."""
        for uid in [uid for uid, until in self.state.backing_off.items() if until <= now]:
            entry = self.state.entries[uid]
            self.state.set_entry(entry._replace(failures=entry.failures._replace(retry_at=None)))
            self._holds.stir()
        self._holds.expire(now)
        if self.state.learner.due:
            table = self._table
            table.catch_up()
            self.state.revise_mix(len(table.slots), table.gpu_percent // 100, table.capacity.commonest_gpu_memory())
        return list(islice(self._decide(now, limit), limit))

    def evict(self, plan: Plan, now: int, dry_run: bool) -> list[Decision]:
        """Holds the plan's room, unless it is a dry run. The plan must have been checked against this very state."""
        timeout = microseconds(self.policy.descheduler.move_timeout)
        plan_id, time = self._next_id(), format_time(now)
        if not dry_run:
            grace = max(move.pod.tenure.grace_seconds for move in plan.moves) * SECOND
            self._holds.take(plan, plan_id, now + grace + timeout)
        deadline = format_time(now + min(_LATEST_EVICTION, timeout // 2))
        shared = {"reason": plan.reason, "dry_run": dry_run, "plan": plan_id, "moves": len(plan.moves)}
        decisions = []
        for move in plan.moves:
            own = {"node": move.source, "to": move.grant.node, "for_pod": (plan.start or move).pod.full_name}
            pod = move.pod
            decisions.append(self._decision("evict", time, pod.full_name, pod.uid, deadline=deadline, **shared, **own))
        return decisions

    def try_pod(self, pod: Pod) -> Grant | Refusal:
        """Where the pod would go now, or why it would wait. Changes no state."""
        self._table.catch_up()
        if objection := own_objection(pod, self.state.ledger):
            cause, message = objection
            return Refusal(message, {cause: len(self._table.slots)})
        if self._refused_at != self._table.version or len(self._refusals) >= _MOST_REFUSALS:
            self._refused_at, self._refusals = self._table.version, {}
        if not (refusal := self._refusals.get(pod.shape) if self._refusals else None):
            if grant := self._place(pod):
                return grant
            refusal = self._refusals[pod.shape] = no_room(pod.shape, self.placer, self.state.ledger)
        return Refusal(refusal.message, dict(refusal.rejections))

    def gpu_percent(self) -> tuple[int, int]:
        """What is allocated and what there is, counting 100 for each GPU."""
        self._table.catch_up()
        return self._table.gpu_percent_allocated, self._table.gpu_percent

    def not_well_planned(self) -> set[str]:
        """The nodes whose label says so, or whose promise this engine has found broken."""
        labels = {each.row.name: each.row.device.well_planned for each in self.state.ledger.nodes() if each.row.device}
        return {name for name, label in labels.items() if label == "false"} | self.placer.broke_promise

    def _place(self, pod: Pod) -> Grant | None:
        entry = self.state.entries.get(pod.uid)
        avoided = entry.failures.nodes if entry else ()
        return (self.placer.place(pod.shape, avoided) if avoided else None) or self.placer.place(pod.shape)

    def _node_changed(self, row: NodeRow) -> None:
        absent = NodeRow(row.name)
        row = row if row.node else absent
        account = self.state.ledger.accounts.get(row.name)
        if row != (account.row if account else absent):
            self.state.set_node(row)
            if not row.device or row.device.well_planned != "true":
                self.placer.broke_promise.discard(row.name)
            self.state.queue.note_room(row.name, review=True)

    def _pod_changed(self, pod: Pod) -> None:
        old = self.state.entries.get(pod.uid)
        # A binding is never undone, so an unbound version of a bound pod is an old one.
        if not pod.node and (pod.fault or (old and old.pod.node)):
            return
        if old is None:
            self.state.set_entry(Entry(pod))
            self.state.learn_from(pod)
            return
        if old.pod == pod:
            return
        before, grant = self.state.ledger.residents.get(pod.uid), old.grant
        if grant and before and pod.node and not old.pod.node and not _lands_on(pod, before):
            self.state.add_undo(Undo(pod.full_name, pod.uid, "bound-elsewhere", grant))
            grant = None
        self.state.set_entry(old._replace(pod=pod, grant=grant, tried=False))
        after = self.state.ledger.residents.get(pod.uid)
        if before and (after is None or _footprint(after) != _footprint(before)):
            self._note_departure(before)

    def _pod_ended(self, event: PodEnded) -> None:
        if (entry := self.state.entries.get(event.uid)) is None:
            return
        if resident := self.state.ledger.residents.get(event.uid):
            self._note_departure(resident)
        if entry.grant:
            reason = "evicted" if self.state.is_victim(event.uid) else event.reason
            self.state.add_undo(Undo(entry.pod.full_name, event.uid, reason, entry.grant))
        self.state.drop_entry(event.uid)

    def _bind_failed(self, event: BindFailed) -> None:
        entry = self.state.entries.get(event.uid)
        if entry and entry.grant and entry.decision == event.decision and not entry.pod.node:
            self._note_departure(self.state.ledger.residents[event.uid])
            self.state.add_undo(Undo(entry.pod.full_name, event.uid, "bind-failed", entry.grant))
            self.state.set_entry(Entry(entry.pod, failures=entry.failures.one_more(entry.grant.node, event.time)))
            if event.time < entry.held_until:
                self._holds.keep_for(entry.pod, entry.grant, entry.held_until)

    def _note_departure(self, resident: Resident) -> None:
        account = self.state.ledger.accounts.get(resident.node)
        fenced = resident.pod.fault or (account and account.row.device and resident.fences())
        self.state.queue.note_room(resident.node, review=bool(fenced or resident.pod.anti_affinity))

    def _decide(self, now: int, limit: int) -> Iterator[Decision]:
        """The state is whole at each yield, since the tick may end there."""
        time = format_time(now)
        undos = self.state.undos
        for undo in heapq.nsmallest(limit, undos.values(), key=lambda undo: (undo.pod, undo.uid)) if undos else ():
            self.state.drop_undo(undo.uid)
            where = {"node": undo.grant.node, "devices": undo.grant.devices}
            yield self._decision("unreserve", time, undo.pod, undo.uid, reason=undo.reason, **where)
        swept = ((entry, self._answer(entry)) for entry in self.state.queue.sweep(self._sieve_for))
        for entry, answer in chain(self._holds.settle(), swept):
            pod = entry.pod
            if isinstance(answer, Grant):
                reserve = self._decision("reserve", time, pod.full_name, pod.uid, **answer._asdict())
                self.state.set_entry(Entry(pod, answer, reserve.id, now, entry.failures, held_until=entry.held_until))
                yield reserve
            elif answer:
                causes = frozenset(answer.rejections)
                if not entry.tried or causes != entry.causes:
                    self.state.set_entry(entry._replace(tried=True, causes=causes))
                if causes != entry.causes:
                    yield self._decision("unschedulable", time, pod.full_name, pod.uid, **answer._asdict())

    def _answer(self, entry: Entry) -> Grant | Refusal | None:
        """None if the nodes that gained room have nothing new to say to a pod that was refused."""
        retry, shape = self.state.queue.retry, entry.pod.shape
        if not entry.tried or retry.review:
            return self.try_pod(entry.pod)
        found = self.placer.causes_on(shape, retry.nodes)
        if found is None:
            if grant := self._place(entry.pod):
                # An objection of the pod's own must be told, since it may not hold for the rest of its line.
                return self.try_pod(entry.pod) if own_objection(entry.pod, self.state.ledger) else grant
            found = self.placer.causes_on(shape, retry.nodes)
        return None if found is not None and found <= (entry.causes or set()) else self.try_pod(entry.pod)

    def _next_id(self) -> str:
        return f"{DEFAULT_POOL}/{self.state.decisions_made + 1}"

    def _decision(self, kind: DecisionType, time: str, pod: str, uid: str, **fields: Any) -> Decision:
        decision_id = self._next_id()
        self.state.decisions_made += 1
        return Decision(id=decision_id, type=kind, time=time, pool=DEFAULT_POOL, pod=pod, uid=uid, **fields)


def _lands_on(pod: Pod, reserved: Resident) -> bool:
    return pod.node == reserved.node and sorted(pod.holdings) == sorted(reserved.holdings)


def _footprint(resident: Resident) -> tuple[object, ...]:
    pod = resident.pod
    return resident.node, resident.holdings, pod.shape.demand, pod.anti_affinity, bool(pod.fault)
