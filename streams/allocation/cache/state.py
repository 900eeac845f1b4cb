"""Everything that the engine's decisions depend on, and the questions that can be asked of it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from math import inf

from streams.allocation.cache.claim_room import ClaimRoom
from streams.allocation.cache.claim_tracker import ClaimTracker
from streams.allocation.cache.ledger import Ledger
from streams.allocation.cache.pod_info import PendingUnreserve, PodInfo
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.selected_labels import SelectedLabels
from streams.allocation.devices.suspects import Suspects
from streams.allocation.gangs.membership import Gangs
from streams.allocation.holds.budget import HoldBudget
from streams.allocation.holds.history import HoldHistory
from streams.allocation.holds.hold import Holds, Purpose, StarvationScan, SurveyClock, held_for
from streams.allocation.holds.plan import Rounds
from streams.allocation.holds.victims import Victims
from streams.allocation.preemption.attempt import Attempt
from streams.allocation.queue.order import queue_order
from streams.allocation.queue.queue import Queue
from streams.allocation.run_times.ends import RunTimes
from streams.allocation.scoring.mix import MixLearner
from streams.allocation.teams.accounts import Teams
from streams.allocation.teams.overtakers import Overtakers
from streams.allocation.teams.team import Tenure
from streams.model import Grant, ObjectStore, Pod, Policy
from streams.model.device_plugins import device_plugins
from streams.model.pools import pool_asked, pool_in


class State:
    """This class only reads. Changes go through `MutableState`, which stays inside the engine."""

    def __init__(self, policy: Policy) -> None:
        self.plugins = plugins = device_plugins(policy.device_plugins)
        self.ledger = Ledger(plugins)
        self.queue = Queue()
        self.objects = ObjectStore()
        self.claims = ClaimTracker(self.ledger, self.objects, self._keeps_claims)
        self.gangs = Gangs(self.objects, policy.gangs, plugins)
        self.holds = Holds()
        self.teams = Teams(self.ledger, self.objects, policy, self._tenure_of)
        self.overtakers = Overtakers()
        self.run_times = RunTimes(self.objects, policy.predict_run_times)
        self.selected_labels = SelectedLabels(policy)
        self.learner = MixLearner(plugins)
        self.pods: dict[str, PodInfo] = {}  # by UID, like the next six
        self.unreserves: dict[str, PendingUnreserve] = {}
        self.backing_off: dict[str, int] = {}  # until when
        self.victims = Victims()
        self.attempts: dict[str, Attempt] = {}
        self.paused_until: dict[str, int] = {}  # the `retry_at` of each attempt that has one
        self.protected_until: dict[str, int] = {}  # the pod's eviction was refused, so it is not preempted until then
        self.releasing_since: dict[str, int] = {}  # for each claim that is about to be released, by its resident's UID
        self.last_evictions: dict[str, int] = {}  # when a pod of each workload was last moved, for the cooldown
        self.suspects: dict[str, Suspects] = {}  # the devices on which pods have failed, by node
        self.rounds = Rounds()
        self.starvation = StarvationScan()
        self.survey = SurveyClock()
        self.hold_budgets: dict[str, HoldBudget] = {}  # by pool; a full one that stays full is left out
        self.hold_histories: dict[str, HoldHistory] = {}  # by the unit's owner
        self.revisions: dict[str, Counter[str]] = {}  # how many pods each service has of each revision
        self.plans_changed = False  # victims and planned holds must be looked at again
        self.may_backfill = False  # held room has changed since the waiting pods were last tried in it
        self.decisions_made = 0
        self.changed_keys: set[str] = set()  # the rows that have yet to be saved
        self.before_reserve: Callable[[PodInfo, str], None] | None = None  # see `Engine.watch_reserves`
        self._by_workload: dict[str, set[str]] = {}  # UIDs
        self._recipients: set[str] = set()  # pods that wait for a planned hold, outside the queue
        self._scheduler_names, self._pool_label = policy.scheduler_names, policy.pool_label

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self._scheduler_names

    def pool_of(self, pod: Pod) -> str:
        """The pool of the pod's node, or else the pool that it asks for."""
        node = self.ledger.nodes.get(pod.node) if self._pool_label else None
        if node and node.row.node:
            return pool_in(node.row.node.labels, self._pool_label)
        return pool_asked(pod.shape.rules, self._pool_label)

    def pods_of(self, workload: str) -> Collection[str]:
        """The UIDs of the workload's pods, in no particular order."""
        return self._by_workload.get(workload, ())

    def accelerators_of(self, resident: Resident) -> int:
        """100 for each GPU or other accelerator that it has."""
        return resident.gpu_percent() or self.plugins.percent_in(resident.pod.shape.demand)

    def is_pending(self, info: PodInfo) -> bool:
        """Whether the pod is ours to place now."""
        pod = info.pod
        is_inactive = pod.gated or pod.terminating or info.failures.retry_at is not None
        return self.is_ours(pod) and not (is_inactive or pod.node or info.grant)

    def is_leaving(self, pod: Pod) -> bool:
        """Whether the pod is terminating, or we have decided to evict it."""
        return pod.terminating or pod.uid in self.victims

    def history_of(self, owner: str) -> HoldHistory:
        return self.hold_histories.get(owner, HoldHistory())

    def lasts(self, name: str) -> bool:
        """Whether the pod or service with this `lasting_name` is still there."""
        return name in self.ledger.residents or name in self.revisions

    def is_available(self, pod: Pod) -> bool:
        return pod.lifecycle.ready and not self.is_leaving(pod) and bool(pod.node or self.pods[pod.uid].grant)

    def waiting(self) -> list[PodInfo]:
        """The pending pods in queue order, including those that wait for a planned hold."""
        return sorted(self.pending(), key=lambda info: queue_order(info.pod))

    def pending(self) -> Iterator[PodInfo]:
        """Likewise, in no particular order."""
        return filter(self.is_pending, (self.pods[uid] for uid in (*self.queue, *self._recipients) if uid in self.pods))

    def count_waiting(self) -> int:
        return len(self.queue) + len(self._recipients | self.backing_off.keys())

    def leaving(self, node: str) -> list[Pod]:
        pods = (resident.pod for resident in self.ledger.nodes[node].residents.values())
        return sorted(filter(self.is_leaving, pods), key=queue_order)

    def releasing_on(self, nodes: Collection[str]) -> list[str]:
        """The residents that are claims about to be released, on these nodes or on none. They outlast their pods."""
        if not self.ledger.claims.users:
            return []
        ending = (self.ledger.residents[uid] for uid in sorted(self.ledger.terminating))
        return [each.pod.uid for each in ending if each.is_claim and (each.node in nodes or not each.node)]

    def is_in_flux(self, grant: Grant) -> bool:
        """Whether we cannot tell just now if its claims would fit, as while a driver publishes its slices anew."""
        if not (grant.claims and (node := self.ledger.nodes.get(grant.node)) and node.row.node):
            return False
        published, stock, _ = node.room.claimable or ClaimRoom()
        pools = (published.pools.get(pool) for allocation in grant.claims.values() for pool in allocation.pools)
        return stock.is_fenced or not all(pool and pool.is_usable for pool in pools)

    def starving_on(self, nodes: Collection[str]) -> list[str]:
        """The keys of the holds against starvation on these nodes, except those that a trial has taken out.

        Each was made around the other holds, but counts on top of its blockers, and so would seem to take their room.
        """
        holds = self.holds.with_purpose(Purpose.STARVATION)
        return [hold.key for hold in holds if hold.grant.node in nodes and hold.key in self.ledger.residents]

    def is_on_lent_room(self, info: PodInfo) -> bool:
        """Whether the pod was backfilled into room that is still held. If it ends, that room is not its gang's."""
        return bool(info.backfilled and info.grant and self.starving_on([info.grant.node]))

    def ending_soon(self, now: int, timeout: int, below_priority: float = -inf) -> set[str]:
        """The UIDs of the pods that are worth waiting for, so that no other pod is evicted in their place.

        Those are our victims, claims that are being released, and terminating pods that are due to be gone within
        `timeout`. A terminating pod with a priority under `below_priority` counts however long it has left. One that
        is `timeout` overdue does not count.
        """
        residents = self.ledger.residents
        found = {uid for uid in self.victims if uid in residents}
        for pod in (residents[uid].pod for uid in self.ledger.terminating):
            left = (
                self.releasing_since.get(pod.uid, now) if residents[pod.uid].is_claim else pod.lifecycle.ends_at
            ) - now
            if -timeout < left and (left <= timeout or pod.priority < below_priority):
                found.add(pod.uid)
        return found

    def _tenure_of(self, resident: Resident) -> tuple[Pod, Tenure] | None:
        """Of all that is held, only the room for a pod counts against a team."""
        if not resident.held:
            return resident.pod, Tenure.LEAVING if self.is_leaving(resident.pod) else Tenure.RUNNING
        if not (uid := held_for(resident)):
            return None
        is_starving = (hold := self.holds.find(uid, Purpose.STARVATION)) and hold.key == resident.pod.uid
        info = self.pods.get(uid) if resident.claims else None
        return info.pod if info else resident.pod, Tenure.STARVING if is_starving else Tenure.PROMISED

    def _keeps_claims(self, uid: str) -> bool:
        """The binder undoes a pod's claims before it reports a failed bind, but we may hear of the failure first."""
        info = self.pods.get(uid)
        return bool(info and (info.grant or info.pod.node or not info.failures.total))
