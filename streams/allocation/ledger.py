"""Who holds what, across all nodes."""

from collections import Counter
from collections.abc import Callable, Iterator

from streams.allocation.account import Account, Resident
from streams.allocation.catalog import Catalog
from streams.allocation.reserved import remainder
from streams.model.koordinator.reservation import Reservation
from streams.model.pod import Pod
from streams.topology.row import NodeRow


class Ledger:
    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self.residents: dict[str, Resident] = {}
        self.terminating: set[str] = set()  # UIDs
        self.priorities: Counter[int] = Counter()  # of the residents that are pods
        self.claim_users: dict[str, dict[str, Resident]] = {}  # by NAMESPACE/CLAIM, and then by UID
        self.changed: set[str] = set()  # names of nodes
        self.on_change: Callable[[Resident, int], None] | None = None  # given 1 for an arrival, -1 for a departure
        self.reservations: dict[str, Pod] = {}  # their stand-ins, by name
        self._owners: dict[str, dict[str, Resident]] = {}  # by the name of their Reservation, and then by UID

    def set_row(self, row: NodeRow) -> None:
        self._account(row.name).set_row(row)
        self._close_if_empty(row.name)

    def add(self, resident: Resident) -> None:
        self.residents[resident.pod.uid] = resident
        self._account(resident.node).add(resident)
        if resident.pod.terminating:
            self.terminating.add(resident.pod.uid)
        self._count(resident, 1)

    def discard(self, uid: str) -> None:
        if (resident := self.residents.pop(uid, None)) is None:
            return
        self._account(resident.node).remove(uid)
        self._close_if_empty(resident.node)
        self.terminating.discard(uid)
        self._count(resident, -1)

    def follow_reservation(self, name: str, catalog: Catalog) -> None:
        current = catalog.find(Reservation, name)
        self._set_reservation(name, current.stand_in if current else None)

    def _set_reservation(self, name: str, stand_in: Pod | None) -> None:
        if old := self.reservations.pop(name, None):
            self.discard(old.uid)
        if stand_in:
            self.reservations[name] = stand_in
            owners = [each for each in self._owners.get(name, {}).values() if each.node == stand_in.node]
            self.add(remainder(stand_in, owners))

    def nodes(self) -> Iterator[Account]:
        """The accounts whose Node exists."""
        return (account for account in list(self.accounts.values()) if account.row.node)

    def count_gpu_nodes_without_device(self) -> int:
        return sum(not account.room.devices and account.room.gpu_percent > 0 for account in self.nodes())

    def take_changed(self) -> set[str]:
        """The names of the nodes that changed since the last call."""
        changed, self.changed = self.changed, set()
        return changed

    def _count(self, resident: Resident, sign: int) -> None:
        pod = resident.pod
        if not resident.held:
            self.priorities[pod.priority] += sign
            if not self.priorities[pod.priority]:
                del self.priorities[pod.priority]
        for mount in pod.mounts:
            _list(self.claim_users, f"{pod.namespace}/{mount.claim}", resident, sign)
        if pod.reservation and not resident.held:
            _list(self._owners, pod.reservation, resident, sign)
            self._set_reservation(pod.reservation, self.reservations.get(pod.reservation))
        if self.on_change:
            self.on_change(resident, sign)

    def _account(self, name: str) -> Account:
        self.changed.add(name)
        if name not in self.accounts:
            self.accounts[name] = Account(name)
        return self.accounts[name]

    def _close_if_empty(self, name: str) -> None:
        account = self.accounts[name]
        if not account.row.node and not account.residents:
            del self.accounts[name]


def _list(index: dict[str, dict[str, Resident]], key: str, resident: Resident, sign: int) -> None:
    listed = index.setdefault(key, {})
    if sign > 0:
        listed[resident.pod.uid] = resident
    else:
        listed.pop(resident.pod.uid, None)
    if not listed:
        del index[key]
