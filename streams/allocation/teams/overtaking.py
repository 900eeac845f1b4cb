"""Notes the room that a pod took while a higher priority waited. Only the order of teams lets it do that.

If the waiting pod could have had that room, it must not preempt for it. The order would otherwise start pods only for
a priority to evict them at once.
"""

from collections.abc import Sequence

from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.pod_info import Overtaking, RoughRoom
from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import SchedulingUnit
from streams.model import Assignment


def overtakings(
    unit: SchedulingUnit, assignments: Sequence[Assignment], state: State, table: NodeTable
) -> dict[str, Overtaking]:
    """By UID, for those that pass a higher priority. Call it before they are reserved."""
    top = state.queue.top_priority
    if top is None or not (
        passing := [
            (pod, grant)
            for pod, grant in assignments
            if pod.priority < top and state.teams.order.applies_in(state.pool_of(pod))
        ]
    ):
        return {}
    with unit.without_its_holds(state):
        table.refresh()
        rooms = {pod.uid: state.ledger.nodes[grant.node].room for pod, grant in passing}
        in_all = table.gpu_percent - table.gpu_percent_allocated
    by_reclaim = any(hold.is_reclaimed for hold in unit.holds(state))
    return {
        uid: Overtaking(RoughRoom(room.physical_percent_free, room.free("cpu"), in_all), by_reclaim)
        for uid, room in rooms.items()
    }


def room_needed_by(unit: SchedulingUnit, state: State) -> RoughRoom:
    demands = [pod.shape.demand for pod in unit.pods]
    gpus = sorted(each.gpu_percent or state.plugins.percent_in(each) for each in demands)[: max(1, unit.needed)]
    return RoughRoom(gpus[-1], max(dict(each.totals).get("cpu", 0) for each in demands), sum(gpus))
