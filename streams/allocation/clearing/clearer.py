"""Chooses the nodes to clear for a party, and the pods to clear them of. It changes no state."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from streams.allocation.account import Account, Resident
from streams.allocation.capacity import Integers, Mask
from streams.allocation.clearing.node_search import Found, NodeSearch
from streams.allocation.clearing.prospects import GPU_PERCENT, PODS, PRIORITY, SEATS, Prospects
from streams.allocation.clearing.sparing import Sparing
from streams.allocation.clearing.terms import Cost, Terms
from streams.allocation.domains import Domains
from streams.allocation.earmark import Earmark, Purpose
from streams.allocation.gangs.network import Gathering, ranked
from streams.allocation.gangs.planner import Planner
from streams.allocation.gangs.seating import largest_first, seat_in_turn
from streams.allocation.grant import Grant
from streams.allocation.party import Party, Seat
from streams.allocation.trial import Trial
from streams.model.pod import Pod, Shape

_MOST_REGIONS = 16  # that are tried at one level of the network
_MOST_RIVALS = 3  # and of those, that could be cleared
_NODES_FOR_A_GANG = 2000  # shared out among its members


class Clearing(NamedTuple):
    cost: Cost
    seats: list[Seat]
    victims: list[Resident]
    gone: list[Resident]  # of those that cost nothing, the ones that are in the way


class Clearer:
    def __init__(self, planner: Planner) -> None:
        self.hindered = False  # in the latest search, a pod's limits ruled out room that could have been cleared
        self._planner, self._fitter = planner, planner.fitter
        self._table, self._ledger = planner.fitter.table, planner.fitter.state.ledger
        self._prospects = Prospects(self._table)

    def clear(self, party: Party, terms: Terms, within: Mask | None = None) -> Clearing | None:
        """For a party that has no objection."""
        self.hindered = False
        if party.needs is None:
            return self._clear(party, party.pods, None, terms, within)
        gathering = self._planner.gathering(party)
        assert not isinstance(gathering, str)
        for team in self._planner.teams(party, gathering, partial(self._seats, terms=terms)):
            found: list[Clearing] = []
            for domains in self._planner.divisions(team, gathering):
                regions = islice(self._regions(domains, team, terms), _MOST_REGIONS) if domains else [None]
                tries = (self._clear(party, team, gathering, terms, region) for region in regions)
                found += islice(filter(None, tries), _MOST_RIVALS)
            if found:
                return min(found, key=lambda clearing: clearing.cost[:5])  # the tightest of equals
        return None

    def _seats(self, shape: Shape, terms: Terms) -> Integers:
        return self._fitter.placer.admission(shape).admits * self._prospects.of(shape.demand, terms)[:, SEATS]

    def _by_promise(self, shape: Shape, terms: Terms, among: Mask | None) -> Iterator[tuple[int, list[int]]]:
        """The slots that counting does not rule out, each with its prospect, from the cheapest."""
        slots, rows = self._fitter.placer.admission(shape).slots, self._prospects.of(shape.demand, terms)
        slots = slots[(rows[slots, SEATS] > 0) & (True if among is None else among[slots])]
        rows = rows[slots]
        order = np.lexsort((rows[:, PODS], rows[:, GPU_PERCENT], rows[:, PRIORITY]))
        return ((int(slots[index]), rows[index].tolist()) for index in order)

    def _regions(self, domains: Domains, team: list[Pod], terms: Terms) -> Iterator[Mask]:
        """The domains that could hold the team, from the one whose cheapest nodes promise to cost least."""
        shape = largest_first(ranked(team))[0].shape
        count, free = sum(pod.shape == shape for pod in team), self._planner.seats.at_most(shape)
        lacking, sums = count - domains.totals(free), np.zeros((len(domains.names), SEATS), np.int64)
        sums[:, PRIORITY] = np.iinfo(np.int64).min
        for slot, row in self._by_promise(shape, terms, domains.covered):
            domain = domains.of_slot[slot]
            if (gained := min(lacking[domain], row[SEATS] - free[slot])) > 0:
                lacking[domain] -= gained
                sums[domain, PRIORITY] = row[PRIORITY]
                sums[domain, GPU_PERCENT:] += gained * np.array(row[GPU_PERCENT:SEATS])
        (able,) = (lacking <= 0).nonzero()
        return (domains.of_slot == domain for domain in able[np.lexsort(sums[able].T[::-1])])

    def _clear(
        self, party: Party, team: list[Pod], gathering: Gathering | None, terms: Terms, region: Mask | None
    ) -> Clearing | None:
        order, ledger = largest_first(team), self._ledger
        gone: list[Resident] = []
        victims: list[Resident] = []

        def find(pod: Pod, among: Mask | None) -> Grant | None:
            if party.needs is not None and (grant := self._fitter.place(pod, among)):
                return grant
            if not (found := self._cheapest(pod, terms, among, max(2, _NODES_FOR_A_GANG // len(team)))):
                return None
            free = [ledger.residents[uid] for uid in sorted(terms.gone.get(found.node, ())) if uid in ledger.residents]
            gone.extend(free)
            victims.extend(found.victims)
            terms.spend(found.victims)
            trial.lift(each.pod.uid for each in (*free, *found.victims))
            return self._fitter.place_on(pod, found.node)

        seats_left = self._seats(order[0].shape, terms)
        shares = self._planner.shares(party, team, gathering, seats_left if region is None else seats_left * region)
        with Trial(ledger) as trial:
            seats = seat_in_turn(order, find, trial, region, shares)
        terms.start_over()
        if len(seats) < len(team) or (shares and not shares.are_whole()):
            return None
        return _least_of(Sparing(self._planner, party, gathering, seats), victims, gone, terms)

    def _cheapest(self, pod: Pod, terms: Terms, among: Mask | None, most: int) -> Found | None:
        limits, best, searched = self._fitter.limits(pod), None, 0
        reach = limits.within_reach() if limits else None
        for slot, row in self._by_promise(pod.shape, terms, among):
            if best:
                promise, cost = (0, *row[:SEATS]), best.cost[:4]
                enough = terms.most_ties if promise == cost else terms.most_nodes
                # No budget is breached for want of looking further.
                if promise > cost or (searched >= min(most, enough) and not best.cost.breaches):
                    break
            if reach is not None and not reach[slot]:
                self.hindered = True
                continue
            barred = limits is not None and limits.allowed is not None and not limits.allowed[slot]
            if found := self._search(self._table.accounts[slot], pod, terms, barred):
                searched += 1
                best = found if not best or found[:2] < best[:2] else best
        return best

    def _search(self, account: Account, pod: Pod, terms: Terms, barred: bool) -> Found | None:
        """`barred` says that the pod's limits refuse the node as it is. Otherwise only an affinity could come to."""
        limited = barred or bool(pod.relations and pod.relations.affinity)
        search = NodeSearch(account, pod, terms, self._fitter, limited)
        if barred and not search.has_a_culprit():
            self.hindered = True
            return None
        found = search.run()
        self.hindered |= search.hindered
        return found


def _least_of(sparing: Sparing, victims: list[Resident], gone: list[Resident], terms: Terms) -> Clearing | None:
    if (units := terms.units(victims)) is None:
        return None
    units.sort(key=lambda unit: (terms.breaches(unit), terms.cost(unit)), reverse=True)
    if not (found := sparing.needed([*units, *([each] for each in sorted(gone, key=lambda each: not each.held))])):
        return None
    seats, needed = found
    victims, gone = ([each for each in listed if each.pod.uid in needed] for listed in (victims, gone))
    return Clearing(terms.cost(victims)._replace(breaches=terms.breaches(victims)), seats, victims, gone)


def earmarks_for(clearing: Clearing, purpose: Purpose, now: int, until: int | None = None) -> Iterator[Earmark]:
    """A pod on another node than any seat counts against the first, since it too must have gone."""
    nodes, blockers = {grant.node for _, grant in clearing.seats}, defaultdict(list)
    for each in (*clearing.victims, *clearing.gone):
        if not each.held:
            blockers[each.node if each.node in nodes else clearing.seats[0].grant.node].append(each.pod.uid)
    for order, (pod, grant) in enumerate(clearing.seats):
        yield Earmark(pod, grant, purpose, until, tuple(sorted(blockers.pop(grant.node, ()))), order, now)
