"""Applies each event to the state, and tells the queue which pods may be worth another try. It decides nothing."""

from dataclasses import dataclass

from streams.allocation.cache.claim_tracker import DRA_TYPES
from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import NO_FAILURES, BindFailures, MemberMode, PodInfo
from streams.allocation.cache.resident import CLAIM_PREFIX, Resident
from streams.allocation.cycle.reserve import owe_unreserve
from streams.allocation.cycle.suspicion import note_end
from streams.allocation.devices.allocator import DeviceAllocator
from streams.allocation.gangs.tracker import GangTracker
from streams.allocation.holds.expiry import give_up
from streams.allocation.holds.hold import Hold, Purpose
from streams.allocation.holds.moves import Moves
from streams.allocation.holds.nominees import nominations_on
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.run_times.learning import note_run
from streams.model import ClusterObject, Pod
from streams.model.dra.claims import ResourceClaim
from streams.model.events import BindFailed, EvictFailed, ObjectGone, PodEnded
from streams.model.gang import PodGroup
from streams.model.instants import SECOND
from streams.model.koordinator.reservation import Reservation
from streams.model.quota import Quota
from streams.model.workloads import Controller, DisruptionBudget
from streams.topology.row import NodeRow

Event = NodeRow | Pod | PodEnded | BindFailed | EvictFailed | ClusterObject | ObjectGone

# A pod's claims are made just after it. Calling it unschedulable meanwhile would alarm its owner and the autoscaler.
_CLAIM_GRACE = 10 * SECOND


@dataclass(frozen=True)
class EventHandlers:
    state: MutableState
    devices: DeviceAllocator
    moves: Moves
    preemption: Preemption
    tracker: GangTracker

    def apply(self, event: Event) -> None:
        if isinstance(event, Pod):
            self._pod_changed(self.state.claims.resolve(event))
        elif isinstance(event, PodEnded):
            note_end(self.state, event)
            self._pod_ended(event)
        elif isinstance(event, BindFailed):
            self._bind_failed(event)
            self.preemption.binding_denied(event)
        elif isinstance(event, EvictFailed):
            self.preemption.eviction_failed(event)
            self.moves.eviction_failed(event)
        elif isinstance(event, NodeRow):
            self._node_changed(event if event.node else NodeRow(event.name))
        else:
            self._object_changed(event.uid, event if isinstance(event, ClusterObject) else None)
        self.moves.note_change()

    def _node_changed(self, row: NodeRow) -> None:
        state = self.state
        if row == (old := state.ledger.row_of(row.name)):
            return
        labels = _only_labels_in(old, row)
        devices = state.ledger.nodes[row.name].as_labelled() if labels else None
        state.set_node(row)
        if not row.device or row.device.well_planned != "true":
            self.devices.wrongly_labelled.discard(row.name)
        if labels and devices == state.ledger.nodes[row.name].as_labelled():
            state.queue.note_labels(row.name, labels)
        else:
            state.offer_node(row.name)

    def _object_changed(self, uid: str, item: ClusterObject | None) -> None:
        state = self.state
        if item == (old := state.objects.by_uid.get(uid)):
            return
        if isinstance(item or old, DRA_TYPES):
            self._claim_object_changed(uid, old, item)
            return
        was_active = state.teams.active
        if isinstance(old, Reservation) and old.reserve_pod:
            state.queue.note_room(old.reserve_pod.node, retry_everything=True)
        state.set_object(uid, item)
        if isinstance(item, Reservation) and item.reserve_pod and state.holds.queued:
            self._note_intrusion(item.reserve_pod.node)
        if isinstance(group := item or old, PodGroup):
            self._note_gang_change(group.key)
        if any(isinstance(each, Quota) for each in (old, item)) and (was_active or state.teams.active):
            state.queue.note_quota_change()
        # These three kinds change often, and keep no pod from starting but by that annotation.
        was_in_the_way = isinstance(old, Controller) and old.has_stray_gang_annotation
        if isinstance(group, PodGroup):
            state.queue.note_gangs_or_victims()
        elif was_in_the_way or not isinstance(item or old, Controller | DisruptionBudget | Reservation):
            state.queue.note_object_change()

    def _claim_object_changed(self, uid: str, old: ClusterObject | None, item: ClusterObject | None) -> None:
        """Claims change with every pod that has one, so only the pods and nodes that are concerned are told."""
        state, ledger = self.state, self.state.ledger
        alone = ledger.residents.get(CLAIM_PREFIX + uid)
        for before in state.set_object(uid, item):
            self._update_pod(before, state.pods[before.pod.uid].pod)
        if not isinstance(item or old, ResourceClaim):
            for name in ledger.claims.pools.nodes_concerned(old, item):
                state.queue.note_room(name, retry_everything=True)
            state.starvation = state.starvation._replace(nodes_changed=True)
        elif alone and alone != ledger.residents.get(alone.pod.uid):
            self._note_departure(alone)

    def _pod_changed(self, pod: Pod) -> None:
        state, old = self.state, self.state.pods.get(pod.uid)
        # A binding is never undone, so an unbound version of a bound pod must be an old one.
        if (not pod.node and (pod.error or (old and old.pod.node))) or (old and old.pod == pod):
            return
        if old is None:
            is_early = pod.shape.awaits_claim and not pod.node and state.is_ours(pod)
            failures = BindFailures(retry_at=pod.created + _CLAIM_GRACE) if is_early else NO_FAILURES
            state.set_pod(
                PodInfo(pod, failures=failures, predicted=state.run_times.prediction_for(pod) if pod.node else 0)
            )
            state.learn_from(pod)
        else:
            self._update_pod(old, pod)
        if pod.node and state.holds.queued and not (old and (old.pod.node or state.pods[pod.uid].grant)):
            self._note_intrusion(pod.node)
        if member := pod.gang or (old and old.pod.gang):
            self._note_gang_change(member.name)
            state.queue.note_gangs_or_victims()
        if pod.node or (old and old.grant):
            state.queue.note_arrival(pod, old.pod if old else pod)

    def _update_pod(self, old: PodInfo, pod: Pod) -> None:
        state = self.state
        before, grant, failures = old.resident(), old.grant, old.failures
        if grant and before and pod.node and not old.pod.node and not _is_bound_as_reserved(pod, before):
            owe_unreserve(state, old, "bound-elsewhere")
            grant = None
        is_changed = (pod.shape, pod.gang, pod.scheduler) != (old.pod.shape, old.pod.gang, old.pod.scheduler)
        if pod.node or pod.terminating or is_changed:
            self._give_up_hold(pod.uid)
        if pod.node and pod.uid in state.attempts:
            state.set_attempt(pod.uid, None)
        mode = old.mode if pod.gang == old.pod.gang else MemberMode.TOGETHER
        if old.pod.shape.awaits_claim and not pod.shape.awaits_claim:
            failures = failures if failures.total else NO_FAILURES
        if pod.shape.demand.claims and not (old.pod.shape.demand.claims or pod.shape.demand.gpu):
            state.learn_from(pod)  # Its size was not known when it arrived.
        if pod.node and not (old.pod.node or grant):  # Another scheduler has placed it.
            old = old._replace(predicted=state.run_times.prediction_for(pod), backfilled=None)
        state.set_pod(old._replace(pod=pod, grant=grant, tried=False, mode=mode, failures=failures))
        after = state.ledger.residents.get(pod.uid)
        if before and (after is None or _footprint(after) != _footprint(before)):
            self._note_departure(before)
        elif before and _terms(pod) != _terms(before.pod):
            state.offer_quota(before.pod, before.node)  # It may be another team's now, or have become preemptible.

    def _pod_ended(self, event: PodEnded) -> None:
        state = self.state
        if event.success != state.gangs.successes.get(event.uid):
            state.set_success(event.uid, event.success)
        if (info := state.pods.get(event.uid)) is None:
            return
        if resident := state.ledger.residents.get(event.uid):
            self._note_departure(resident)
            note_run(state, info, event)
        if info.grant:
            owe_unreserve(state, info, "evicted" if event.uid in state.victims else event.reason)
        self._give_up_hold(event.uid)
        if event.uid in state.attempts:
            state.set_attempt(event.uid, None)
        if info.pod.gang:
            self.tracker.member_ended(info, event.succeeded)
            self._note_gang_change(info.pod.gang.name)
            state.queue.note_gangs_or_victims()
        state.drop_pod(event.uid)

    def _bind_failed(self, event: BindFailed) -> None:
        state, info = self.state, self.state.pods.get(event.uid)
        if info and info.grant and info.decision == event.decision and not info.pod.node:
            self._note_departure(state.ledger.residents[event.uid])
            owe_unreserve(state, info, "bind-failed")
            failures = info.failures.one_more(info.grant.node, event.time)
            state.set_pod(PodInfo(info.pod, failures=failures, backfilled=info.backfilled if info.pod.gang else None))
            if event.uid in state.victims or state.is_on_lent_room(info):
                return
            if info.pod.gang:
                state.set_hold(Hold(info.pod, info.grant, Purpose.REPAIR))
            elif event.time < info.held_until:  # Pods were evicted for this room, and that must not be in vain.
                self.moves.hold_for(info.pod, info.grant, info.held_until)

    def _note_gang_change(self, name: str) -> None:
        for gang in self.state.gangs.group_of(name) if self.state.teams.active else ():
            self.state.queue.note_gang_change(gang)

    def _give_up_hold(self, uid: str) -> None:
        self.state.release_quota_hold(uid)
        if hold := self.state.holds.own(uid):
            give_up(self.state, hold)

    def _note_intrusion(self, name: str) -> None:
        """Another scheduler may have taken the room of the preemptors on this node, so the next event wakes them."""
        state = self.state
        for hold in nominations_on(node, state) if (node := state.ledger.nodes.get(name)) else ():
            if (info := state.pods.get(hold.pod.uid)) and not info.pod.gang:
                state.set_pod(info._replace(needs_more_than_room=True))

    def _note_departure(self, resident: Resident) -> None:
        node = self.state.ledger.nodes.get(resident.node)
        ends_a_fence = resident.pod.error or (node and node.fences_of(resident))
        self.state.offer_room(resident.node, [use.allocation for use in resident.claims], bool(ends_a_fence))
        self.state.offer_quota(resident.pod, resident.node)
        self.state.queue.note_departure(resident.pod)


def _only_labels_in(old: NodeRow, new: NodeRow) -> set[str]:
    """The keys of the labels that differ, if nothing else does."""
    before, after = old.node, new.node
    if before and after and old.device == new.device and before._replace(labels=after.labels) == after:
        return {key for key, _ in before.labels.items() ^ after.labels.items()}
    return set()


def _is_bound_as_reserved(pod: Pod, reserved: Resident) -> bool:
    return pod.node == reserved.node and sorted(pod.allocations) == sorted(reserved.allocations)


def _terms(pod: Pod) -> tuple[object, ...]:
    return pod.quota, pod.labels, pod.lifecycle.protection


def _footprint(resident: Resident) -> tuple[object, ...]:
    """If this is unchanged, the pod has freed nothing."""
    pod = resident.pod
    return resident.node, resident.allocations, resident.claims, pod.shape.demand, pod.reservation, bool(pod.error)
