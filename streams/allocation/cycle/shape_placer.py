"""Filters and scores the nodes for a shape, and picks the best. All that it keeps is a cache.

Pods with the same shape get the same result here. Rules that depend on more of the pod are in pod_placer.py.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask, both, slots_in
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.room import DeviceState
from streams.allocation.claims.allocator import THOROUGH_NODES, choose_for_claims, with_claims
from streams.allocation.claims.causes import SELECTOR_ERROR
from streams.allocation.claims.numbering import numbered, with_claim_name
from streams.allocation.devices.allocator import DeviceAllocator, is_trusted, make_grant
from streams.allocation.devices.causes import DEVICE_SEARCH_GAVE_UP
from streams.allocation.devices.search import DeviceChoice
from streams.allocation.filters.cause import Cause, Rejection
from streams.allocation.filters.plugin import NodeMatch
from streams.allocation.filters.registry import check_room, match_nodes, room_checks
from streams.allocation.scoring.known_scores import KnownScores
from streams.allocation.scoring.mix import Mix, MixLearner
from streams.allocation.scoring.packing import PACKING_BITS
from streams.allocation.scoring.registry import PACKING_POLICIES
from streams.allocation.scoring.score_cache import ScoreCache
from streams.allocation.scoring.size import size_of
from streams.model import Alignment, Demand, DeviceRequest, Grant, NodeRules, Shape
from streams.model.policy import Packing

_CACHED_CELLS = 2**23  # the size of all score caches together, and again of all node matches
_MOST_CACHES = 2**14


class ShapePlacer:
    def __init__(self, table: NodeTable, packing: Packing, learner: MixLearner) -> None:
        self.table, self.devices = table, DeviceAllocator()
        self.packing, self._learner = PACKING_POLICIES[packing], learner
        self._mix: Mix | None = None
        self._size = self._generation = -1

    def place(self, shape: Shape, among: Mask | None = None, scores: Integers | None = None) -> Grant | None:
        """The best node and its devices. The plugins' `scores` count after the node scores, and before packing."""
        (match, cache), request, devices = self._look_up(shape), shape.demand.devices, self.devices
        searched: dict[int, DeviceChoice | Cause] = {}
        while (slot := _best(match, cache, among, scores)) is not None:
            node = self.table.nodes[slot]
            # The best node nearly always passes the room filters, and then the other nodes need not be checked.
            if check_room(node.room, shape.demand):
                for _, passing in self._room_masks(shape.demand):
                    among = both(among, passing)
                continue
            if not request or not (state := node.room.devices):
                return with_claims(Grant(node.name), node, shape.demand)
            choice = searched[slot] = searched.get(slot) or devices.choose_to_place(state, request)
            if isinstance(choice, DeviceChoice) and choice.alignment <= cache.alignment(slot):
                return with_claims(make_grant(node, choice), node, shape.demand)
            self._correct(cache, slot, choice)
        return self._place_thoroughly(shape, both(among, match.mask), cache) if shape.demand.claims else None

    def place_on(self, shape: Shape, node: str) -> Grant | None:
        if not self.matches(shape, node):
            return None
        return self.grant_in(self.table.nodes[self.table.slots[node]], shape, thorough=True)

    def selector_error(self, shape: Shape) -> tuple[str, Cause] | None:
        """The first node on whose devices a selector of the shape's claims gives an error, with that error."""
        match, cache = self._look_up(shape)
        found = ((self.table.names_in(nodes), cause) for cause, nodes in cache.rejected_for(SELECTOR_ERROR, match.mask))
        return min(
            ((names[0], with_claim_name(cause, shape.demand.claims)) for names, cause in found if names), default=None
        )

    def match(self, shape: Shape) -> NodeMatch:
        """The result of the node filters and node scores."""
        self._refresh()
        return self._matches(shape.rules)

    def matches(self, shape: Shape, node: str) -> bool:
        """Whether the node passes the node filters, whatever room it has."""
        mask = self.match(shape).mask
        return node in self.table.slots and bool(mask[self.table.slots[node]])

    def grant_in(self, node: NodeInfo, shape: Shape, thorough: bool = False) -> Grant | None:
        """Runs only the room filters and the device search. The node may be a copy that is not in the ledger."""
        self._refresh()
        if check_room(node.room, demand := shape.demand):
            return None
        return with_claims(self.devices.grant(node, demand.devices), node, demand, thorough)

    def fits_in(self, node: NodeInfo, shape: Shape) -> bool:
        """Like `grant_in`, for a caller that does not need to know the devices."""
        return not self.cause_on(node, shape.demand)

    def cause_on(self, node: NodeInfo, demand: Demand) -> Cause | None:
        """Why the node has no room for the demand, whatever a well-planned label says."""
        self._refresh()
        room = node.room
        cause = check_room(room, demand) or self.devices.cause_on(room.devices, demand.devices)
        if cause or not demand.claims:
            return cause
        return found if isinstance(found := choose_for_claims(room, demand), Cause) else None

    def true_alignment(self, state: DeviceState, request: DeviceRequest) -> Alignment | Cause:
        """What the device search finds on these devices, whatever a well-planned label says."""
        self._refresh()
        return _verdict(self.devices.choose(state, request))

    def ranks(self, shape: Shape, among: Mask) -> Integers:
        """A number for each of these nodes, in the order in which `place` ranks them. Higher is better."""
        match, cache = self._look_up(shape)
        self._verify_labels(shape, cache, among)
        ranks = cache.scores.copy()
        if match.preferences is not None:
            ranks[match.slots] |= match.preferences << PACKING_BITS
        return ranks * among

    def causes_on(self, shape: Shape, nodes: Iterable[str]) -> set[Cause] | None:
        """Why these nodes reject the shape, or None if one of them takes it."""
        self._refresh()
        among = self.table.named(nodes)
        counts = [(cause, np.count_nonzero(rejected)) for cause, rejected in self.rejections(shape, among)]
        if sum(count for _, count in counts) < np.count_nonzero(among):
            return None
        return {cause for cause, count in counts if count}

    def rejections(self, shape: Shape, among: Mask | None = None, later: Sequence[Rejection] = ()) -> list[Rejection]:
        """Every node that rejects the shape, under its first cause. The causes in `later` come after all others."""
        match, cache = self._look_up(shape)
        found, passed = list(match.rejected.items()), match.mask
        if among is not None:
            found, passed = [(cause, nodes & among) for cause, nodes in found], passed & among
        for cause, passing in self._room_masks(shape.demand):
            before, passed = passed, passed & passing
            found.append((cause, before ^ passed))
        if later or among is not None:
            self._verify_labels(shape, cache, passed)
        by_devices, claims = cache.rejections(passed), shape.demand.claims
        found += [(with_claim_name(cause, claims), nodes) for cause, nodes in by_devices] if claims else by_devices
        for cause, nodes in later:
            found.append((cause, passed & nodes & (cache.scores >= 0)))
            passed = passed & ~nodes
        return found

    def _place_thoroughly(self, shape: Shape, among: Mask | None, cache: ScoreCache) -> Grant | None:
        """Searches again, for longer, on the few nodes with the most free GPUs among those where the search gave up."""
        for _, nodes in cache.rejected_for(DEVICE_SEARCH_GAVE_UP, among):
            infos = (self.table.nodes[self.table.slots[name]] for name in self.table.names_in(nodes))
            roomy = [node for node in infos if not check_room(node.room, shape.demand)]
            for node in sorted(roomy, key=lambda node: -node.room.physical_percent_free)[:THOROUGH_NODES]:
                if grant := self.grant_in(node, shape, thorough=True):
                    return grant
        return None

    def _room_masks(self, demand: Demand) -> list[tuple[Cause, Mask]]:
        """Runs the room filters on all nodes. Gives each check's cause, and the nodes that pass it."""
        free = self.table.free
        checks = room_checks(demand, bool(free.irregular))
        return [(cause, free.measured(measure, subject) >= least) for cause, measure, subject, least in checks]

    def _verify_labels(self, shape: Shape, cache: ScoreCache, among: Mask) -> None:
        """Searches the well-planned nodes that `place` has not, so that a false label changes no result."""
        if (request := shape.demand.devices) and request.joint:
            for slot in slots_in(among & (cache.scores >= 0)):
                if (state := self.table.free.rooms[slot].devices) and is_trusted(state, request):
                    choice = self.devices.choose(state, request)
                    if isinstance(choice, Cause) or choice.alignment > cache.alignment(slot):
                        self._correct(cache, slot, choice)

    def _correct(self, cache: ScoreCache, slot: int, truth: DeviceChoice | Cause) -> None:
        """The node's well-planned label promised more than is there, so it now competes on what the search found."""
        self.devices.counters.well_planned_broken += 1
        self.devices.wrongly_labelled.add(self.table.nodes[slot].name)
        cache.correct(slot, _verdict(truth))

    def _look_up(self, shape: Shape) -> tuple[NodeMatch, ScoreCache]:
        size = size_of(shape.demand, self._learner.plugins)
        claims = shape.demand.claims and numbered(shape.demand.claims)
        match, cache = self.match(shape), self._caches(shape.demand.devices, size, claims)
        cache.refresh()
        return match, cache

    def _match_nodes(self, rules: NodeRules) -> NodeMatch:
        self.devices.counters.caches_built += 1
        return match_nodes(rules, self.table)

    def _refresh(self) -> None:
        """Drops the caches that a new mix, a larger table or a changed Node has made stale."""
        table = self.table
        table.refresh()
        has_new_policy = self._mix is None or (self._mix is not self._learner.mix and self.packing.learns)
        if not has_new_policy and self._size == table.size and self._generation == table.generation:
            return
        most = min(_MOST_CACHES, _CACHED_CELLS // max(1, table.size))
        if has_new_policy:
            self._mix = self._learner.mix
            self._policy = self.packing(self._mix, table)
            self.devices.set_preference(self._policy.preference)
        if has_new_policy or self._size != table.size:
            known = KnownScores(table.free.states, self._policy)
            self._caches = lru_cache(maxsize=most)(partial(ScoreCache, table, self._policy, known, self.devices))
        if self._generation != table.generation:
            self._matches = lru_cache(maxsize=most)(self._match_nodes)
        self._size, self._generation = table.size, table.generation


def _verdict(choice: DeviceChoice | Cause) -> Alignment | Cause:
    return choice if isinstance(choice, Cause) else choice.alignment


def _best(match: NodeMatch, cache: ScoreCache, among: Mask | None, scores: Integers | None) -> int | None:
    """The slot of the best node that the devices do not reject."""
    if not len(match.slots):
        return None
    ranks = (cache.scores if among is None else np.where(among, cache.scores, -1)).take(match.slots)
    if match.preferences is not None:
        ranks |= match.preferences << PACKING_BITS
    if scores is not None:
        tied_before_packing = ranks >> PACKING_BITS == ranks.max() >> PACKING_BITS
        of_plugins = np.where(tied_before_packing, scores.take(match.slots), -1)
        ranks = np.where(of_plugins == of_plugins.max(), ranks, -1)
    best = ranks.argmax()  # Of equal nodes this is the first, and the slots are in the order of their names.
    return match.slots.item(best) if ranks.item(best) >= 0 else None
