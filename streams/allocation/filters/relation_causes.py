"""Why other pods keep a pod off a node. inter_pod_affinity.py and topology_spread.py give these."""

from streams.allocation.filters.cause import Cause, Hint

POD_AFFINITY = Cause("pod affinity not matched", Hint.POD_ARRIVES)
POD_ANTI_AFFINITY = Cause("pod anti-affinity not met", Hint.POD_LEAVES)
REPELLED = Cause("anti-affinity of a placed pod", Hint.POD_LEAVES)
SPREAD_LABEL = Cause("no label for topology spread", Hint.OBJECT_CHANGE)
SPREAD_SKEW = Cause("topology spread not met", Hint.POD_LEAVES, Hint.POD_ARRIVES)
HELD_SPREAD = Cause("topology spread of a pod with held room", Hint.POD_LEAVES)

# For these the queue can tell which pods' coming or going matters. HELD_SPREAD goes by another pod's selector.
OF_RELATIONS = frozenset((POD_AFFINITY, POD_ANTI_AFFINITY, REPELLED, SPREAD_LABEL, SPREAD_SKEW))
