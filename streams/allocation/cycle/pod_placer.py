"""Finds the best node for one pod: it runs the prefilters and the pod plugins, and asks the shape placer."""

from collections.abc import Hashable, Iterable

from streams.allocation.cache.arrays import Mask, both
from streams.allocation.cache.pod_counts import PodCounts
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cache.trial import Trial
from streams.allocation.claims.causes import SELECTOR_ERROR
from streams.allocation.cycle.avoidance import Avoidance
from streams.allocation.cycle.diagnosis import Diagnosis, everywhere, no_node_fits
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.filters.cause import Cause, Hint, Rejection, Unresolvable
from streams.allocation.filters.plugin import FilterResult, Handle, PodPlugin
from streams.allocation.filters.registry import POD_PLUGINS, PREFILTERS
from streams.allocation.filters.resource_claims import without_allocated
from streams.allocation.filters.team_limits import TeamLimits
from streams.allocation.gangs.network import NetworkCache
from streams.model import Grant, Pod, Shape

_MOST_DIAGNOSES = 4096


class PodPlacer:
    """It changes no state. Apart from `prefilter` and `schedule`, its methods need a pod that passes `prefilter`."""

    def __init__(self, state: State, shapes: ShapePlacer) -> None:
        self.state, self.table, self.shapes = state, shapes.table, shapes
        self.counts = PodCounts(state.ledger, self.table, state.objects)
        self.networks = NetworkCache(self.table, state.objects, state.gangs.policy.network_layers)
        self.avoidance = Avoidance(state, shapes)
        handle = Handle(state, self.table, self.counts, self.networks, shapes.match)
        self._plugins = [plugin(handle) for plugin in POD_PLUGINS]
        (self.limits,) = (plugin for plugin in self._plugins if isinstance(plugin, TeamLimits))
        self._diagnoses: dict[Hashable, Diagnosis] = {}  # cached until any node or object changes
        self._diagnosed_at = 0, 0

    def schedule(self, pod: Pod) -> Grant | Diagnosis:
        """Where the pod would go, or why it fits nowhere."""
        if unresolvable := self.prefilter(pod):
            return everywhere(unresolvable, self.table)
        self.table.refresh()
        pod = without_allocated(pod, self.state) if pod.resolution else pod
        if self._diagnosed_at != (version := (self.table.version, self.state.objects.version)):
            self._diagnosed_at, self._diagnoses = version, {}
        known = self._diagnoses
        if known and (diagnosis := known.get(pod.shape) or known.get(self._signature(pod))):
            return diagnosis
        result = self.filter(pod, and_score=True)
        if grant := self._place(pod, result, None):
            return self.avoidance.for_pod(pod, grant, lambda: self.place(pod)) if self.state.suspects else grant
        diagnosis = self.diagnose(pod, result.rejected if result else [])
        if len(known) >= _MOST_DIAGNOSES:
            known.clear()
        if not diagnosis.needs_more_than_room:  # Then it holds for every pod of this shape.
            known[pod.shape] = diagnosis
        elif not pod.gang:
            known[self._signature(pod)] = diagnosis
        return diagnosis

    def prefilter(self, pod: Pod) -> Unresolvable | None:
        for each in PREFILTERS:
            if found := each(pod, self.state.objects):
                return found
        return self._selector_error(pod) if pod.shape.demand.claims else None

    def plugins_for(self, pod: Pod) -> list[PodPlugin]:
        return [plugin for plugin in self._plugins if plugin.signature(pod)]

    def filter(self, pod: Pod, and_score: bool = False) -> FilterResult | None:
        """Runs the pod plugins. None if no plugin applies to the pod, as is usual."""
        self.table.refresh()
        if not (plugins := self.plugins_for(pod)):
            return None
        result = FilterResult()
        for plugin in plugins:
            plugin.filter(pod, result)
            if and_score and (scores := plugin.score(pod)) is not None:
                result.scores = scores if result.scores is None else result.scores + scores
        return result

    def place(self, pod: Pod, within: Mask | None = None) -> Grant | None:
        return self._place(pod, self.filter(pod, and_score=True), within)

    def place_safely(self, pod: Pod, node: str | None = None) -> Grant | None:
        """Like `place`, or `place_on` if given a node, for a pod that would rather stay than get a suspect device."""

        def place() -> Grant | None:
            return self.place_on(pod, node) if node else self.place(pod)

        if not (grant := place()) or not self.state.suspects:
            return grant
        grant = self.avoidance.for_pod(pod, grant, place)
        return None if self.avoidance.suspects_in(pod, grant) else grant

    def place_on(self, pod: Pod, node: str) -> Grant | None:
        grant = self.shapes.place_on(self._shape_now(pod), node)
        if not grant or not (result := self.filter(pod)):
            return grant
        allowed, slot = result.allowed(), self.table.slots[node]
        return result.complete(grant, slot) if allowed is None or allowed[slot] else None

    def place_without(self, pod: Pod, node: str, uids: Iterable[str]) -> Grant | None:
        """What the pod would get on the node if these residents had gone."""
        with Trial(self.state.ledger, without=uids):
            return self.place_on(pod, node)

    def needs_more_than_its_shape(self, pod: Pod) -> bool:
        """Whether it may get another result than the other pods of its shape."""
        return bool(pod.gang or self.plugins_for(pod))

    def equivalence_key(self, pod: Pod) -> Shape | str:
        """Waiting pods with equal keys get the same result, so a search that fails for one would fail for all."""
        return pod.uid if pod.uid in self.state.holds.queued or self.needs_more_than_its_shape(pod) else pod.shape

    def reachable_nodes(self, pod: Pod) -> list[str]:
        """The nodes that would pass every filter if the right pods left."""
        result, matching = self.filter(pod), self.shapes.match(pod.shape).mask
        allowed = result.allowed(but_for=Hint.POD_LEAVES) if result else None
        return self.table.names_in(matching if allowed is None else matching & allowed)

    def conflicts(self, pod: Pod, other: Pod) -> bool:
        return any(plugin.conflicts(pod, other) for plugin in self._plugins)

    def blockers(self, pod: Pod, cause: Cause, slot: int) -> list[Resident]:
        return [resident for plugin in self._plugins for resident in plugin.blockers(pod, cause, slot)]

    def diagnose(self, pod: Pod, rejected: list[Rejection]) -> Diagnosis:
        """For a pod that no node takes. Every node that has room for it must be in `rejected`."""

        def describe(cause: Cause) -> str:
            return "".join(plugin.describe(pod, cause) for plugin in self._plugins)

        return no_node_fits(
            pod.shape, self.shapes.rejections(self._shape_now(pod), None, rejected), describe, self.table
        )

    def _place(self, pod: Pod, result: FilterResult | None, within: Mask | None) -> Grant | None:
        among, scores = (both(result.allowed(), within), result.scores) if result else (within, None)
        grant, info, shape = None, self.state.pods.get(pod.uid), self._shape_now(pod)
        if info and info.failures.nodes:  # Nodes where its bind has failed are the last resort.
            grant = self.shapes.place(shape, both(among, ~self.table.named(info.failures.nodes)), scores)
        grant = grant or self.shapes.place(shape, among, scores)
        return result.complete(grant, self.table.slots[grant.node]) if grant and result else grant

    def _shape_now(self, pod: Pod) -> Shape:
        return without_allocated(pod, self.state).shape if pod.resolution else pod.shape

    def _selector_error(self, pod: Pod) -> Unresolvable | None:
        """As in kube-scheduler, an error on one node's device keeps the pod off all nodes."""
        if not (found := self.shapes.selector_error(self._shape_now(pod))):
            return None
        node, cause = found
        message = f"A selector fails on a device of {node}, in the request {cause.detail}."
        advice = (
            "Correct the selector. Use has() for what some devices lack, and compareTo() for a quantity or version."
        )
        return Unresolvable(SELECTOR_ERROR, message, advice)

    def _signature(self, pod: Pod) -> Hashable:
        return pod.shape, *[plugin.signature(pod) or None for plugin in self._plugins]
