"""Every change to the engine's state."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from streams.allocation.cache.claim_tracker import DRA_TYPES
from streams.allocation.cache.pod_info import PendingUnreserve, PodInfo
from streams.allocation.cache.state import State
from streams.allocation.devices.suspects import Suspects
from streams.allocation.gangs.membership import GangProgress
from streams.allocation.holds.budget import HoldBudget
from streams.allocation.holds.history import HoldHistory
from streams.allocation.holds.hold import Hold
from streams.allocation.holds.plan import Rounds, Victim
from streams.allocation.preemption.attempt import Attempt
from streams.allocation.queue.fair_queue import FairQueue
from streams.allocation.queue.queue import Queue
from streams.allocation.run_times.history import RunHistory
from streams.allocation.teams.records import PastUse, QuotaHold
from streams.model import ClusterObject, Pod
from streams.model.dra.allocation import Allocation
from streams.model.gang import PodGroup, Success
from streams.model.koordinator.reservation import Reservation
from streams.model.quota import Quota
from streams.model.services import revision_of
from streams.model.workloads import Controller, DisruptionBudget
from streams.topology.row import NodeRow


class MutableState(State):
    """Each method keeps the ledger, the queue and the gangs in step, and marks the rows that must be saved."""

    def set_node(self, row: NodeRow) -> None:
        self.ledger.set_row(row)
        self.changed_keys.add(f"node/{row.name}")

    def set_pod(self, info: PodInfo) -> None:
        """Puts the pod where it now belongs: in the ledger, in back-off, in the queue, or in none of them."""
        if (pod := self.claims.resolve(info.pod)) is not info.pod:
            info = info._replace(pod=pod)
        old = self._take_out(pod.uid)
        self.pods[pod.uid] = info
        self.victims.ended.discard(pod.uid)
        if info.overtaking:
            self.overtakers.add(info)
        if not old or old.pod is not pod:
            if old:
                self._unindex_pod(old.pod)
            self._index_pod(pod)
        if not (resident := info.resident()):
            self.ledger.discard(pod.uid)
        if resident:
            self.ledger.put(resident)
            self.run_times.add(info)
        elif info.failures.retry_at is not None:
            self.backing_off[pod.uid] = info.failures.retry_at
        elif self.is_pending(info) and pod.uid not in self._recipients:
            self.queue.add(info, has_hold=pod.uid in self.holds.queued)
        if pod.gang:
            placed = resident is not None and not self.is_leaving(pod)
            self.gangs.add(pod.gang.name, info, placed, waiting=pod.uid in self.queue)
        if pod.resolution or (old and old.pod.resolution):
            self.claims.note_pod(old and old.pod, pod)

    def drop_pod(self, uid: str) -> None:
        if info := self._take_out(uid):
            self.ledger.discard(uid)
            if uid in self.victims:
                self.victims.ended.add(uid)
            self._unindex_pod(info.pod)
            if info.pod.resolution:
                self.claims.note_pod(info.pod, None)

    def activate(self, uid: str) -> None:
        """Has the pod tried again in the next sweep of the queue, whatever has or has not changed."""
        if info := self.pods.get(uid):
            self.set_pod(info._replace(tried=False))

    def set_hold(self, hold: Hold) -> None:
        uid = hold.pod.uid
        if hold.purpose.is_planned:
            self.drop_hold(self.holds.planned.get(uid))
        self.ledger.discard(hold.key)
        self.holds.add(hold)
        self.ledger.add(hold.resident())
        self.changed_keys.add(hold.key)
        if hold.pod.gang:
            self.gangs.changed.add(hold.pod.gang.name)
        if not hold.purpose.is_planned:
            self._sort_again(uid)
        elif hold.recipient:
            self._recipients.add(hold.recipient)
            self.queue.discard(hold.recipient)

    def drop_hold(self, hold: Hold | None) -> None:
        if hold:
            self.holds.remove(hold)
            self.ledger.discard(hold.key)
            self.changed_keys.add(hold.key)
            self._recipients.discard(hold.recipient)
            if hold.belongs_to_gang:
                self.gangs.review_overdue()
            self.activate(hold.recipient) if hold.purpose.is_planned else self._sort_again(hold.pod.uid)

    def release_hold(self, hold: Hold) -> None:
        """Drops the hold, and offers its room to the waiting pods."""
        self.offer_room(hold.grant.node, (hold.grant.claims or {}).values())
        self.offer_quota(hold.pod, hold.grant.node)
        self.queue.note_departure(hold.pod)
        self.drop_hold(hold)

    def withdraw_hold(self, hold: Hold) -> None:
        """Releases a hold whose pod goes on waiting. Where several hold at once, the search has passed that pod."""
        self.release_hold(hold)
        if self.run_times.ends or self.starvation.is_blocked:
            self.starvation = self.starvation._replace(checked_up_to=None, timed_up_to=None, is_blocked=False)

    def offer_room(self, node: str, claimed: Iterable[Allocation], retry_everything: bool = False) -> None:
        """Tells the queue of freed room. A network-attached device is freed for every node that reaches it."""
        self.queue.note_room(node, retry_everything)
        if self.holds.queued and self.run_times.ends and self.starving_on([node]):
            self.may_backfill = True
        if pools := [pool for each in claimed for pool in each.pools]:
            for name in self.ledger.claims.pools.nodes_of(pools):
                self.queue.note_room(name)

    def offer_node(self, name: str) -> None:
        """Tells the queue and the holds of a change in a node, which may end any cause."""
        self.queue.note_room(name, retry_everything=True)
        self.starvation = self.starvation._replace(nodes_changed=True)

    def review_labels(self) -> None:
        """It waits for the tick, since a pod that selects by a label may come or go in the same instant."""
        retry = self.queue.retry
        outlived = any(hold.pod.relations and hold.pod.uid not in self.pods for hold in self.holds)
        for name in retry.relabelled if outlived or self.selected_labels.has_any(retry.labels) else ():
            self.offer_node(name)
        retry.labels, retry.relabelled = set(), set()

    def offer_quota(self, pod: Pod, node: str) -> None:
        """Tells the queue that the pod no longer counts against its team."""
        if self.teams.active and not self.queue.retry.quotas_changed:
            self.teams.refresh()
            self.queue.note_quota(self.teams.of(pod, node).key)

    def choose_queue(self) -> None:
        """A queue is sorted by one tree of teams, or by none. So after a change of quotas it is made anew."""
        if self.teams.active:
            self.teams.refresh()
        if (old := self.queue).tree is not (self.teams.tree if self.teams.active else None):
            self.queue = FairQueue(self.teams, self.ledger) if self.teams.active else Queue()
            self.queue.retry = old.retry
            for uid in old:
                self.queue.add(self.pods[uid], has_hold=uid in self.holds.queued)

    def set_past_use(self, team: str, past: PastUse | None) -> None:
        self._set(self.teams.past, "team", team, past)
        if known := self.teams.tree.teams.get(team):
            self.teams.order.note_change([known])

    def set_quota_hold(self, uid: str, hold: QuotaHold | None) -> None:
        if (old := self.teams.quota_holds.get(uid)) and self.teams.quota_holders.get(old.team) == uid:
            del self.teams.quota_holders[old.team]
        if hold:
            self.teams.quota_holders[hold.team] = uid
        self._set(self.teams.quota_holds, "quota", uid, hold)

    def set_paid_up_at(self, team: str, time: int | None) -> None:
        self._set(self.teams.paid_up_at, "quota-budget", team, time)

    def release_quota_hold(self, uid: str) -> None:
        if hold := self.teams.quota_holds.get(uid):
            self.set_quota_hold(uid, None)
            self.queue.note_quota(hold.team)

    def set_victim(self, victim: Victim) -> None:
        self.drop_from_plan(victim.pod.uid)
        self.victims.add(victim)
        if victim.pod.uid not in self.pods:
            self.victims.ended.add(victim.pod.uid)
        self.teams.recount(victim.pod.uid)
        if victim.preempted:
            self._sort_again(victim.pod.uid)

    def drop_from_plan(self, uid: str) -> None:
        """Forgets that the pod is a victim, and drops the planned hold that is in its name. The two share a row."""
        self.drop_hold(self.holds.planned.get(uid))
        self.changed_keys.add(f"hold/{uid}")
        self.teams.recount(uid)
        if (victim := self.victims.remove(uid)) and victim.preempted:
            self._sort_again(uid)

    def set_unreserve(self, uid: str, pending: PendingUnreserve | None) -> None:
        self._set(self.unreserves, "undo", uid, pending)

    def set_attempt(self, uid: str, attempt: Attempt | None) -> None:
        self._set(self.attempts, "attempt", uid, attempt)
        self.paused_until.pop(uid, None)
        if attempt and attempt.retry_at is not None:
            self.paused_until[uid] = attempt.retry_at

    def set_hold_budget(self, pool: str, budget: HoldBudget | None) -> None:
        self._set(self.hold_budgets, "budget", pool, budget)

    def set_hold_history(self, owner: str, history: HoldHistory | None) -> None:
        self._set(self.hold_histories, "history", owner, history)

    def set_run_history(self, kind: str, history: RunHistory | None) -> None:
        self._set(self.run_times.histories, "runs", kind, history)
        self.run_times.undated.add(kind) if history and history.undated else self.run_times.undated.discard(kind)

    def set_protected_until(self, uid: str, time: int | None) -> None:
        self._set(self.protected_until, "shield", uid, time)

    def set_last_eviction(self, workload: str, time: int | None) -> None:
        self._set(self.last_evictions, "eviction", workload, time)

    def date_releases(self, now: int) -> None:
        """Notes since when each claim has been about to be released, since an event has no time."""
        releasing = {uid for uid in self.ledger.terminating if self.ledger.residents[uid].is_claim}
        for uid in releasing ^ self.releasing_since.keys():
            self._set(self.releasing_since, "release", uid, now if uid in releasing else None)

    def set_progress(self, gang: str, progress: GangProgress) -> None:
        self.gangs.set_progress(gang, progress)
        self.changed_keys.add(f"gang/{gang}")

    def set_success(self, uid: str, success: Success | None) -> None:
        self.gangs.set_success(uid, success)
        self.changed_keys.add(f"success/{uid}")

    def set_suspects(self, node: str, suspects: Suspects) -> None:
        self._set(self.suspects, "suspect", node, suspects or None)

    def set_object(self, uid: str, new: ClusterObject | None) -> list[PodInfo]:
        """None deletes the object. Returns the pods whose claims this has changed, as they were."""
        old = self.objects.by_uid.get(uid)
        item = new or old
        self.objects.add(new) if new else self.objects.discard(uid)
        self.changed_keys.add(f"object/{uid}")
        for each, sign in (new, 1), (old, -1):
            if each:
                self.selected_labels.count(each, sign)
        if isinstance(item, PodGroup):
            self.gangs.note_group(item)
            groups = (each for each in (old, new) if isinstance(each, PodGroup))
            if self.ledger.changes and any(each.quota or each.is_non_preemptible for each in groups):
                self._count_again(item.key)
        elif isinstance(item, Quota):
            self.teams.note_quota_change()
        elif isinstance(item, Controller):
            self.gangs.note_controller(item)
            if _time_terms(old) != _time_terms(new):
                for pod in sorted(self.pods_of(item.key)):
                    self._sort_again(pod)
        elif isinstance(item, DisruptionBudget):
            self.gangs.review_overdue()
        elif isinstance(item, Reservation):
            self.ledger.update_reservation(item.key, self.objects)
        elif isinstance(item, DRA_TYPES):
            return self._resolve_again(self.claims.note_object(old, new, self.pods))
        return []

    def set_rounds(self, rounds: Rounds) -> None:
        self.rounds = rounds
        self.changed_keys.add("rounds")

    def learn_from(self, pod: Pod) -> None:
        if profile := self.learner.count(pod.shape):
            self.changed_keys.add(f"kind/{profile}")
        elif self.is_ours(pod) and not pod.node and (size := self.learner.count_without_gpus(pod.shape)):
            self.changed_keys.add(f"cpu-kind/{size}")

    def revise_host_mix(self, nodes: int, has_node_without_gpus: bool) -> None:
        self.changed_keys.update(["mix", *(f"cpu-kind/{size}" for size in self.learner.host_weights)])
        self.learner.revise_hosts(nodes, has_node_without_gpus)

    def revise_mix(self, nodes: int, gpus: int, gpu_memory: int) -> None:
        self.changed_keys.update(["mix", *(f"kind/{profile}" for profile in self.learner.weights)])
        self.learner.revise(nodes, gpus, gpu_memory)

    def _set(self, table: dict[str, Any], table_name: str, name: str, value: object) -> None:
        """None deletes the entry."""
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
        self.changed_keys.add(f"{table_name}/{name}")

    def _resolve_again(self, uids: Iterable[str]) -> list[PodInfo]:
        changed = []
        for info in [self.pods[uid] for uid in uids]:
            if (pod := self.claims.resolve(info.pod)) is not info.pod:
                self.set_pod(info._replace(pod=pod))
                changed.append(info)
        return changed

    def _take_out(self, uid: str) -> PodInfo | None:
        """Removes the pod from everything but the ledger, which the caller updates."""
        self.changed_keys.add(f"pod/{uid}")
        if info := self.pods.pop(uid, None):
            self.queue.discard(uid)
            self.run_times.discard(uid)
            self.backing_off.pop(uid, None)
            if info.overtaking:
                self.overtakers.remove(info)
            if info.pod.gang:
                self.gangs.remove(info.pod.gang.name, uid)
        return info

    def _index_pod(self, pod: Pod) -> None:
        self.selected_labels.count(pod, 1)
        self._by_workload.setdefault(pod.workload, set()).add(pod.uid)
        if pod.labels and (revision := revision_of(pod)):
            self.revisions.setdefault(revision.service, Counter())[revision.hash] += 1

    def _unindex_pod(self, pod: Pod) -> None:
        self.selected_labels.count(pod, -1)
        if pod.labels and (revision := revision_of(pod)):
            self.revisions[revision.service] -= Counter([revision.hash])
            if not self.revisions[revision.service]:
                del self.revisions[revision.service]
        workload = pod.workload
        self._by_workload[workload].remove(pod.uid)
        if not self._by_workload[workload]:
            del self._by_workload[workload]

    def _count_again(self, gang: str) -> None:
        """Its members may now be another team's."""
        for uid in list(self.gangs[gang].members):
            self._sort_again(uid)
        for hold in [hold for hold in self.holds if hold.pod.gang and hold.pod.gang.name == gang]:
            self.teams.recount(hold.key)

    def _sort_again(self, uid: str) -> None:
        """A hold changes the pod's place in the queue, being a victim how its gang counts it, and its Job its end."""
        if info := self.pods.get(uid):
            self.set_pod(info)


def _time_terms(job: ClusterObject | None) -> tuple[object, int] | None:
    return (job.time_limit, job.started) if isinstance(job, Controller) and job.time_limit.length else None
