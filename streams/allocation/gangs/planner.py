"""Plans all the members of a gang in one step. It changes no state."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from streams.allocation.capacity import GPU_FREE, Integers, Mask
from streams.allocation.domains import Domains
from streams.allocation.fitter import Fitter
from streams.allocation.gangs.anchor import count_on_nodes, placed_members
from streams.allocation.gangs.network import Gathering, ranked
from streams.allocation.gangs.seating import Shares, largest_first, seat_in_turn
from streams.allocation.gangs.seats import Seats
from streams.allocation.gangs.teams import teams_of
from streams.allocation.limits import both
from streams.allocation.party import Party, Seat
from streams.allocation.trial import Trial
from streams.model.pod import Pod, Shape

# Counting rules out nearly every domain that would fail, so these bound only what relations or mixed shapes leave.
_MOST_DOMAINS = 32  # of one level
_MOST_ORDERS = 4


class Planner:
    def __init__(self, fitter: Fitter) -> None:
        self.fitter, self._state, self._table = fitter, fitter.state, fitter.table
        self.seats = Seats(fitter.table, fitter.placer)

    def gathering(self, party: Party) -> Gathering | str | None:
        return None if party.rules is None else self.fitter.networks.gathering(party.rules)

    def plan(self, party: Party, gathering: Gathering | None) -> list[Seat] | None:
        for team in self.teams(party, gathering, self.seats.at_most, in_full=gathering is not None):
            tightest = self._gathered if gathering and not party.placed else self._anywhere
            if seats := tightest(party, team, gathering):
                return seats
        return None

    def teams(
        self, party: Party, gathering: Gathering | None, seats: Callable[[Shape], Integers], in_full: bool = False
    ) -> Iterator[list[Pod]]:
        """Those that counting does not rule out."""
        able = [pod for pod in party.pods if not self.fitter.objection(pod)]
        most = partial(most_in_one_domain, gathering, seats)
        return teams_of(party, able, most, gathering.step if gathering else 1, in_full)

    def allows(self, party: Party, seats: Sequence[Seat]) -> bool:
        """Whether seats that were chosen earlier still make the party's minimum, within one domain."""
        counts, gathering = Counter(pod.gang.name for pod, _ in seats if pod.gang), self.gathering(party)
        if isinstance(gathering, str) or any(counts[name] < need for name, need in (party.needs or {}).items()):
            return False
        nodes = self._table.named(grant.node for _, grant in seats)
        return not gathering or int(np.count_nonzero(gathering.levels[gathering.ceiling].totals(nodes))) <= 1

    def divisions(self, team: Sequence[Pod], gathering: Gathering | None) -> list[Domains | None]:
        """Ways to divide the cluster so that the team should be in one part, from the tightest. None is no division."""
        if gathering:
            return list(reversed(gathering.levels[gathering.ceiling :]))
        # Members that want each other must all follow the first, so it matters where that one goes.
        pod = ranked(team)[0]
        terms = pod.relations.affinity if pod.relations else ()
        mutual = (term.key for term in terms if self.fitter.neighbours.is_in(term.pods, pod))
        return [*map(self._table.domains, islice(mutual, 1)), None]

    def shares(self, party: Party, team: Sequence[Pod], gathering: Gathering | None, seats: Integers) -> Shares | None:
        return Shares(gathering, party, team, seats, self.fitter) if gathering and gathering.step > 1 else None

    def _anywhere(self, party: Party, team: list[Pod], gathering: Gathering | None) -> list[Seat] | None:
        """Placed members, if there are any, keep these near through the fitter's limits."""
        for domains in self.divisions(team, None):
            regions = (domains.of_slot == each for each in self._roomy(domains, team, None)) if domains else [None]
            for region in regions:
                if seats := self._one_by_one(party, team, gathering, region):
                    return seats
        return None

    def _gathered(self, party: Party, team: list[Pod], gathering: Gathering | None) -> list[Seat] | None:
        assert gathering
        peers = self._peers(party)
        for level in reversed(range(gathering.ceiling, len(gathering.levels))):
            domains = gathering.levels[level]
            for domain in self._roomy(domains, team, peers):
                region = domains.of_slot == domain
                seats = self._by_rank(team, gathering, level, domain, region)
                if seats := seats or self._one_by_one(party, team, gathering, region):
                    return seats
        return None

    def _roomy(self, domains: Domains, team: list[Pod], peers: Integers | None) -> list[int]:
        """The domains that counting does not rule out: those with most peers first, and then those with least room."""
        main, holds = largest_first(ranked(team))[0], np.ones(len(domains.names), np.bool_)
        by_shape = {pod.shape: pod for pod in team}
        for shape, count in Counter(pod.shape for pod in team).items():
            holds &= domains.totals(self._seats_for(by_shape[shape], team)) >= count
        if len({pod.shape for pod in team}) > 1:
            holds &= self._has_the_totals(domains, team)
        (found,) = holds.nonzero()
        room = domains.totals(self.seats.at_most(main.shape))[found]
        keys = (room,) if peers is None else (room, -domains.totals(peers)[found])
        ordered: list[int] = found[np.lexsort(keys)][:_MOST_DOMAINS].tolist()
        return ordered

    def _seats_for(self, pod: Pod, team: list[Pod]) -> Integers:
        """For the members of this pod's shape, by the limits that all of them have."""
        seats, alike = self.seats.at_most(pod.shape), [each for each in team if each.shape == pod.shape]
        if any((each.relations, each.mounts) != (pod.relations, pod.mounts) for each in alike):
            return seats
        if not (limits := self.fitter.limits(pod)):
            return seats
        terms = pod.relations.anti_affinity if pod.relations else ()
        for term in terms:
            if all(self.fitter.neighbours.is_in(term.pods, each) for each in alike):
                seats = np.where(self._table.domains(term.key).covered, seats.clip(max=1), seats)
        lasting = limits.lasting()
        return seats if lasting is None else seats * lasting

    def _has_the_totals(self, domains: Domains, team: list[Pod]) -> Mask:
        """Members of different shapes compete for the same GPUs, which counting each shape alone does not show."""
        gpus = [gpu for pod in team if pod.shape.demand.devices and (gpu := pod.shape.demand.devices.gpu)]
        return domains.totals(self._table.capacity.field(GPU_FREE)) >= sum(
            (gpu.number or 1) * gpu.share for gpu in gpus
        )

    def _peers(self, party: Party) -> Integers | None:
        if not party.peers:
            return None
        gangs = (gang for gang in self._state.gangs.gangs() if gang.placed and gang.settings.peers == party.peers)
        return count_on_nodes(placed_members(gangs), self._state, self._table)

    def _by_rank(
        self, team: list[Pod], gathering: Gathering, level: int, domain: int, region: Mask
    ) -> list[Seat] | None:
        """Fills the domain part by part with consecutive ranks. Each is counted as the largest of them."""
        fitter, members = self.fitter, ranked(team)
        main = largest_first(members)[0]
        seats_left = self.seats.exactly(main, self._seats_for(main, team) * region)
        room = gathering.room(seats_left)
        if room[level][domain] < len(members):
            return None
        merit = np.zeros(len(room[-1]), np.int64)
        merit[gathering.levels[-1].of_slot] = fitter.placer.merits(main.shape, seats_left > 0)
        chosen = gathering.fill(level, domain, len(members), room, merit)
        nodes = dict(zip((pod.uid for pod in members), chosen, strict=True))
        others = largest_first(pod for pod in team if pod.uid not in nodes)
        with Trial(self._state.ledger) as trial:
            seats = seat_in_turn(members, lambda pod, _: fitter.place_on(pod, nodes[pod.uid]), trial)
            seats += seat_in_turn(others, fitter.place, trial, region)
        return seats if len(seats) == len(team) else None

    def _one_by_one(
        self, party: Party, team: list[Pod], gathering: Gathering | None, region: Mask | None
    ) -> list[Seat] | None:
        """The largest go first. One that finds no place goes first next time, or last if it waits for the others."""
        order = largest_first(team)
        for _ in range(_MOST_ORDERS):
            seats_left = self.seats.at_most(order[0].shape)
            shares = self.shares(party, team, gathering, seats_left if region is None else seats_left * region)
            with Trial(self._state.ledger) as trial:
                seats = seat_in_turn(order, self.fitter.place, trial, region, shares)
            if len(seats) == len(team):
                return seats if not shares or shares.are_whole() else None
            stuck = order[len(seats)]
            follows = bool(stuck.relations and stuck.relations.affinity)
            changed = sorted(order, key=lambda pod: _are_alike(pod, stuck) == follows)
            if changed == order:
                if not (seats and stuck.mounts):
                    break
                # The first member may have tied a claim that they share to a place that is too small.
                region = both(region, ~self._table.named([seats[0].grant.node]))
            order = changed
        return None


def most_in_one_domain(gathering: Gathering | None, seats: Callable[[Shape], Integers], shape: Shape) -> int:
    by_slot = seats(shape)
    return int(gathering.levels[gathering.ceiling].totals(by_slot).max() if gathering else by_slot.sum())


def _are_alike(pod: Pod, other: Pod) -> bool:
    return (pod.shape, pod.relations, pod.mounts) == (other.shape, other.relations, other.mounts)
