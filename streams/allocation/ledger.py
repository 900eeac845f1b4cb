"""Who holds what, across all nodes."""

from collections.abc import Iterator

from streams.allocation.account import Account, Resident
from streams.model.pod import Pod
from streams.model.unsupported import AntiAffinity
from streams.topology.row import NodeRow


class Ledger:
    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self.residents: dict[str, Resident] = {}
        self.terminating: set[str] = set()  # UIDs
        self.changed: set[str] = set()  # names of nodes
        self._repellers: dict[AntiAffinity, dict[str, str]] = {}  # names of the pods with each term, by UID

    def set_row(self, row: NodeRow) -> None:
        self._account(row.name).set_row(row)
        self._close_if_empty(row.name)

    def add(self, resident: Resident) -> None:
        pod = resident.pod
        self.residents[pod.uid] = resident
        self._account(resident.node).add(resident)
        if pod.terminating:
            self.terminating.add(pod.uid)
        for term in pod.anti_affinity:
            self._repellers.setdefault(term, {})[pod.uid] = pod.full_name

    def discard(self, uid: str) -> None:
        if (resident := self.residents.pop(uid, None)) is None:
            return
        pod = resident.pod
        self._account(resident.node).remove(pod.uid)
        self._close_if_empty(resident.node)
        self.terminating.discard(uid)
        for term in pod.anti_affinity:
            del self._repellers[term][pod.uid]
            if not self._repellers[term]:
                del self._repellers[term]

    def nodes(self) -> Iterator[Account]:
        """The accounts whose Node exists."""
        return (account for account in self.accounts.values() if account.row.node)

    def repeller_of(self, pod: Pod) -> str | None:
        """The name of a placed pod whose required anti-affinity matches this one."""
        if not self._repellers:
            return None
        matching = (owners for term, owners in self._repellers.items() if term.matches(pod.namespace, pod.labels))
        return min((min(owners.values()) for owners in matching), default=None)

    def take_changed(self) -> set[str]:
        """The names of the nodes that changed since the last call."""
        changed, self.changed = self.changed, set()
        return changed

    def _account(self, name: str) -> Account:
        self.changed.add(name)
        if name not in self.accounts:
            self.accounts[name] = Account(name)
        return self.accounts[name]

    def _close_if_empty(self, name: str) -> None:
        account = self.accounts[name]
        if not account.row.node and not account.residents:
            del self.accounts[name]
