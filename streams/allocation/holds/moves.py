"""Carries out the descheduler's plans: holds their room, finds each hold's recipient, and hands the room over."""

from collections.abc import Iterator, Sequence

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.decisions import evict, held_room, next_id
from streams.allocation.cycle.diagnosis import Diagnosis, everywhere, waits_for_devices, waits_for_held_room
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.unit import unit_of
from streams.allocation.holds.expiry import give_up
from streams.allocation.holds.hold import Hold, Purpose, holds_behind
from streams.allocation.holds.plan import Plan, Victim
from streams.allocation.queue.order import queue_order
from streams.model import Assignment, Decision, Grant, Json, Pod
from streams.model.events import EvictFailed
from streams.model.instants import SECOND, microseconds
from streams.model.policy import DeschedulerPolicy


class Moves:
    def __init__(self, state: MutableState, pods: PodPlacer) -> None:
        self._state, self._pods = state, pods
        self._checked: set[str] = set()  # a cache of the holds that need no attention until something changes

    def carry_out(self, plans: Sequence[Plan], policy: DeschedulerPolicy, now: int) -> list[Decision]:
        """Returns the `evict` decisions. A dry run holds no room, and starts no cooldown."""
        state, decisions = self._state, []
        timeout, cooldown = microseconds(policy.move_timeout), microseconds(policy.cooldown)
        cooled = [name for name, time in state.last_evictions.items() if time + cooldown <= now]
        for workload in () if policy.dry_run else cooled:
            state.set_last_eviction(workload, None)
        for plan in plans:
            victims: list[tuple[Pod, Json]] = [
                (move.pod, {"node": move.source, "to": move.grant.node, "for_pod": (plan.gainer or move.pod).full_name})
                for move in plan.moves
            ]
            if not policy.dry_run:
                until = now + max(move.pod.lifecycle.grace_seconds for move in plan.moves) * SECOND + timeout
                self._hold_room(plan, now, until)
                if plan.starts:
                    victims[0][1].update(held_room((Assignment(pod, grant) for pod, _, grant in plan.starts), until))
            decisions += evict(state, victims, plan.reason, now, timeout, policy.dry_run)
        return decisions

    def _hold_room(self, plan: Plan, now: int, until: int) -> None:
        state, plan_id = self._state, next_id(self._state, plan.moves[0].pod)
        for pod, source, grant in plan.moves:
            waiting = sorted(uid for uid in state.pods_of(pod.workload) if uid not in state.ledger.residents)
            state.set_victim(Victim(pod, source, plan_id, until, waiting_siblings=tuple(waiting)))
            state.set_hold(Hold(pod, grant, Purpose.REPLACEMENT, until, plan=plan_id))
            state.set_last_eviction(pod.workload, now)
        if plan.starts:
            self._hold_for_the_waiting(plan, plan_id, now, until)
        self.note_change()

    def _hold_for_the_waiting(self, plan: Plan, plan_id: str, now: int, until: int) -> None:
        state, (first, _, grant) = self._state, plan.starts[0]
        unit_of(state.pods[first.uid], state).release_holds(state, {start.grant.node for start in plan.starts})
        if not first.gang:
            self.hold_for(first, grant, until, plan_id)
            return
        assignments = [Assignment(pod, grant) for pod, _, grant in plan.starts]
        victims = [state.ledger.residents[move.pod.uid] for move in plan.moves]
        for hold in holds_behind(victims, assignments, Purpose.PREEMPTION, now, until):
            state.set_hold(hold)
            state.activate(hold.pod.uid)

    def hold_for(self, pod: Pod, grant: Grant, until: int, plan_id: str = "") -> None:
        self._state.drop_from_plan(pod.uid)
        self._state.set_hold(Hold(pod, grant, Purpose.DEFRAGMENTATION, until, plan=plan_id, recipient=pod.uid))

    def note_change(self) -> None:
        """Any change in the cluster may bring a recipient, or free its room."""
        self._state.plans_changed = bool(self._state.victims or self._state.holds.planned)
        self._checked.clear()

    def eviction_failed(self, event: EvictFailed) -> None:
        """The victim stays, so the waiting pod gains nothing. Victims that are already leaving keep their new room."""
        state = self._state
        if (victim := state.victims.get(event.uid)) and victim.plan == event.plan:
            gainers = [hold for hold in state.holds.with_purpose(Purpose.DEFRAGMENTATION) if hold.plan == event.plan]
            for hold in filter(None, (state.holds.planned.get(event.uid), *gainers)):
                state.release_hold(hold)
            for hold in state.holds.with_purpose(Purpose.PREEMPTION):
                if event.uid in hold.blockers:
                    give_up(state, hold)
            state.drop_from_plan(event.uid)

    def serve_recipients(self) -> Iterator[tuple[PodInfo, Grant | Diagnosis]]:
        """Yields the result for each recipient. The caller must record one before it asks for the next."""
        state, holds = self._state, self._state.holds.planned
        while state.plans_changed:
            for uid in sorted(state.victims.ended.difference(holds)):
                state.drop_from_plan(uid)
            if (first := min(holds.keys() - self._checked, default=None)) is None:
                state.plans_changed = False
                return
            self._checked.add(first)
            if result := self._serve(holds[first]):
                yield result

    def try_pod(self, pod: Pod) -> Grant | Diagnosis | None:
        """The result for a recipient, or None for any other pod. It changes nothing."""
        hold = self._state.holds.received_by(pod.uid)
        return hold and self._place(pod, hold)

    def _serve(self, hold: Hold) -> tuple[PodInfo, Grant | Diagnosis] | None:
        state, recipient = self._state, self._find_recipient(hold)
        if recipient is None and hold.purpose is Purpose.DEFRAGMENTATION:
            if hold.recipient not in state.backing_off:
                self._release(hold)
            return None
        if hold.recipient != (uid := recipient.uid if recipient else ""):
            state.set_hold(hold := hold._replace(recipient=uid))
        if recipient is None:
            return None
        if isinstance(result := self._place(recipient, hold), Diagnosis):
            return state.pods[uid], result
        self._release(hold)
        return result and (state.pods[uid]._replace(held_until=hold.until or 0), result)

    def _find_recipient(self, hold: Hold) -> Pod | None:
        state = self._state

        def could_use_it(uid: str) -> bool:
            info = state.pods.get(uid)
            is_alike = info and info.pod.own_shape == hold.pod.own_shape and not info.pod.gang
            return bool(info and is_alike and state.is_pending(info))

        if could_use_it(hold.recipient):
            return state.pods[hold.recipient].pod
        # A controller replaces a pod only after its deletion has begun, and one watch shows us both in that order.
        victim, current = state.victims.get(hold.pod.uid), state.pods.get(hold.pod.uid)
        if not victim or (current and not current.pod.terminating):
            return None
        siblings = set(state.pods_of(hold.pod.workload)).difference(victim.waiting_siblings)
        free = [state.pods[uid].pod for uid in siblings if uid in state.queue and could_use_it(uid)]
        namesakes = [pod for pod in free if pod.name == hold.pod.name]
        keeps_its_name = hold.pod.lifecycle.controller_kind == "StatefulSet"
        return min(namesakes if namesakes or keeps_its_name else free, key=queue_order, default=None)

    def _place(self, pod: Pod, hold: Hold) -> Grant | Diagnosis | None:
        """None if the held room is lost, as when its node has gone. The pod then goes back to the queue."""
        state, pods, node = self._state, self._pods, hold.grant.node

        def as_aligned(grant: Grant | None) -> Grant | None:
            return grant if grant and grant.level <= hold.grant.level else None

        if unresolvable := pods.prefilter(pod):  # such as a volume claim that has yet to be made
            return everywhere(unresolvable, pods.table)
        leaving = state.leaving(node) + [state.ledger.residents[uid].pod for uid in state.releasing_on(())]
        # The victim itself may keep its successor out, from another node, by anti-affinity, a claim or a quota.
        victim = state.ledger.residents.get(hold.pod.uid) if pod.relations or pod.mounts or state.teams.active else None
        leaving += [victim.pod] if victim and victim.node != node else []
        with Trial(state.ledger, without=[hold.key]) as trial:
            if not leaving:  # Until then, the free room under a hold against starvation may be that hold's own.
                trial.remove(state.starving_on([node]))
            # After a failed bind, another node that is as good is the safer choice.
            grant = as_aligned(pods.place(pod)) if state.pods[pod.uid].failures.nodes else None
            if grant := grant or as_aligned(pods.place_on(pod, node)) or as_aligned(pods.place(pod)):
                return grant
            trial.remove([*(each.uid for each in leaving), *state.starving_on([node])])
            if not as_aligned(pods.place_on(pod, node)):
                return waits_for_devices(node, pods.table) if state.is_in_flux(hold.grant) else None
        return waits_for_held_room([each.full_name for each in leaving], node, pods.table)

    def _release(self, hold: Hold) -> None:
        self._state.release_hold(hold)
        if hold.pod.uid not in self._state.pods:
            self._state.drop_from_plan(hold.pod.uid)
        self.note_change()
