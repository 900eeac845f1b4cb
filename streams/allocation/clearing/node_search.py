"""The cheapest pods on one node whose leaving lets another in. The device search says whether a set is enough."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from streams.allocation.account import Account, Resident
from streams.allocation.clearing.shortfall import Shortfall, could_relieve
from streams.allocation.clearing.terms import Cost, Terms
from streams.allocation.fitter import Fitter
from streams.allocation.grant import Grant
from streams.allocation.queue import position
from streams.allocation.trial import Trial
from streams.model.pod import Pod
from streams.model.relations import Spread, Term

_MOST_STEPS = 400  # then the best so far is taken, which has no pod that could be spared


class Found(NamedTuple):
    cost: Cost
    node: str
    victims: list[Resident]  # with the rest of any gang that goes whole


class NodeSearch:
    def __init__(self, account: Account, pod: Pod, terms: Terms, fitter: Fitter, limited: bool) -> None:
        """`limited` says that the pod's limits, and not only its room, must be looked at."""
        self.hindered = False  # there could be room, but the limits forbid it
        self._pod, self._terms, self._fitter, self._limited = pod, terms, fitter, limited
        self._gone = account.residents.keys() & terms.gone.get(account.row.name, ())
        self._account = account.without(self._gone) if self._gone else account
        useful = [each for each in self._account.residents.values() if terms.may_go(each) and self._is_in_the_way(each)]
        self._pods = sorted(useful, key=lambda each: (terms.price(each), position(each.pod)))
        self._best: Found | None = None
        self._steps = self._alignment = 0

    def run(self) -> Found | None:
        if not (roomiest := self._grant(self._pods)):
            return None
        # A partition outranks alignment on a node, so an emptier node need not be better aligned.
        devices = self._account.room.devices
        self._alignment = 0 if devices and devices.layout.partitions and roomiest.alignment else roomiest.level
        self._weigh(self._needed())
        self._descend(
            Shortfall(self._account.room, self._pod.shape.demand, self._pods, [True] * len(self._pods)), (), 0
        )
        return self._best

    def has_a_culprit(self) -> bool:
        """Whether a pod that may go could be why the limits refuse the node."""
        return bool(self._gone) or any(map(self._is_related, self._pods))

    def _is_in_the_way(self, resident: Resident) -> bool:
        relations, is_in = self._pod.relations, self._fitter.neighbours.is_in
        terms = relations.affinity if relations else ()
        is_wanted, can_start_alone = (all(is_in(term.pods, pod) for term in terms) for pod in (resident.pod, self._pod))
        if is_wanted and not can_start_alone:
            return False
        is_related = self._limited and self._is_related(resident)
        return is_related or could_relieve(resident, self._account.room, self._pod.shape.demand)

    def _is_related(self, resident: Resident) -> bool:
        pod, other, is_in = self._pod, resident.pod, self._fitter.neighbours.is_in
        own: tuple[Term | Spread, ...] = (*pod.relations.anti_affinity, *pod.relations.spread) if pod.relations else ()
        return (
            any(is_in(each.pods, other) for each in own)
            or any(is_in(term.pods, pod) for term in (other.relations.anti_affinity if other.relations else ()))
            or (pod.namespace == other.namespace and not set(pod.mounts).isdisjoint(other.mounts))
        )

    def _grant(self, leaving: Iterable[Resident]) -> Grant | None:
        uids = {each.pod.uid for each in leaving}
        grant = self._fitter.placer.grant_in(self._account.without(uids), self._pod.shape)
        if not grant or not self._limited:
            return grant
        with Trial(self._fitter.state.ledger) as trial:
            trial.lift(uids | self._gone)
            grant = self._fitter.place_on(self._pod, grant.node)
        self.hindered |= not grant
        return grant

    def _needed(self) -> list[Resident]:
        """All of them, less each that can be spared, from the dearest."""
        needed = self._pods
        for spared in sorted(self._pods, key=lambda each: self._cost([each]) or (inf,))[::-1]:
            if self._grant(fewer := [each for each in needed if each is not spared]):
                needed = fewer
        return needed

    def _victims(self, chosen: Sequence[Resident]) -> list[Resident] | None:
        units = self._terms.units(chosen)
        return None if units is None else [each for unit in units for each in unit]

    def _cost(self, chosen: Sequence[Resident]) -> Cost | None:
        victims, terms = self._victims(chosen), self._terms
        return (
            None if victims is None else terms.cost(victims, self._alignment)._replace(breaches=terms.breaches(victims))
        )

    def _weigh(self, chosen: Sequence[Resident]) -> bool:
        """Whether these are enough."""
        if (victims := self._victims(chosen)) is None or not (grant := self._grant(victims)):
            return False
        cost = self._terms.cost(victims, grant.level)._replace(breaches=self._terms.breaches(victims))
        if not self._best or cost < self._best.cost:
            self._best = Found(cost, grant.node, victims)
        return True

    def _descend(self, shortfall: Shortfall, taken: tuple[int, ...], first_open: int) -> None:
        """The pods before `first_open` are decided. The next either goes or stays."""
        chosen = [self._pods[index] for index in taken]
        if (so_far := self._cost(chosen)) is None:
            return
        for index in range(first_open, len(self._pods) + 1):
            self._steps += 1
            if (more := shortfall.fewest(taken, index)) == inf or self._steps > _MOST_STEPS:
                return
            if index == first_open and not more and self._weigh(chosen):
                return
            if len(cheapest := self._pods[index : index + max(1, int(more))]) < max(1, more):
                return
            at_least = self._terms.cost([*chosen, *cheapest], self._alignment)._replace(breaches=so_far.breaches)
            if self._best and max(so_far, at_least) >= self._best.cost:
                return
            self._descend(shortfall, (*taken, index), index + 1)
