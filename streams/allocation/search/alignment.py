"""How close NICs can be to a given set of GPUs, and which NICs those are.

"NIC" stands for any type that is placed beside the anchor, and "GPU" for the anchor.
"""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum

from streams.allocation.search.candidates import Candidate, Supply, groups_of, numas_of


class Alignment(IntEnum):
    """Lower is better."""

    PCIE = 0
    NUMA = 1
    NODE = 2
    UNKNOWN = 3


class Neighbours:
    """The NICs of one type, as seen from one set of GPUs."""

    def __init__(self, gpus: Sequence[Candidate], supply: Supply, one_per_group: bool) -> None:
        self._groups, self._numas = groups_of(gpus), numas_of(gpus)
        on_numa = [nic for nic in supply.candidates if nic.numa in self._numas]
        self._number = supply.number
        if one_per_group:
            self._number = max(supply.number, min(len(self._groups - {None}), len(on_numa)))
        self.alignment, self._pool = self._best_pool(supply.candidates, on_numa)

    def pick(self) -> list[Candidate]:
        """NICs with the best alignment: in as many of the GPUs' groups as can be, then on their NUMA nodes."""
        picked = self._one_per_numa() if self.alignment == Alignment.NUMA else []
        in_group = Counter(nic.pcie for nic in picked)
        ranked = []
        for nic in sorted(self._pool, key=lambda nic: nic.numa not in self._numas):
            if nic not in picked:
                beside, turn = nic.pcie in self._groups, in_group[nic.pcie]
                in_group[nic.pcie] += 1
                opens_a_group = beside and turn == 0
                ranked.append((not opens_a_group, nic.numa not in self._numas, not beside, beside and turn, nic))
        return picked + [rank[-1] for rank in sorted(ranked)[: self._number - len(picked)]]

    def _best_pool(self, nics: list[Candidate], on_numa: list[Candidate]) -> tuple[Alignment, list[Candidate]]:
        beside = [nic for nic in nics if nic.pcie in self._groups]
        if None not in self._groups and len(self._groups) == len(groups_of(beside)) <= self._number <= len(beside):
            return Alignment.PCIE, beside
        if None not in self._numas:
            if len(self._numas) == len(numas_of(on_numa)) <= self._number <= len(on_numa):
                return Alignment.NUMA, on_numa
            located = [nic for nic in nics if nic.numa is not None]
            if self._number <= len(located):
                return Alignment.NODE, located
        return Alignment.UNKNOWN, nics

    def _one_per_numa(self) -> list[Candidate]:
        """In distinct groups of the GPUs where that is possible, even if a group is on several NUMA nodes."""
        by_numa: dict[int | None, list[Candidate]] = {}
        for nic in self._pool:
            by_numa.setdefault(nic.numa, []).append(nic)
        matched: dict[str | None, Candidate] = {}

        def match(numa: int | None, visited: set[str | None]) -> bool:
            for nic in by_numa[numa]:
                if nic.pcie in self._groups and nic.pcie not in visited:
                    visited.add(nic.pcie)
                    if nic.pcie not in matched or match(matched[nic.pcie].numa, visited):
                        matched[nic.pcie] = nic
                        return True
            return False

        unmatched = [nics[0] for numa, nics in by_numa.items() if not match(numa, set())]
        return [*matched.values(), *unmatched]
