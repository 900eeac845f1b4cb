"""Numbers the states that nodes are in, so that a result for one node can serve any other in its state."""

from collections.abc import Hashable

_MOST_STATES = 4096
_SIGHTINGS_TO_RECUR = 3


class NodeStates:
    """Nodes with one number are in the same state. A state that has been forgotten gets a new number."""

    def __init__(self) -> None:
        self.by_slot: dict[int, int] = {}
        self.recur = True  # whether each state is seen often enough for results to be worth keeping
        self._numbers: dict[Hashable, int] = {}
        self._sightings = self._distinct = 0

    def note(self, slot: int, state: Hashable) -> None:
        if len(self._numbers) >= _MOST_STATES:
            self._numbers.clear()
        number = self.by_slot[slot] = self._numbers.setdefault(state, self._distinct)
        self._distinct += number == self._distinct
        self._sightings += 1
        self.recur = self._sightings >= _SIGHTINGS_TO_RECUR * self._distinct
