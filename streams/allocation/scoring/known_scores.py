"""Remembers scores by the state of the node, since nodes of one kind pass through the same states again and again."""

from collections.abc import Callable, Hashable

import numpy as np

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.node_states import NodeStates
from streams.allocation.scoring.packing import PackingPolicy

_MOST_SCORES = 2**16


class KnownScores:
    """It serves all the score caches of one packing policy, so that they share one bound."""

    def __init__(self, states: NodeStates, packing: PackingPolicy) -> None:
        self._states, self._packing = states, packing
        self._by_pod: dict[Hashable, dict[tuple[int, int], int]] = {}  # and then by the node's state and class
        self._count = 0

    def look_up(self, pod: Hashable, nodes: Integers, score: Callable[[Integers], Integers]) -> list[int]:
        """The scores of these nodes for the pods that `pod` stands for. `score` gets one node of each new state."""
        if self._count >= _MOST_SCORES:
            self._by_pod, self._count = {}, 0
        known, states, classes = self._by_pod.setdefault(pod, {}), self._states.by_slot, self._packing.node_classes()
        slots = nodes.tolist()
        keys = [(states[slot], classes[slot] if classes else 0) for slot in slots]
        if new := {key: slot for key, slot in zip(keys, slots, strict=True) if key not in known}:
            known.update(zip(new, score(np.array(list(new.values()))).tolist(), strict=True))
            self._count += len(new)
        return [known[key] for key in keys]
