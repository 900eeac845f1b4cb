"""The forms that a rule can take: a prefilter, a node filter or score, a room filter (room_check.py), or a pod plugin.

Choose the first of those that can express the rule, since the earlier ones are cheaper.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.pod_counts import PodCounts
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.filters.cause import Cause, Hint, Rejection, Unresolvable
from streams.allocation.gangs.network import NetworkCache
from streams.model import Grant, NodeRules, ObjectStore, Pod, Shape
from streams.model.dra.allocation import Allocation

# Rejects the pod for all nodes at once, for a reason in the pod itself or in an object that it names.
# Pods of one shape share results. So it may read only `pod.shape`, or fields that are in a pod plugin's `signature`.
PreFilter = Callable[[Pod, ObjectStore], Unresolvable | None]

# These look only at the Node objects and the pod's `NodeRules`. Results are cached until a Node changes.
NodeFilter = Callable[[NodeRules, NodeTable], Iterable[Rejection]]
# Node scores are added up, and higher is better. One point is one weight of a preferred node affinity.
NodeScore = Callable[[NodeRules, NodeTable], Integers]


class NodeMatch(NamedTuple):
    """What the node filters and node scores make of one set of `NodeRules`."""

    mask: Mask  # the nodes that pass every node filter
    slots: Integers  # the same nodes, in the order of their names
    preferences: Integers | None  # the score of each of `slots`, or None if all are equal
    rejected: dict[Cause, Mask]  # every other node, under its first cause
    by_filter: dict[NodeFilter, list[Rejection]]  # all that each filter rejects, even where an earlier one does too


@dataclass(slots=True)
class FilterResult:
    """What the pod plugins have found for one pod. Each adds to it, as with kube-scheduler's CycleState."""

    rejected: list[Rejection] = field(default_factory=list)  # a node is reported under the first cause that has it
    scores: Integers | None = None  # higher is better, and none is negative
    volumes: dict[str, Callable[[int], str | None]] = field(default_factory=dict)  # by claim: the volume for a slot
    claims: dict[str, Allocation] = field(default_factory=dict)  # the resource claims that the pod joins

    def allowed(self, but_for: Hint | None = None) -> Mask | None:
        """The nodes that pass, or None for all. Causes that the event `but_for` could end are ignored."""
        masks = [nodes for cause, nodes in self.rejected if but_for not in cause.hints]
        return ~reduce(np.logical_or, masks) if masks else None

    def complete(self, grant: Grant, slot: int) -> Grant:
        """Adds the volumes that the pod would get on that node, and the resource claims that it would join."""
        if not (self.volumes or self.claims):
            return grant
        volumes = {claim: volume_at(slot) for claim, volume_at in self.volumes.items()}
        return grant._replace(volumes=volumes or None, claims=(grant.claims or {}) | self.claims or None)


class Handle(NamedTuple):
    """What a pod plugin may look at."""

    state: State
    table: NodeTable
    counts: PodCounts
    networks: NetworkCache
    match: Callable[[Shape], NodeMatch]


class PodPlugin(ABC):
    """A rule that depends on other pods or objects, so that it must be run for each pod.

    A field of the pod that it reads must be in two places. Its `signature` is the key of cached results. The queue
    has no plugins to ask, so it groups waiting pods by `Pod.plugin_inputs`.
    """

    def __init__(self, handle: Handle) -> None:
        self.state, self.table, self.counts, self.networks, self.match = handle

    @abstractmethod
    def signature(self, pod: Pod) -> Hashable:
        """All that the result depends on in the pod, apart from its shape. If it is false, the plugin is skipped."""

    @abstractmethod
    def filter(self, pod: Pod, result: FilterResult) -> None:
        """Adds to `result.rejected`."""

    def score(self, pod: Pod) -> Integers | None:
        """From 0 to TOP_SCORE for each node, unless this rule is meant to outrank the others."""
        return None

    def most_of(self, pods: Sequence[Pod]) -> Integers | None:
        """At most how many of these members of a gang each node takes, if they use up something that it counts."""
        return None

    def conflicts(self, pod: Pod, other: Pod) -> bool:
        """Whether `other` could be why this rule rejects the pod. Preemption needs it for a POD_LEAVES cause."""
        return False

    def blockers(self, pod: Pod, cause: Cause, slot: int) -> list[Resident]:
        """The residents, on any node, that give rise to the cause on this one. `explain` names them."""
        return []

    def describe(self, pod: Pod, cause: Cause) -> str:
        """Words to add after the cause in the pod's message."""
        return ""


TOP_SCORE = 2**14


def normalized(scores: Integers, among: Mask) -> Integers | None:
    """Scales the scores of these nodes to between 0 and TOP_SCORE, so that plugins weigh alike."""
    if not among.any():
        return None
    least, most = scores[among].min(), scores[among].max()
    scaled: Integers = (scores.clip(least, most) - least) * TOP_SCORE // max(1, most - least)
    return scaled
