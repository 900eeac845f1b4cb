"""Which pods may make way for a party, and what it costs that they do."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from streams.allocation.account import Resident
from streams.allocation.disruptions import Disruptions
from streams.allocation.party import Party
from streams.allocation.state import State
from streams.model.koordinator import names

NO_PRIORITY = -(2**62)  # the highest priority among no pods


class Price(NamedTuple):
    priority: int = 0
    gpu_percent: int = 0
    age: int = 0


class Cost(NamedTuple):
    """In the order in which it is weighed. No field falls when a pod is added, unless an earlier one rises."""

    breaches: int  # of disruption budgets
    priority: int  # the highest
    gpu_percent: int
    pods: int
    priorities: int
    alignment: int  # of the pod that gets the room
    age: int  # so that the least work is lost


class Terms:
    """By these, a pod leaves when it is done, and the room that is closest to free is the cheapest."""

    most_ties, most_nodes = 1, 8  # that are searched once one has been found

    def __init__(self, state: State, party: Party) -> None:
        self.state = state
        self.gone: dict[str, frozenset[str]] = {}  # by node: the UIDs of residents that cost nothing
        gangs = {pod.gang.name for pod in party.pods if pod.gang}
        self._own_gangs = frozenset(each.name for name in gangs for each in state.gangs.group_of(name) if each.placed)

    @property
    def key(self) -> Hashable:
        """Terms with equal keys agree on `could_go` and `price`."""
        return self._own_gangs

    def could_go(self, resident: Resident) -> bool:
        """By what the resident itself is."""
        pod = resident.pod
        # One that still waits has been seated on trial.
        is_own = pod.gang is not None and (pod.gang.name in self._own_gangs or pod.uid in self.state.queue)
        return not (resident.held or is_own or pod.tenure.static or pod.reservation or self._stays(resident))

    def may_go(self, resident: Resident) -> bool:
        return self.could_go(resident)

    def price(self, resident: Resident) -> Price:
        return Price(gpu_percent=resident.gpu_percent())

    def units(self, chosen: Sequence[Resident]) -> list[list[Resident]] | None:
        """All that go if these do, in sets that go or stay as one. None if they cannot all go."""
        return [[each] for each in chosen]

    def cost(self, residents: Iterable[Resident], alignment: int = 0) -> Cost:
        prices = [self.price(each) for each in residents]
        priorities, gpus, ages = zip(*prices, strict=True) if prices else ((), (), ())
        return Cost(
            0, max(priorities, default=NO_PRIORITY), sum(gpus), len(prices), sum(priorities), alignment, sum(ages)
        )

    def breaches(self, residents: Iterable[Resident]) -> int:
        return 0

    def spend(self, victims: Iterable[Resident]) -> None:
        """These count against the budgets from now on, as what an earlier member of the party has cost."""

    def start_over(self) -> None:
        """Forgets what was spent."""

    def _stays(self, resident: Resident) -> bool:
        return resident.pod.tenure.controller_kind == "DaemonSet"


class Eviction(Terms):
    """By these, pods of a lower priority are evicted. Without `evicts`, only room held for them is taken."""

    most_ties, most_nodes = 16, 100

    def __init__(self, state: State, party: Party, gone: Iterable[Resident], evicts: bool, now: int) -> None:
        super().__init__(state, party)
        by_node = defaultdict(set)
        for resident in gone:
            by_node[resident.node].add(resident.pod.uid)
        self.gone = {node: frozenset(uids) for node, uids in by_node.items()}
        self._below, self._now = party.priority if evicts else NO_PRIORITY, now
        self._disruptions = Disruptions(state)
        self._spent: Counter[tuple[str, int]] = Counter()
        self._draws: dict[str, list[tuple[str, int]]] = {}  # by UID: each budget's UID, and what it allows

    @property
    def key(self) -> Hashable:
        return super().key, self._below

    def may_go(self, resident: Resident) -> bool:
        uid = resident.pod.uid
        return self.could_go(resident) and uid not in self.state.shields and not self.state.is_victim(uid)

    def price(self, resident: Resident) -> Price:
        pod, entry = resident.pod, self.state.entries.get(resident.pod.uid)
        started = max(pod.tenure.started, entry.reserved_at if entry else 0) or pod.created
        return Price(pod.priority, age=max(0, self._now - started))

    def units(self, chosen: Sequence[Resident]) -> list[list[Resident]] | None:
        """A gang that would fall below its minimum goes whole."""
        state, found = self.state, [[each] for each in chosen if not each.pod.gang]
        for name in dict.fromkeys(each.pod.gang.name for each in chosen if each.pod.gang):
            gang = state.gangs[name]
            # Those that have been chosen for an earlier member are out of the ledger.
            members = {each.pod.uid: each for each in chosen if each.pod.uid in gang.members}
            others = [
                state.ledger.residents[uid]
                for uid in sorted(gang.placed - members.keys())
                if uid in state.ledger.residents
            ]
            if len(others) >= gang.settings.minimum:
                found += ([each] for each in members.values())
            elif all(map(self.may_go, others)):
                found.append([*members.values(), *others])
            else:
                return None
        return found

    def breaches(self, residents: Iterable[Resident]) -> int:
        """Those that these add."""
        drawn = Counter(draw for each in residents for draw in self._drawn_on(each))
        return sum(max(0, count - max(0, draw[1] - self._spent[draw])) for draw, count in drawn.items())

    def spend(self, victims: Iterable[Resident]) -> None:
        self._spent.update(draw for each in victims for draw in self._drawn_on(each))

    def start_over(self) -> None:
        self._spent.clear()

    def _drawn_on(self, resident: Resident) -> list[tuple[str, int]]:
        pod, disruptions = resident.pod, self._disruptions
        if pod.uid not in self._draws:
            allowances = ((each.uid, disruptions.allowance(each, pod)) for each in disruptions.budgets_over(pod))
            self._draws[pod.uid] = [(uid, allowed) for uid, allowed in allowances if allowed is not None]
        return self._draws[pod.uid]

    def _stays(self, resident: Resident) -> bool:
        pod = resident.pod
        if pod.priority >= self._below or pod.terminating or pod.fault or pod.tenure.fault:
            return True
        return any(pod.labels.get(key) == value for key, value in names.NOT_PREEMPTIBLE)
