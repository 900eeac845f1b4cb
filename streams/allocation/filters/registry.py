"""Every rule, in the order in which it runs. A node is reported under the first cause that rejects it.

The order is: prefilters, node filters, room filters, the device filters in devices/ and claims/, and pod plugins.
"""

from functools import lru_cache
from itertools import chain

import numpy as np

from streams.allocation.cache.arrays import Mask
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.room import Room
from streams.allocation.filters import (
    fences,
    gang_annotation,
    gpu_isolation,
    gpu_names,
    node_affinity,
    node_os,
    node_policy,
    node_ports,
    node_resources,
    pod_spec,
    pool,
    resource_claims,
    taint_toleration,
    unreadable_node,
    volume_binding,
)
from streams.allocation.filters.cause import Cause
from streams.allocation.filters.gang_topology import GangTopology
from streams.allocation.filters.inter_pod_affinity import InterPodAffinity
from streams.allocation.filters.plugin import NodeFilter, NodeMatch, NodeScore, PodPlugin, PreFilter
from streams.allocation.filters.room_check import RoomCheck, RoomFilter
from streams.allocation.filters.team_limits import TeamLimits
from streams.allocation.filters.topology_spread import TopologySpread
from streams.allocation.filters.volume_binding import VolumeBinding
from streams.allocation.filters.volume_limits import VolumeLimits
from streams.allocation.scoring.packing import PREFERENCE_BITS
from streams.model import Demand, NodeRules

PREFILTERS: tuple[PreFilter, ...] = (
    pod_spec.prefilter,
    gang_annotation.prefilter,
    volume_binding.prefilter,
    resource_claims.prefilter,
)

NODE_FILTERS: tuple[NodeFilter, ...] = (
    unreadable_node.filter_nodes,
    node_affinity.filter_nodes,
    node_os.filter_nodes,
    pool.filter_nodes,
    gpu_isolation.filter_nodes,
    node_policy.filter_nodes,
    taint_toleration.filter_nodes,
)
NODE_SCORES: tuple[NodeScore, ...] = node_affinity.score_nodes, taint_toleration.score_nodes
ROOM_FILTERS: tuple[RoomFilter, ...] = (
    fences.checks,
    node_resources.checks,
    gpu_names.total_checks,
    gpu_names.foreign_checks,
    node_ports.checks,
)
_FOR_IRREGULAR_NODES = fences.checks, gpu_names.total_checks
POD_PLUGINS: tuple[type[PodPlugin], ...] = (
    VolumeBinding,
    VolumeLimits,
    resource_claims.AllocatedClaims,
    GangTopology,
    TopologySpread,
    InterPodAffinity,
    TeamLimits,
)


def match_nodes(rules: NodeRules, table: NodeTable) -> NodeMatch:
    """Runs the node filters and the node scores."""
    matching, rejected = table.in_use(), dict[Cause, Mask]()
    by_filter = {node_filter: list(node_filter(rules, table)) for node_filter in NODE_FILTERS}
    for cause, nodes in chain(*by_filter.values()):
        if (newly := matching & nodes).any():
            rejected[cause] = rejected[cause] | newly if cause in rejected else newly
            matching[newly] = False
    slots = table.by_name[matching[table.by_name]]
    scores = sum((score(rules, table) for score in NODE_SCORES), np.zeros(table.size, np.int64))[slots]
    scores = scores.clip(0, 2**PREFERENCE_BITS - 1)  # A larger sum would spill into the alignment's bits.
    return NodeMatch(matching, slots, scores if (scores != scores[:1]).any() else None, rejected, by_filter)


@lru_cache(maxsize=4096)
def room_checks(demand: Demand, any_irregular: bool) -> list[RoomCheck]:
    """Most clusters have no fence, and no node with several names for its GPUs. Those checks are then left out."""
    filters = (each for each in ROOM_FILTERS if any_irregular or each not in _FOR_IRREGULAR_NODES)
    return [check for each in filters for check in each(demand)]


def check_room(room: Room, demand: Demand) -> Cause | None:
    """Runs the room filters on one node, and returns the cause of the first check that fails."""
    for cause, measure, subject, least in room_checks(demand, bool(room.fences) or room.has_gpu_aliases):
        if measure(room, subject) < least:
            return cause
    return None
