"""Finds the best node for a shape. All that it keeps is a cache: a new placer gives the same answers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from streams.allocation.account import Account
from streams.allocation.admission import Admission, admit
from streams.allocation.capacity import Integers, Mask
from streams.allocation.column import Column, request_of
from streams.allocation.filters import Counters, Filter, has_secondary, is_trusted
from streams.allocation.gates import gates_of, objection_before_devices
from streams.allocation.grant import Grant, make_grant
from streams.allocation.node_table import NodeTable
from streams.allocation.packing.fragmentation import Fragmentation
from streams.allocation.packing.mix import Learner, Mix
from streams.allocation.packing.scores import PACKING_BITS, Binpack, Packing, Spread
from streams.allocation.room import DeviceState
from streams.allocation.search.alignment import Alignment
from streams.allocation.search.candidates import Taste
from streams.allocation.search.search import Choice, Search
from streams.model.device_request import DeviceRequest
from streams.model.pod import Demand, Shape

_CACHED_CELLS = 2**23  # in columns, and again in admissions
_MOST_COLUMNS = 2**14
_FIXED: dict[str, Packing] = {"binpack": Binpack(), "spread": Spread()}


class Placer:
    def __init__(self, table: NodeTable, packing: str, learner: Learner) -> None:
        self.counters = Counters()
        self._filter = Filter(self.counters)
        self.broke_promise: set[str] = set()  # names of nodes
        self._table, self._fixed_packing, self._learner = table, _FIXED.get(packing), learner
        self._mix: Mix | None = None
        self._size = self._generation = -1

    def place(self, shape: Shape, among: Mask | None = None, liking: Integers | None = None) -> Grant | None:
        """The best grant. `liking` ranks nodes after the shape's own preferences, and before packing."""
        admission, column = self._look_up(shape)
        table, request = self._table, shape.demand.devices
        passed = among
        checked: dict[int, Choice | str] = {}
        while (slot := _best(admission, column, passed, liking)) is not None:
            account = table.accounts[slot]
            # The best node mostly passes the gates, and then the others need not be put through them.
            if objection_before_devices(account.room, shape.demand):
                passed = admission.admits if passed is None else passed
                for _, opened in self._gates(shape.demand):
                    passed = passed & opened
                continue
            if not request or not (state := account.room.devices):
                return Grant(account.row.name)
            choice = checked.get(slot) or (self._choose if has_secondary(request) else self._choices)(state, request)
            if isinstance(choice, Choice) and choice.alignment <= column.alignment(slot):
                return make_grant(account, choice)
            checked[slot] = choice
            self._correct(column, slot, choice)
        return None

    def place_on(self, shape: Shape, node: str) -> Grant | None:
        return self.grant_in(self._table.accounts[self._table.slots[node]], shape) if self.admits(shape, node) else None

    def admits(self, shape: Shape, node: str) -> bool:
        """By its labels and taints, whatever room it has."""
        admits = self.admission(shape).admits
        return node in self._table.slots and bool(admits[self._table.slots[node]])

    def grant_in(self, account: Account, shape: Shape) -> Grant | None:
        """By room alone. The account need not be the ledger's."""
        self._catch_up()
        room, request = account.room, shape.demand.devices
        if objection_before_devices(room, shape.demand) or isinstance(self._filter.offer(room.devices, request), str):
            return None
        if not room.devices or not request:
            return Grant(account.row.name)
        choice = self._choices(room.devices, request)
        return make_grant(account, choice) if isinstance(choice, Choice) else None

    def device_objection(self, account: Account, request: DeviceRequest | None) -> str | None:
        """As the filter sees it, except that a well-planned label which has failed before is not believed."""
        self._catch_up()
        state = account.room.devices
        verdict: object = self._filter.offer(state, request)
        if state and request and not isinstance(verdict, str) and account.row.name in self.broke_promise:
            verdict = self._choices(state, request)
        return verdict if isinstance(verdict, str) else None

    def can_serve(self, state: DeviceState | None, request: DeviceRequest | None) -> bool:
        """Whatever a well-planned label says."""
        if isinstance(self._filter.offer(state, request), str):
            return False
        return not (state and request and is_trusted(state, request)) or isinstance(
            self._choices(state, request), Choice
        )

    def in_truth(self, state: DeviceState, request: DeviceRequest) -> Alignment | str:
        """What the reserve stage finds, whatever a well-planned label says: an alignment, or a cause."""
        self._catch_up()
        choice = self._choices(state, request)
        return choice if isinstance(choice, str) else choice.alignment

    def totals_free(self, demand: Demand) -> Iterator[tuple[Integers, int]]:
        """For each total, what each slot has free and what is asked."""
        return ((self._table.capacity.measured(each.measure), each.least) for each in gates_of(demand, False))

    def merits(self, shape: Shape, among: Mask) -> Integers:
        """By slot, as `place` would rank these nodes. Higher is better."""
        admission, column = self._look_up(shape)
        self._verify(shape, column, among)
        merits = column.scores.copy()
        if admission.preferences is not None:
            merits[admission.slots] |= admission.preferences << PACKING_BITS
        return merits * among

    @property
    def taste(self) -> Taste:
        return self._packing.taste

    def rejections(self, shape: Shape, refused: Sequence[tuple[str, Mask]]) -> dict[str, int]:
        """Nodes counted by cause, commonest first. Each node that has room must be among the `refused`."""
        counts: dict[str, int] = {}
        for cause, nodes in self.refusals(shape, None, refused):
            if count := int(np.count_nonzero(nodes)):
                counts[cause] = counts.get(cause, 0) + count
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    def causes_on(self, shape: Shape, nodes: Iterable[str]) -> set[str] | None:
        """Why these nodes refuse the shape, or None if one of them has room."""
        self._catch_up()
        among = self._table.named(nodes)
        counts = [(cause, np.count_nonzero(refused)) for cause, refused in self.refusals(shape, among)]
        if sum(count for _, count in counts) < np.count_nonzero(among):
            return None
        return {cause for cause, count in counts if count}

    def nodes_refusing(self, shape: Shape, cause: str) -> list[str]:
        """By name. For a shape that `place` has just refused."""
        slots = (slot for each, nodes in self.refusals(shape) if each == cause for slot in nodes.nonzero()[0].tolist())
        return sorted(self._table.accounts[slot].row.name for slot in slots)

    def refusals(
        self, shape: Shape, among: Mask | None = None, refused: Sequence[tuple[str, Mask]] = ()
    ) -> list[tuple[str, Mask]]:
        """Each node that refuses the shape, under its first cause."""
        admission, column = self._look_up(shape)
        found, passed = list(admission.refused.items()), admission.admits
        if among is not None:
            found, passed = [(cause, nodes & among) for cause, nodes in found], passed & among
        for cause, opened in self._gates(shape.demand):
            before, passed = passed, passed & opened
            found.append((cause, before ^ passed))
        if refused or among is not None:
            self._verify(shape, column, passed)
        found += column.refusals(passed)
        for cause, nodes in refused:
            found.append((cause, passed & nodes & (column.scores >= 0)))
            passed = passed & ~nodes
        return found

    def _verify(self, shape: Shape, column: Column, among: Mask) -> None:
        """For when nodes that passed the filter are not put through `place`, so that a label changes no answer."""
        request = shape.demand.devices
        for slot in (among & (column.scores >= 0)).nonzero()[0].tolist() if request and request.joint else ():
            assert request
            if (state := self._table.capacity.rooms[slot].devices) and is_trusted(state, request):
                choice = self._choices(state, request)
                if isinstance(choice, str) or choice.alignment > column.alignment(slot):
                    self._correct(column, slot, choice)

    def _correct(self, column: Column, slot: int, truth: Choice | str) -> None:
        """Only a well-planned label promises more than is there. The node now competes on the truth."""
        self.counters.well_planned_broken += 1
        self.broke_promise.add(self._table.accounts[slot].row.name)
        column.correct(slot, truth if isinstance(truth, str) else truth.alignment)

    def _gates(self, demand: Demand) -> list[tuple[str, Mask]]:
        """The cause of each gate, and the nodes that it lets through."""
        free = self._table.capacity
        gates = gates_of(demand, with_fences=bool(free.fenced))
        return [(cause, free.measured(measure) >= least) for measure, least, cause in gates]

    def _look_up(self, shape: Shape) -> tuple[Admission, Column]:
        admission, column = self.admission(shape), self._columns(request_of(shape.demand))
        column.refresh()
        return admission, column

    def admission(self, shape: Shape) -> Admission:
        self._catch_up()
        return self._admissions(shape.rules)

    def _catch_up(self) -> None:
        table = self._table
        table.catch_up()
        size = len(table.versions)
        revised = self._mix is None or (self._mix is not self._learner.mix and not self._fixed_packing)
        if not revised and self._size == size and self._generation == table.generation:
            return
        most = min(_MOST_COLUMNS, _CACHED_CELLS // max(1, size))
        if revised:
            self._mix = self._learner.mix
            self._packing = self._fixed_packing or Fragmentation(self._mix, table)
            self._choices = lru_cache(maxsize=2**14)(self._choose)
        if revised or self._size != size:
            self._columns = lru_cache(maxsize=most)(partial(Column, table, self._packing, self._filter))
        if self._generation != table.generation:
            self._admissions = lru_cache(maxsize=most)(partial(admit, table=table))
        self._size, self._generation = size, table.generation

    def _choose(self, state: DeviceState, request: DeviceRequest) -> Choice | str:
        """The reserve stage: the devices, or a cause."""
        self.counters.secondary_checks_run += has_secondary(request)
        return Search(state, request, self._packing.taste).choose()


def _best(admission: Admission, column: Column, among: Mask | None, liking: Integers | None) -> int | None:
    if not len(admission.slots):
        return None
    ranked = (column.scores if among is None else np.where(among, column.scores, -1)).take(admission.slots)
    if admission.preferences is not None:
        ranked |= admission.preferences << PACKING_BITS
    if liking is not None:
        equals = ranked >> PACKING_BITS == ranked.max() >> PACKING_BITS
        liked = np.where(equals, liking.take(admission.slots), -1)
        ranked = np.where(liked == liked.max(), ranked, -1)
    best = ranked.argmax()  # the first of equals, which is the first by name
    return int(admission.slots[best]) if ranked[best] >= 0 else None
