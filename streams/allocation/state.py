"""The engine's state."""

from collections.abc import Callable, Collection

from streams.allocation.catalog import Catalog
from streams.allocation.earmark import Earmark, Patience, earmark_uid
from streams.allocation.entry import Entry, Undo
from streams.allocation.gangs.roster import History, Roster
from streams.allocation.ledger import Ledger
from streams.allocation.packing.mix import Learner
from streams.allocation.plan import Hold, Rounds, held_room, held_uid
from streams.allocation.queue import Queue, position
from streams.model.gang import PodGroup
from streams.model.koordinator.reservation import Reservation
from streams.model.pod import Pod
from streams.model.pools import pool_asked, pool_in
from streams.model.stored import Stored
from streams.topology.row import NodeRow


class State:
    """Every change goes through here, so that the ledger, the queue and the saved rows stay in step."""

    def __init__(self, scheduler_names: tuple[str, ...], pool_label: str | None = None) -> None:
        self.ledger = Ledger()
        self.queue = Queue()
        self.catalog = Catalog()
        self.gangs = Roster(self.catalog)
        self.learner = Learner()
        self.entries: dict[str, Entry] = {}
        self.undos: dict[str, Undo] = {}
        self.backing_off: dict[str, int] = {}  # until when, by UID
        self.holds: dict[str, Hold] = {}  # by the UID of their pod
        self.holds_stirred = False  # they have not been looked at since the last change
        self.earmarks: dict[str, Earmark] = {}  # by the UID of their pod
        self.patience = Patience()
        self.shields: dict[str, int] = {}  # until when a pod is not preempted, by UID
        self.last_evictions: dict[str, int] = {}  # when, by workload; kept for the cooldown
        self.rounds = Rounds()
        self.decisions_made = 0
        self.changed_keys: set[str] = set()  # of rows
        # Given the pod and the decision's id, for one who wants to see what a choice was made on.
        self.before_reserve: Callable[[Entry, str], None] | None = None
        self._claimants: set[str] = set()  # they wait for their holds, and not in the queue
        self._scheduler_names, self._pool_label = scheduler_names, pool_label

    def set_node(self, row: NodeRow) -> None:
        self.ledger.set_row(row)
        self.changed_keys.add(f"node/{row.name}")

    def set_entry(self, entry: Entry) -> None:
        pod = entry.pod
        old = self._withdraw(pod.uid)
        self.entries[pod.uid] = entry
        if not old or old.pod is not pod:
            if old:
                self.catalog.remove_pod(old.pod)
            self.catalog.add_pod(pod)
        if resident := entry.resident():
            self.ledger.add(resident)
        elif entry.failures.retry_at is not None:
            self.backing_off[pod.uid] = entry.failures.retry_at
        elif self.is_pending(entry) and pod.uid not in self._claimants:
            self.queue.add(entry, has_room_held=pod.uid in self.earmarks)
        if pod.gang:
            placed = resident is not None and not (pod.terminating or self.is_victim(pod.uid))
            self.gangs.add(pod.gang.name, entry, placed, waiting=pod.uid in self.queue)

    def drop_entry(self, uid: str) -> None:
        if entry := self._withdraw(uid):
            self.catalog.remove_pod(entry.pod)

    def _withdraw(self, uid: str) -> Entry | None:
        self.changed_keys.add(f"pod/{uid}")
        if entry := self.entries.pop(uid, None):
            self.queue.discard(uid)
            self.ledger.discard(uid)
            self.backing_off.pop(uid, None)
            if entry.pod.gang:
                self.gangs.remove(entry.pod.gang.name, uid)
        return entry

    def add_undo(self, undo: Undo) -> None:
        self.undos[undo.uid] = undo
        self.changed_keys.add(f"undo/{undo.uid}")

    def drop_undo(self, uid: str) -> None:
        self.undos.pop(uid, None)
        self.changed_keys.add(f"undo/{uid}")

    def set_hold(self, hold: Hold) -> None:
        self.drop_hold(hold.pod.uid)
        self.holds[hold.pod.uid] = hold
        if hold.grant:
            self.ledger.add(held_room(hold.pod, hold.grant))
        if hold.claimant:
            self._claimants.add(hold.claimant)
            self.queue.discard(hold.claimant)
        if hold.preempted:
            self._file_again(hold.pod.uid)

    def drop_hold(self, uid: str) -> None:
        self.changed_keys.add(f"hold/{uid}")
        if hold := self.holds.pop(uid, None):
            self.ledger.discard(held_uid(uid))
            self._claimants.discard(hold.claimant)
            if entry := self.entries.get(hold.claimant):
                self.set_entry(entry._replace(tried=False))
            if hold.preempted:
                self._file_again(uid)

    def set_earmark(self, earmark: Earmark) -> None:
        uid = earmark.pod.uid
        self.ledger.discard(earmark_uid(uid))
        self.earmarks[uid] = earmark
        self.ledger.add(earmark.resident())
        if earmark.pod.gang:
            self.gangs.changed.add(earmark.pod.gang.name)
        self.changed_keys.add(f"earmark/{uid}")
        self._file_again(uid)

    def drop_earmark(self, uid: str) -> None:
        self.changed_keys.add(f"earmark/{uid}")
        if self.earmarks.pop(uid, None):
            self.ledger.discard(earmark_uid(uid))
            self._file_again(uid)

    def release_earmark(self, uid: str) -> None:
        """Drops it, and offers its room to the queue."""
        self.queue.note_room(self.earmarks[uid].grant.node, review=False)
        self.drop_earmark(uid)

    def repairs_of(self, gangs: Collection[str]) -> list[Earmark]:
        """In no order."""
        repairs = (each for each in self.earmarks.values() if each.purpose == "repair")
        return [each for each in repairs if each.pod.gang and each.pod.gang.name in gangs]

    def _file_again(self, uid: str) -> None:
        if entry := self.entries.get(uid):
            self.set_entry(entry)

    def set_shield(self, uid: str, until: int) -> None:
        self.shields[uid] = until
        self.changed_keys.add(f"shield/{uid}")

    def drop_shield(self, uid: str) -> None:
        self.shields.pop(uid, None)
        self.changed_keys.add(f"shield/{uid}")

    def set_history(self, gang: str, history: History) -> None:
        self.gangs.set_history(gang, history)
        self.changed_keys.add(f"gang/{gang}")

    def set_object(self, item: Stored) -> None:
        self.catalog.add(item)
        self._note_object(item)

    def drop_object(self, uid: str) -> None:
        if item := self.catalog.objects.get(uid):
            self.catalog.discard(uid)
            self._note_object(item)

    def _note_object(self, item: Stored) -> None:
        self.changed_keys.add(f"object/{item.uid}")
        if isinstance(item, PodGroup):
            self.gangs.changed.add(item.key)
        elif isinstance(item, Reservation):
            self.ledger.follow_reservation(item.key, self.catalog)

    def set_last_eviction(self, workload: str, time: int) -> None:
        self.last_evictions[workload] = time
        self.changed_keys.add(f"eviction/{workload}")

    def drop_last_eviction(self, workload: str) -> None:
        self.last_evictions.pop(workload, None)
        self.changed_keys.add(f"eviction/{workload}")

    def set_rounds(self, rounds: Rounds) -> None:
        self.rounds = rounds
        self.changed_keys.add("rounds")

    def learn_from(self, pod: Pod) -> None:
        if kind := self.learner.count(pod.shape):
            self.changed_keys.add(f"kind/{kind}")

    def revise_mix(self, nodes: int, gpus: int, gpu_memory: int) -> None:
        self.changed_keys.update(["mix", *(f"kind/{kind}" for kind in self.learner.weights)])
        self.learner.revise(nodes, gpus, gpu_memory)

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self._scheduler_names

    def pool_of(self, pod: Pod) -> str:
        """That of its node, or else the one that it asks for."""
        account = self.ledger.accounts.get(pod.node) if self._pool_label else None
        if account and account.row.node:
            return pool_in(account.row.node.labels, self._pool_label)
        return pool_asked(pod.shape.rules, self._pool_label)

    def is_pending(self, entry: Entry) -> bool:
        """Whether the pod is ours to place now."""
        pod = entry.pod
        resting = pod.gated or pod.terminating or entry.failures.retry_at is not None
        return self.is_ours(pod) and not (resting or pod.node or entry.grant)

    def is_victim(self, uid: str) -> bool:
        return uid in self.holds and bool(self.holds[uid].source)

    def hold_claimed_by(self, uid: str) -> Hold | None:
        return next((hold for hold in self.holds.values() if hold.claimant == uid), None)

    def take_changed_keys(self) -> set[str]:
        changed, self.changed_keys = self.changed_keys, set()
        return changed

    def is_available(self, pod: Pod) -> bool:
        leaving = pod.terminating or self.is_victim(pod.uid)
        entry = self.entries[pod.uid]
        return pod.tenure.ready and not leaving and bool(pod.node or entry.grant)

    def waiting(self) -> list[Entry]:
        """The queue and the claimants of holds, in order."""
        entries = (self.entries[uid] for uid in (*self.queue, *self._claimants) if uid in self.entries)
        return sorted(filter(self.is_pending, entries), key=lambda entry: position(entry.pod))

    def count_waiting(self) -> int:
        return len(self.queue) + len(self._claimants | self.backing_off.keys())

    def leaving(self, node: str) -> list[Pod]:
        """The pods on a node that are terminating, or that we have had evicted."""
        pods = (resident.pod for resident in self.ledger.accounts[node].residents.values())
        return sorted((pod for pod in pods if pod.terminating or self.is_victim(pod.uid)), key=position)
