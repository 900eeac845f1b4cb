"""Finds the best node for a pod: the placer's best among the nodes that the pod's own limits allow."""

from collections.abc import Hashable

from streams.allocation import causes
from streams.allocation.capacity import Mask
from streams.allocation.gangs.anchor import anchor_of
from streams.allocation.gangs.network import Networks
from streams.allocation.grant import Grant
from streams.allocation.limits import Limits, blended, both
from streams.allocation.node_table import NodeTable
from streams.allocation.placer import Placer
from streams.allocation.refusal import Refusal, no_room, shape_objection, some_of
from streams.allocation.relations.affinity import affinity_liking, affinity_refusals
from streams.allocation.relations.neighbours import Neighbours
from streams.allocation.relations.spread import held_spread_refusals, spread_liking, spread_refusals
from streams.allocation.relations.storage import Storage
from streams.allocation.state import State
from streams.model.pod import Pod, Shape
from streams.model.relations import Spread, Term

_MOST_REFUSALS = 4096


class Fitter:
    """It changes no state. But for `answer`, it is for pods that have no objection."""

    def __init__(self, state: State, table: NodeTable, placer: Placer) -> None:
        self.state, self.table, self.placer = state, table, placer
        self.neighbours = Neighbours(state.ledger, table, state.catalog)
        self.networks = Networks(table, state.catalog)
        self._storage = Storage(state.ledger, table, state.catalog)
        self._refusals: dict[Hashable, Refusal] = {}  # a cache, until any node or object changes
        self._refused_at = 0, 0

    def answer(self, pod: Pod) -> Grant | Refusal:
        table = self.table
        table.catch_up()
        if objection := self.objection(pod):
            cause, message = objection
            return Refusal(message, {cause: len(table.slots)})
        if not (refusal := self._known_refusal(pod) if self._refusals else None):
            limits = self.limits(pod)
            if grant := self._place(pod, limits, None):
                return grant
            refusal = self.refusal(pod, limits.refused if limits else [])
            self._remember(pod, refusal)
        return Refusal(refusal.message, dict(refusal.rejections))

    def objection(self, pod: Pod) -> tuple[str, str] | None:
        """The cause and the message, if no node can take the pod however much room it has."""
        if (objection := shape_objection(pod.shape)) or not pod.mounts:
            return objection
        message = self._storage.objection(pod)
        return (causes.CLAIM_NOT_READY, message) if message else None

    def place(self, pod: Pod, within: Mask | None = None) -> Grant | None:
        return self._place(pod, self.limits(pod), within)

    def place_on(self, pod: Pod, node: str) -> Grant | None:
        grant = self.placer.place_on(pod.shape, node)
        if not grant or not (limits := self.limits(pod)):
            return grant
        slot = self.table.slots[node]
        return (
            grant._replace(volumes=limits.volumes_at(slot)) if limits.allowed is None or limits.allowed[slot] else None
        )

    def is_tied(self, pod: Pod) -> bool:
        """Whether it may get another answer than the other pods of its shape."""
        neighbours = self.neighbours
        return bool(
            pod.relations or pod.mounts or pod.gang or neighbours.terms_about(pod) or neighbours.held_spreads_over(pod)
        )

    def likeness(self, pod: Pod) -> Shape | str:
        """Waiting pods with equal ones get the same answer, so a search that fails for one fails for all."""
        return pod.uid if pod.uid in self.state.earmarks or self.is_tied(pod) else pod.shape

    def nodes_within_reach(self, pod: Pod) -> set[str]:
        """Those that would take it if the right pods left, whatever room they have."""
        limits, admits = self.limits(pod), self.placer.admission(pod.shape).admits
        reach = limits.within_reach() if limits else None
        slots = (admits if reach is None else admits & reach).nonzero()[0]
        return {self.table.accounts[slot].row.name for slot in slots.tolist()}

    def limits(self, pod: Pod) -> Limits | None:
        neighbours, table = self.neighbours, self.table
        table.catch_up()
        about_it, held_spreads = neighbours.terms_about(pod), neighbours.held_spreads_over(pod)
        anchor = anchor_of(pod, self.state, self.networks) if pod.gang else None
        if not (about_it or held_spreads or pod.relations or pod.mounts or anchor):
            return None
        admission = self.placer.admission(pod.shape)
        refused, offers = self._storage.survey(pod)
        refused += anchor.refused if anchor else ()
        refused += spread_refusals(pod, admission, neighbours, table)
        refused += held_spread_refusals(held_spreads, self.placer, neighbours, table)
        refused += affinity_refusals(pod, about_it, neighbours, table)
        likings = affinity_liking(pod, about_it, neighbours, table), spread_liking(pod, admission, neighbours, table)
        return Limits(refused, blended(anchor.closeness if anchor else None, likings, admission.admits), offers)

    def refusal(self, pod: Pod, refused: list[tuple[str, Mask]]) -> Refusal:
        """For a pod that no node takes, given the nodes that its limits rule out."""
        rejections, culprits = self.placer.rejections(pod.shape, refused), {}
        if causes.REPELLED in rejections:
            terms = (term for term in self.neighbours.terms_about(pod) if not term.weight)
            names = {owner.full_name for term in terms for owner in self.neighbours.owners(term)}
            culprits[causes.REPELLED] = f" (that of {some_of(sorted(names))})"
        return no_room(pod.shape, rejections, culprits, self.placer, self.state.ledger, self.table.pool_label)

    def _place(self, pod: Pod, limits: Limits | None, within: Mask | None) -> Grant | None:
        among, liking = (both(limits.allowed, within), limits.liking) if limits else (within, None)
        grant, entry = None, self.state.entries.get(pod.uid)
        if entry and entry.failures.nodes:
            grant = self.placer.place(pod.shape, both(among, ~self.table.named(entry.failures.nodes)), liking)
        grant = grant or self.placer.place(pod.shape, among, liking)
        return grant._replace(volumes=limits.volumes_at(self.table.slots[grant.node])) if grant and limits else grant

    def _known_refusal(self, pod: Pod) -> Refusal | None:
        if self._refused_at != self._version():
            self._refusals = {}
            return None
        return self._refusals.get(pod.shape) or self._refusals.get(self._ties(pod))

    def _remember(self, pod: Pod, refusal: Refusal) -> None:
        """A refusal for lack of room holds for all of the shape, whatever their limits."""
        if len(self._refusals) >= _MOST_REFUSALS:
            self._refusals = {}
        self._refused_at = self._version()
        if not causes.any_beyond_room(refusal.rejections):
            self._refusals[pod.shape] = refusal
        elif not pod.gang:
            self._refusals[self._ties(pod)] = refusal

    def _version(self) -> tuple[int, int]:
        return self.table.version, self.state.catalog.changes.total()

    def _ties(self, pod: Pod) -> Hashable:
        """All that a pod's limits depend on, which is only some of its labels."""
        own: tuple[Term | Spread, ...] = (*pod.relations.affinity, *pod.relations.spread) if pod.relations else ()
        matched = tuple(self.neighbours.is_in(each.pods, pod) for each in own)
        about_it = frozenset(self.neighbours.terms_about(pod))
        counted_by = frozenset(each for _, each in self.neighbours.held_spreads_over(pod))
        return pod.shape, pod.relations, pod.namespace, pod.mounts, bool(pod.gang), matched, about_it, counted_by
