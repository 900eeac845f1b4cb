"""Chooses GPUs and NICs together, in the order of preference that docs/placement.md gives.

For a pod without GPUs, "GPU" here means the first device type that it asks for.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from streams.allocation.cache.room import DeviceState
from streams.allocation.devices.candidates import FULLEST_FIRST, DeviceCandidate, DevicePreference, Supply, supply_for
from streams.allocation.devices.causes import DEVICE_SEARCH_GAVE_UP, NO_PARTITION, NOT_SAME_PCIE, out_of_scope
from streams.allocation.devices.gpu_sets import (
    MOST_CELLS_TRIED_IN_FULL,
    TIES_COMPARED,
    Secondary,
    cells_of,
    every_set,
    is_tree,
    narrowest_sets,
)
from streams.allocation.devices.leftovers import Leftovers
from streams.allocation.devices.nics import NicPicker
from streams.allocation.filters.cause import Cause
from streams.model import Alignment, DeviceAsk, DeviceRequest
from streams.model.alignment import groups_of, numas_of
from streams.model.device import RDMA


class DeviceChoice(NamedTuple):
    picks: list[tuple[DeviceAsk, list[DeviceCandidate]]]
    alignment: Alignment


class _Option(NamedTuple):
    rank: tuple[int, Alignment, int, int]  # partition, alignment, NUMA nodes, groups; lower is better
    gpus: list[DeviceCandidate]
    nic_pickers: list[NicPicker]


class DeviceSearch:
    """Searches one node's free devices for one request. A method returns a Cause when the request does not fit."""

    def __init__(
        self, state: DeviceState, request: DeviceRequest, preference: DevicePreference = FULLEST_FIRST
    ) -> None:
        self._state, self._request, self._preference = state, request, preference
        needs_no_nic = all(ask.type != RDMA for ask in request.asks)
        of_gpus = DevicePreference(preference.spread, preference.waste, spares_nics=needs_no_nic)
        self._gpus = supply_for(request.asks[0], state, of_gpus)
        self._whole_gpus = request.gpu is not None and request.gpu.whole
        self._must_partition = self._whole_gpus and (state.layout.must_partition or request.partition is not None)

    def supplies(self) -> list[Supply]:
        """The candidate devices for each type that the pod asks for."""
        return [self._gpus, *(each.supply for each in self._secondaries)]

    def check_gpus(self) -> Cause | None:
        """Why the GPUs alone do not fit, if they do not. NICs and VFs are not looked at."""
        scope = self._gpus.ask.scope
        if self._gpus.shortage:
            return self._gpus.shortage
        if self._must_partition and not self._partitions:
            return NO_PARTITION
        if scope not in ("", "Node") and not any(self._best_options([])):
            return out_of_scope(scope) if self._is_exhaustive([]) else DEVICE_SEARCH_GAVE_UP
        return None

    def best_alignment(self) -> Alignment | Cause:
        options = self._ties(1)
        return options if isinstance(options, Cause) else self._alignment(options[0])

    def choose(self) -> DeviceChoice | Cause:
        if self._has_nothing_to_arrange():
            return DeviceChoice([(self._gpus.ask, self._gpus.candidates[: self._gpus.number])], Alignment.PCIE)
        options = self._ties(TIES_COMPARED)
        if isinstance(options, Cause):
            return options
        choices = [self._choice(option) for option in options]
        if len(choices) == 1:
            return choices[0]
        leftovers = Leftovers(self._state, self._gpus.ask.type)
        return min(choices, key=lambda choice: leftovers.waste([picked for _, picked in choice.picks]))

    @cached_property
    def _secondaries(self) -> list[Secondary]:
        request = self._request
        anchored = request.asks[0].type in request.joint
        return [
            Secondary(
                supply_for(ask, self._state, self._preference),
                one_per_group=anchored and ask.type in request.joint and request.gpu is not None,
                same_pcie=anchored and ask.type in request.joint and request.same_pcie,
            )
            for ask in request.asks[1:]
        ]

    @cached_property
    def _partitions(self) -> list[tuple[int, list[DeviceCandidate]]]:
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
        free = {gpu.minor: gpu for gpu in self._gpus.candidates}
        return [
            (each.score, [free[minor] for minor in sorted(each.minors)]) for each in sized if each.minors <= free.keys()
        ]

    def _has_nothing_to_arrange(self) -> bool:
        """Whether it is a request for GPUs alone, and those with room are all in one place. The best ones then win."""
        gpus, has_rules = self._gpus, self._must_partition or self._state.layout.partitions
        if len(self._request.asks) > 1 or has_rules or gpus.ask.scope or gpus.shortage:
            return False
        return len({(gpu.numa, gpu.pcie) for gpu in gpus.candidates}) == 1

    def _ties(self, limit: int) -> list[_Option] | Cause:
        if cause := self.check_gpus():
            return cause
        for secondary in self._secondaries:
            if secondary.supply.shortage:
                return secondary.supply.shortage
        options = list(islice(self._best_options(self._secondaries), limit))
        return options or (NOT_SAME_PCIE if self._is_exhaustive(self._secondaries) else DEVICE_SEARCH_GAVE_UP)

    def _is_exhaustive(self, secondaries: list[Secondary]) -> bool:
        """On a large node whose PCIe groups straddle NUMA nodes, only some sets of GPUs are tried."""
        gpus = self._gpus.candidates
        if self._must_partition or self._gpus.ask.scope == "Device" or is_tree(gpus, secondaries):
            return True
        return len(cells_of(gpus, secondaries)) <= MOST_CELLS_TRIED_IN_FULL

    def _best_options(self, secondaries: list[Secondary]) -> Iterator[_Option]:
        """The options that tie for the best rank."""
        if best := _lowest(self._option(gpus, secondaries, score) for score, gpus in self._partitions):
            return iter(best)
        if self._must_partition or (self._gpus.ask.scope == "Device" and self._gpus.number > 1):
            return iter(())
        cells = cells_of(self._gpus.candidates, secondaries)
        is_small = len(cells) <= MOST_CELLS_TRIED_IN_FULL
        if len(cells) == 1 or (is_small and not is_tree(self._gpus.candidates, secondaries)):
            return iter(_lowest(self._option(gpus, secondaries) for gpus in every_set(cells, self._gpus.number)))
        for alignment in Alignment if secondaries else (Alignment.PCIE,):
            sets = narrowest_sets(cells, self._gpus, secondaries, alignment)
            options = filter(None, (self._option(gpus, secondaries) for gpus in sets))
            if first := next(options, None):
                return chain([first], (option for option in options if option.rank == first.rank))
        return iter(())

    def _option(
        self, gpus: list[DeviceCandidate], secondaries: list[Secondary], partition_score: int = 0
    ) -> _Option | None:
        """Ranks this set of GPUs. None if it breaks the pod's topology scope or its demand for the same PCIe group."""
        groups, numas, scope = groups_of(gpus), numas_of(gpus), self._gpus.ask.scope
        spanned = groups if scope == "PCIe" else numas if scope == "NUMANode" else gpus if scope == "Device" else ()
        if len(spanned) > 1 or None in spanned:
            return None
        nic_pickers = [NicPicker(gpus, each.supply, each.one_per_group) for each in secondaries]
        if any(each.same_pcie and near.alignment for each, near in zip(secondaries, nic_pickers, strict=True)):
            return None
        alignment = max((near.alignment for near in nic_pickers), default=Alignment.PCIE)
        return _Option((-partition_score, alignment, len(numas), len(groups)), gpus, nic_pickers)

    def _alignment(self, option: _Option) -> Alignment:
        """A pod without GPUs gets the best value, since its nodes are not ranked by alignment."""
        return option.rank[1] if self._request.gpu else Alignment.PCIE

    def _choice(self, option: _Option) -> DeviceChoice:
        picked = [option.gpus, *(near.pick() for near in option.nic_pickers)]
        return DeviceChoice(list(zip(self._request.asks, picked, strict=True)), self._alignment(option))


def _lowest(options: Iterable[_Option | None]) -> list[_Option]:
    allowed = list(filter(None, options))
    best = min((option.rank for option in allowed), default=None)
    return [option for option in allowed if option.rank == best]
