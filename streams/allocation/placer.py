"""Finds the best node for a shape.

Each demand has a column of scores, one for each node. Only the nodes that changed since the column was
last used are looked at again. All of this is a cache: a new placer gives the same answers.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np

from streams.allocation.account import Account
from streams.allocation.admission import PREFERENCE_BITS, Admission, admit
from streams.allocation.filters import Counters, Filter, Fit, has_secondary
from streams.allocation.grant import Grant, make_grant
from streams.allocation.node_table import Integers, NodeTable
from streams.allocation.packing import PACKING_BITS
from streams.allocation.room import Room
from streams.allocation.search.alignment import Alignment
from streams.allocation.search.search import Choice, Search
from streams.model.pod import Demand, Shape

_CACHED_CELLS = 2**23  # in columns, and again in admissions
_MOST_COLUMNS = 2**14
_ALIGNMENT_SHIFT = PACKING_BITS + PREFERENCE_BITS


class _Column:
    """A score holds, from its top bits down: alignment, a gap for preferences, and packing.

    A negative score is a refusal, and its complement is the index of the cause.
    """

    def __init__(self, demand: Demand, size: int) -> None:
        self.demand = demand
        self.scores: Integers = np.zeros(size, np.int64)
        self.versions: Integers = np.zeros(size, np.int64)
        self.causes: list[str] = []

    def encode(self, verdict: Fit | str) -> int:
        if isinstance(verdict, Fit):
            return (Alignment.UNKNOWN - verdict.alignment) << _ALIGNMENT_SHIFT | verdict.packing
        if verdict not in self.causes:
            self.causes.append(verdict)
        return ~self.causes.index(verdict)

    def fit(self, slot: int) -> Fit:
        score = int(self.scores[slot])
        return Fit(Alignment(Alignment.UNKNOWN - (score >> _ALIGNMENT_SHIFT)), score % 2**PACKING_BITS)


class Placer:
    def __init__(self, table: NodeTable, spread: bool) -> None:
        self.counters = Counters()
        self.broke_promise: set[str] = set()  # names of nodes
        self._table, self._spread = table, spread
        self._filter = Filter(spread, self.counters)
        self._remembered_choice = lru_cache(maxsize=2**14)(self._choose)
        self._make_caches()
        self._generation = table.generation

    def place(self, shape: Shape, avoided: Sequence[str] = ()) -> Grant | None:
        """The best grant. The ledger is left as it is."""
        admission, column = self._look_up(shape)
        self._refresh(column, admission.slots)
        checked: dict[int, Choice] = {}
        while len(admission.slots):
            ranked = column.scores[admission.slots] | admission.preferences << PACKING_BITS
            if avoided:
                ranked[np.isin(admission.slots, self._slots_of(avoided))] = -1
            best = ranked.argmax()  # the first of equals, which is the first by name
            if ranked[best] < 0:
                break
            slot = int(admission.slots[best])
            choice = checked.get(slot) or self._choose(self._table.rooms[slot], shape.demand)
            if choice is None:
                return Grant(self._table.accounts[slot].row.name)
            promised = column.fit(slot)
            if isinstance(choice, Choice) and choice.alignment <= promised.alignment:
                return make_grant(self._table.accounts[slot], choice)
            # Only a well-planned label promises more than is there. The node now competes on the truth.
            self.counters.well_planned_broken += 1
            self.broke_promise.add(self._table.accounts[slot].row.name)
            if isinstance(choice, Choice):
                checked[slot] = choice
            truth = choice if isinstance(choice, str) else Fit(choice.alignment, promised.packing)
            column.scores[slot] = column.encode(truth)
        return None

    def place_on(self, shape: Shape, node: str) -> Grant | None:
        return self.grant_in(self._table.accounts[self._table.slots[node]], shape) if self.admits(shape, node) else None

    def admits(self, shape: Shape, node: str) -> bool:
        """By its labels and taints, whatever room it has."""
        admission, _ = self._look_up(shape)
        return node in self._table.slots and bool(admission.admits[self._table.slots[node]])

    def nodes_admitting(self, shape: Shape) -> set[str]:
        admission, _ = self._look_up(shape)
        return {self._table.accounts[slot].row.name for slot in admission.slots.tolist()}

    def grant_in(self, account: Account, shape: Shape) -> Grant | None:
        """By room alone. The account need not be the ledger's."""
        if isinstance(self._filter.verdict(account.room, shape.demand), str):
            return None
        choice = self._remembered_choice(account.room, shape.demand)
        if choice is None:
            return Grant(account.row.name)
        return make_grant(account, choice) if isinstance(choice, Choice) else None

    def rejections(self, shape: Shape) -> dict[str, int]:
        """Nodes counted by cause, commonest first. For a shape that `place` has just refused."""
        admission, column = self._look_up(shape)
        counts = Counter({cause: int(nodes.sum()) for cause, nodes in admission.refused.items()})
        tally = np.bincount(~column.scores[admission.slots], minlength=len(column.causes))
        counts.update(dict(zip(column.causes, tally.tolist(), strict=True)))
        return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0])))

    def causes_on(self, shape: Shape, nodes: Iterable[str]) -> set[str] | None:
        """Why these nodes refuse the shape, or None if one of them passes the filter."""
        admission, column = self._look_up(shape)
        slots = self._slots_of(nodes)
        admitted = slots[admission.admits[slots]]
        self._refresh(column, admitted)
        scores = set(column.scores[admitted].tolist())
        if max(scores, default=-1) >= 0:
            return None
        found = {cause for cause, refused in admission.refused.items() if refused[slots].any()}
        return found | {column.causes[~score] for score in scores}

    def nodes_refusing(self, shape: Shape, cause: str) -> list[str]:
        """By name. For a shape that `place` has just refused, and a cause to do with room."""
        admission, column = self._look_up(shape)
        slots = admission.slots[column.scores[admission.slots] == column.encode(cause)]
        return [self._table.accounts[slot].row.name for slot in slots.tolist()]

    def _slots_of(self, nodes: Iterable[str]) -> Integers:
        return np.array([self._table.slots[name] for name in nodes if name in self._table.slots], np.int64)

    def _make_caches(self) -> None:
        self._size = len(self._table.versions)
        columns = min(_MOST_COLUMNS, _CACHED_CELLS // max(1, self._size))
        self._columns = lru_cache(maxsize=columns)(partial(_Column, size=self._size))
        self._admissions = lru_cache(maxsize=columns)(partial(admit, table=self._table))

    def _look_up(self, shape: Shape) -> tuple[Admission, _Column]:
        self._table.catch_up()
        if self._size != len(self._table.versions):
            self._make_caches()
        if self._generation != self._table.generation:
            self._generation = self._table.generation
            self._admissions.cache_clear()
        return self._admissions(shape.rules), self._columns(shape.demand)

    def _refresh(self, column: _Column, slots: Integers) -> None:
        versions = self._table.versions
        stale = slots[column.versions[slots] != versions[slots]]
        if len(stale):
            rooms = [self._table.rooms[slot] for slot in stale.tolist()]
            scores = {room: column.encode(self._filter.verdict(room, column.demand)) for room in dict.fromkeys(rooms)}
            column.scores[stale] = [scores[room] for room in rooms]
            column.versions[stale] = versions[stale]

    def _choose(self, room: Room, demand: Demand) -> Choice | str | None:
        """The reserve stage: the devices, a cause, or None if there are none to choose."""
        state = room.devices
        if not state or not demand.devices:
            return None
        self.counters.secondary_checks_run += has_secondary(demand.devices)
        return Search(state, demand.devices, self._spread).choose()
