"""Applies each event to the state, and notes who is worth another try. It decides nothing."""

from streams.allocation.account import Resident
from streams.allocation.earmark import Earmark
from streams.allocation.entry import Entry, Undo
from streams.allocation.gangs.upkeep import Upkeep
from streams.allocation.holds import Holds
from streams.allocation.placer import Placer
from streams.allocation.preemption import Preemption
from streams.allocation.state import State
from streams.model.events import BindFailed, EvictFailed, ObjectGone, PodEnded
from streams.model.koordinator.reservation import Reservation
from streams.model.pod import Pod
from streams.model.stored import Stored
from streams.model.workloads import Controller, DisruptionBudget
from streams.topology.row import NodeRow

Event = NodeRow | Pod | PodEnded | BindFailed | EvictFailed | Stored | ObjectGone


class Intake:
    def __init__(self, state: State, placer: Placer, holds: Holds, preemption: Preemption, upkeep: Upkeep) -> None:
        self._state, self._placer, self._holds, self._preemption, self._upkeep = (
            state,
            placer,
            holds,
            preemption,
            upkeep,
        )

    def apply(self, event: Event) -> None:
        if isinstance(event, Pod):
            self._pod_changed(event)
        elif isinstance(event, PodEnded):
            self._pod_ended(event)
        elif isinstance(event, BindFailed):
            self._bind_failed(event)
        elif isinstance(event, EvictFailed):
            self._preemption.refuse(event)
            self._holds.refuse(event.uid, event.plan)
        elif isinstance(event, NodeRow):
            self._node_changed(event)
        else:
            self._object_changed(event.uid, event if isinstance(event, Stored) else None)
        self._holds.stir()

    def _node_changed(self, row: NodeRow) -> None:
        state, absent = self._state, NodeRow(row.name)
        row = row if row.node else absent
        account = state.ledger.accounts.get(row.name)
        if row != (account.row if account else absent):
            state.set_node(row)
            if not row.device or row.device.well_planned != "true":
                self._placer.broke_promise.discard(row.name)
            state.queue.note_room(row.name, review=True)
            state.patience = state.patience._replace(nodes_changed=True)

    def _object_changed(self, uid: str, item: Stored | None) -> None:
        state, old = self._state, self._state.catalog.objects.get(uid)
        if item == old:
            return
        if isinstance(old, Reservation) and old.stand_in:
            state.queue.note_room(old.stand_in.node, review=True)
        state.set_object(item) if item else state.drop_object(uid)
        if not isinstance(item or old, Controller | DisruptionBudget | Reservation):
            state.queue.stir()

    def _pod_changed(self, pod: Pod) -> None:
        state, old = self._state, self._state.entries.get(pod.uid)
        # A binding is never undone, so an unbound version of a bound pod is an old one.
        if not pod.node and (pod.fault or (old and old.pod.node)):
            return
        if old is None:
            state.set_entry(Entry(pod))
            state.learn_from(pod)
        elif old.pod == pod:
            return
        else:
            self._replace(old, pod)
        if pod.gang or (old and old.pod.gang):
            state.queue.stir()
        elif pod.node or (old and old.grant):
            state.queue.note_arrival()

    def _replace(self, old: Entry, pod: Pod) -> None:
        state = self._state
        before, grant = state.ledger.residents.get(pod.uid), old.grant
        if grant and before and pod.node and not old.pod.node and not _lands_on(pod, before):
            self._undo(old, "bound-elsewhere")
            grant = None
        if pod.node or pod.terminating or (pod.shape, pod.gang) != (old.pod.shape, old.pod.gang):
            self._give_up_room(pod.uid)
        role = old.role if pod.gang == old.pod.gang else Entry(pod).role
        state.set_entry(old._replace(pod=pod, grant=grant, tried=False, role=role))
        after = state.ledger.residents.get(pod.uid)
        if before and (after is None or _footprint(after) != _footprint(before)):
            self._note_departure(before)

    def _pod_ended(self, event: PodEnded) -> None:
        state = self._state
        if (entry := state.entries.get(event.uid)) is None:
            return
        if resident := state.ledger.residents.get(event.uid):
            self._note_departure(resident)
        if entry.grant:
            reason = "evicted" if state.is_victim(event.uid) else event.reason
            self._undo(entry, reason)
        self._give_up_room(event.uid)
        if entry.pod.gang:
            self._upkeep.note_end(entry, event.succeeded)
            state.queue.stir()
        state.drop_entry(event.uid)

    def _bind_failed(self, event: BindFailed) -> None:
        state, entry = self._state, self._state.entries.get(event.uid)
        if entry and entry.grant and entry.decision == event.decision and not entry.pod.node:
            self._note_departure(state.ledger.residents[event.uid])
            self._undo(entry, "bind-failed")
            state.set_entry(Entry(entry.pod, failures=entry.failures.one_more(entry.grant.node, event.time)))
            if state.is_victim(event.uid):
                return
            if entry.pod.gang:
                state.set_earmark(Earmark(entry.pod, entry.grant, "repair"))
            elif event.time < entry.held_until:
                self._holds.keep_for(entry.pod, entry.grant, entry.held_until)

    def _undo(self, entry: Entry, reason: str) -> None:
        """In the pool of its reserve, even if its node has moved since."""
        assert entry.grant
        pool = entry.decision.rpartition("/")[0]
        self._state.add_undo(Undo(entry.pod.full_name, entry.pod.uid, reason, entry.grant, pool))

    def _give_up_room(self, uid: str) -> None:
        if (earmark := self._state.earmarks.get(uid)) and earmark.purpose != "repair":
            self._preemption.give_up(earmark)

    def _note_departure(self, resident: Resident) -> None:
        account = self._state.ledger.accounts.get(resident.node)
        fenced = resident.pod.fault or (account and account.row.device and resident.fences())
        self._state.queue.note_room(resident.node, review=bool(fenced))


def _lands_on(pod: Pod, reserved: Resident) -> bool:
    return pod.node == reserved.node and sorted(pod.holdings) == sorted(reserved.holdings)


def _footprint(resident: Resident) -> tuple[object, ...]:
    pod = resident.pod
    return resident.node, resident.holdings, pod.shape.demand, pod.reservation, bool(pod.fault)
