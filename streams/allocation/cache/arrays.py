"""The array types of the engine. Unless a comment says otherwise, an array has one element for each node's slot."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def both(first: Mask | None, second: Mask | None) -> Mask | None:
    """The nodes that are in both masks. None stands for all nodes."""
    return second if first is None else first if second is None else first & second


def slots_in(nodes: Mask) -> list[int]:
    slots: list[int] = nodes.nonzero()[0].tolist()
    return slots
