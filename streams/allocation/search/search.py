"""Chooses GPUs and NICs together, by the order in docs/placement.md.

A pod without GPUs has its first device type in their place.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.room import DeviceState
from streams.allocation.search.alignment import Alignment, Neighbours
from streams.allocation.search.candidates import Candidate, Taste, groups_of, numas_of, supply_for
from streams.allocation.search.gpu_sets import (
    MOST_TANGLED_CELLS,
    Companion,
    cells_of,
    every_set,
    is_tree,
    narrowest_sets,
)
from streams.allocation.search.leftovers import Leftovers
from streams.model.device import RDMA
from streams.model.device_request import Ask, DeviceRequest

# Sets that tie on every hard rule come best first, and this many are compared for packing.
_TIES_COMPARED = 16


class Choice(NamedTuple):
    picks: list[tuple[Ask, list[Candidate]]]
    alignment: Alignment


class _Option(NamedTuple):
    rank: tuple[int, Alignment, int, int]  # partition, alignment, NUMA nodes, groups; lower is better
    gpus: list[Candidate]
    neighbours: list[Neighbours]


class Search:
    """One request on one state of a node's devices. A str result is the cause of a refusal."""

    def __init__(self, state: DeviceState, request: DeviceRequest, taste: Taste) -> None:
        self._state, self._request, self._taste = state, request, taste
        needs_no_nic = all(ask.kind != RDMA for ask in request.asks)
        self._gpus = supply_for(request.asks[0], state, taste._replace(spares_nics=needs_no_nic))
        self._whole_gpus = request.gpu is not None and request.gpu.whole
        self._must_partition = self._whole_gpus and (state.layout.must_partition or request.partition is not None)
        self.anchors = self._gpus.candidates

    def anchor_objection(self) -> str | None:
        """What the GPUs alone rule out, with no look at NICs or VFs."""
        scope = self._gpus.ask.scope
        if self._gpus.shortage:
            return self._gpus.shortage
        if self._must_partition and not self._partitions:
            return causes.NO_PARTITION
        if scope not in ("", "Node") and not any(self._best_options([])):
            return causes.out_of_scope(scope)
        return None

    def best_alignment(self) -> Alignment | str:
        options = self._ties(1)
        return options if isinstance(options, str) else self._alignment(options[0])

    def choose(self) -> Choice | str:
        options = self._ties(_TIES_COMPARED)
        if isinstance(options, str):
            return options
        choices = [self._choice(option) for option in options]
        if len(choices) == 1:
            return choices[0]
        leftovers = Leftovers(self._state, self._gpus.ask.kind)
        return min(choices, key=lambda choice: leftovers.waste([picked for _, picked in choice.picks]))

    @cached_property
    def _companions(self) -> list[Companion]:
        request = self._request
        anchored = request.asks[0].kind in request.joint
        return [
            Companion(
                supply_for(ask, self._state, self._taste),
                one_per_group=anchored and ask.kind in request.joint and request.gpu is not None,
                same_pcie=anchored and ask.kind in request.joint and request.same_pcie,
            )
            for ask in request.asks[1:]
        ]

    @cached_property
    def _partitions(self) -> list[tuple[int, list[Candidate]]]:
        """The score and GPUs of each free partition that meets the pod's spec."""
        if not self._whole_gpus:
            return []
        sized = [each for each in self._state.layout.partitions if len(each.minors) == self._gpus.number]
        if spec := self._request.partition:
            top = max((each.score for each in sized), default=0)
            sized = [
                each
                for each in sized
                if each.bandwidth >= spec.bandwidth and (each.score == top or not spec.restricted)
            ]
        free = {gpu.minor: gpu for gpu in self.anchors}
        return [
            (each.score, [free[minor] for minor in sorted(each.minors)]) for each in sized if each.minors <= free.keys()
        ]

    def _ties(self, limit: int) -> list[_Option] | str:
        if cause := self.anchor_objection():
            return cause
        for companion in self._companions:
            if companion.supply.shortage:
                return companion.supply.shortage
        return list(islice(self._best_options(self._companions), limit)) or causes.NOT_SAME_PCIE

    def _best_options(self, companions: list[Companion]) -> Iterator[_Option]:
        """The options that tie for the best rank."""
        if best := _lowest(self._option(gpus, companions, score) for score, gpus in self._partitions):
            return iter(best)
        if self._must_partition or (self._gpus.ask.scope == "Device" and self._gpus.number > 1):
            return iter(())
        cells = cells_of(self.anchors, companions)
        if len(cells) == 1 or (len(cells) <= MOST_TANGLED_CELLS and not is_tree(self.anchors, companions)):
            return iter(_lowest(self._option(gpus, companions) for gpus in every_set(cells, self._gpus.number)))
        for alignment in Alignment if companions else (Alignment.PCIE,):
            sets = islice(narrowest_sets(cells, self._gpus, companions, alignment), _TIES_COMPARED)
            options = filter(None, (self._option(gpus, companions) for gpus in sets))
            if first := next(options, None):
                return chain([first], (option for option in options if option.rank == first.rank))
        return iter(())

    def _option(self, gpus: list[Candidate], companions: list[Companion], partition_score: int = 0) -> _Option | None:
        """None if these GPUs break one of the pod's demands."""
        groups, numas, scope = groups_of(gpus), numas_of(gpus), self._gpus.ask.scope
        spanned = groups if scope == "PCIe" else numas if scope == "NUMANode" else gpus if scope == "Device" else ()
        if len(spanned) > 1 or None in spanned:
            return None
        neighbours = [Neighbours(gpus, each.supply, each.one_per_group) for each in companions]
        if any(each.same_pcie and near.alignment for each, near in zip(companions, neighbours, strict=True)):
            return None
        alignment = max((near.alignment for near in neighbours), default=Alignment.PCIE)
        return _Option((-partition_score, alignment, len(numas), len(groups)), gpus, neighbours)

    def _alignment(self, option: _Option) -> Alignment:
        """Nodes are ranked by alignment only for a pod with GPUs."""
        return option.rank[1] if self._request.gpu else Alignment.PCIE

    def _choice(self, option: _Option) -> Choice:
        picked = [option.gpus, *(near.pick() for near in option.neighbours)]
        return Choice(list(zip(self._request.asks, picked, strict=True)), self._alignment(option))


def _lowest(options: Iterable[_Option | None]) -> list[_Option]:
    allowed = list(filter(None, options))
    best = min((option.rank for option in allowed), default=None)
    return [option for option in allowed if option.rank == best]
