"""Spares each pod or gang that a party turns out not to need gone."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from streams.allocation.account import Resident
from streams.allocation.gangs.network import Gathering
from streams.allocation.gangs.planner import Planner, most_in_one_domain
from streams.allocation.gangs.seating import seat_again
from streams.allocation.grant import resident_of
from streams.allocation.party import Party, Seat
from streams.allocation.trial import Trial
from streams.model.pod import Pod


class Sparing:
    def __init__(self, planner: Planner, party: Party, gathering: Gathering | None, seats: list[Seat]) -> None:
        self._planner, self._fitter, self._ledger = planner, planner.fitter, planner.fitter.state.ledger
        self._party, self._gathering = party._replace(pods=_seated(party, seats)), gathering
        self._shapes = Counter(pod.shape for pod, _ in seats)
        self._use(seats)

    def needed(self, units: Sequence[Sequence[Resident]]) -> tuple[list[Seat], set[str]] | None:
        """The seats, and the UIDs that must go. The units are tried in order, so the dearest should come first."""
        fitter, residents = self._fitter, [each for unit in units for each in unit]
        limited = any(fitter.limits(pod) for pod, _ in self._seats) or any(each.pod.relations for each in residents)
        with Trial(self._ledger) as trial:

            def spare(some: Sequence[Resident]) -> bool:
                for each in some:
                    trial.add(each)
                fits = all(map(self._has_room, {each.node for each in some} & self._by_node.keys()))
                if (fits and (not limited or seat_again(self._seats, fitter))) or self._reseat():
                    return True
                trial.lift(each.pod.uid for each in some)
                return False

            trial.lift(each.pod.uid for each in residents)
            for unit in units:
                # A gang that was to go whole may yet keep its minimum.
                if not spare(unit) and len(unit) > (minimum := self._minimum_of(unit[0])):
                    staying = [each for each in sorted(unit, key=Resident.gpu_percent) if spare([each])]
                    trial.lift(each.pod.uid for each in (staying if len(staying) < minimum else ()))
            seats = seat_again(self._seats, fitter)
            needed = {each.pod.uid for each in residents} - self._ledger.residents.keys()
        return (seats, needed) if seats else None

    def _minimum_of(self, resident: Resident) -> int:
        gang = resident.pod.gang
        return self._fitter.state.gangs[gang.name].settings.minimum if gang else 1

    def _use(self, seats: list[Seat]) -> None:
        self._seats, self._by_node = seats, defaultdict(list)
        for pod, grant in seats:
            self._by_node[grant.node].append(pod)

    def _has_room(self, node: str) -> bool:
        account = self._ledger.accounts[node].without(())
        for pod in self._by_node[node]:
            if not (grant := self._fitter.placer.grant_in(account, pod.shape)):
                return False
            account.add(resident_of(pod, grant))
        return True

    def _reseat(self) -> bool:
        """A victim of a later member may have left room for an earlier one too."""
        planner, gathering = self._planner, self._gathering
        if self._party.needs is None:
            return False
        if any(most_in_one_domain(gathering, planner.seats.at_most, each) < n for each, n in self._shapes.items()):
            return False
        if seats := planner.plan(self._party, gathering):
            self._use(seats)
        return bool(seats)


def _seated(party: Party, seats: list[Seat]) -> list[Pod]:
    uids = {pod.uid for pod, _ in seats}
    return [pod for pod in party.pods if pod.uid in uids]
