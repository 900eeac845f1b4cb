"""Picks the NICs that are closest to a given set of GPUs.

"GPU" here means the first device type that the pod asks for, and "NIC" any other.
"""

from collections import Counter
from collections.abc import Sequence

from streams.allocation.devices.candidates import DeviceCandidate, Supply
from streams.model import Alignment
from streams.model.alignment import closest_nics, groups_of, numas_of


class NicPicker:
    """Picks devices of one type for one set of GPUs."""

    def __init__(self, gpus: Sequence[DeviceCandidate], supply: Supply, one_per_group: bool) -> None:
        self._groups, self._numas = groups_of(gpus), numas_of(gpus)
        self._number = supply.number
        if one_per_group:
            on_numa = sum(nic.numa in self._numas for nic in supply.candidates)
            self._number = max(supply.number, min(len(self._groups - {None}), on_numa))
        self.alignment, self._pool = closest_nics(self._groups, self._numas, supply.candidates, self._number)

    def pick(self) -> list[DeviceCandidate]:
        """The best-aligned NICs. They cover as many of the GPUs' PCIe groups as possible, then of their NUMA nodes."""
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

    def _one_per_numa(self) -> list[DeviceCandidate]:
        """One NIC on each NUMA node, each in a different PCIe group of the GPUs where possible.

        This is a bipartite matching, since a group may be reported on several NUMA nodes.
        """
        by_numa: dict[int | None, list[DeviceCandidate]] = {}
        for nic in self._pool:
            by_numa.setdefault(nic.numa, []).append(nic)
        matched: dict[str | None, DeviceCandidate] = {}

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
