"""The clauses about held room in a waiting pod's message. Held room looks free to a user, who would wonder."""

from collections.abc import Iterable, Sequence

from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.holds.hold import Hold, Purpose
from streams.model.wording import some_of

_MOST_NODES_TRIED = 8  # of those with enough idle GPUs, in search of a hold to mention


def blockers_of(holds: Sequence[Hold], state: State) -> list[str]:
    """The names of the pods that must still end before these holds are free."""
    return _names((uid for hold in holds for uid in hold.blockers if uid in state.pods), state)


def nodes_of(holds: Sequence[Hold]) -> str:
    return some_of(sorted({hold.grant.node for hold in holds}))


def about_own_hold(unit: SchedulingUnit, state: State) -> str:
    if starving := [hold for hold in unit.holds(state) if hold.purpose is Purpose.STARVATION]:
        until = f", and is free after the end of {some_of(pods)}" if (pods := blockers_of(starving, state)) else ""
        return f"; room is held for it on {nodes_of(starving)}{until}"
    if not (history := state.hold_histories.get(unit.owner)) or not (history.lapses or history.returns):
        return ""
    lapsed = "; its hold has lapsed, since it left too many GPUs idle that other pods could use"
    if lasting := _names(filter(state.lasts, history.lapses[-1] if history.lapses else ()), state):
        return f"{lapsed} while it waited for the end of {some_of(lasting)}"
    return f"{lapsed}, and may return when the budget for holds has filled"


def room_held_against(unit: SchedulingUnit, state: State, shapes: ShapePlacer) -> Resident | None:
    """Room that is held for another pod, and that one of the unit's pods would fit in."""
    ledger, shape, own = state.ledger, unit.pods[0].shape, {hold.key for hold in unit.holds(state)}
    keys = {*(hold.key for hold in state.holds), *(pod.uid for pod in ledger.reservations.values())} - own
    by_node: dict[str, list[str]] = {}
    for key in sorted(keys & ledger.residents.keys()):
        by_node.setdefault(ledger.residents[key].node, []).append(key)
    tried = 0
    for name, held in by_node.items():
        node = ledger.nodes[name]
        if node.room.gpu_percent - node.gpu_percent_allocated() < shape.demand.gpu_percent:
            continue
        if not shapes.matches(shape, name):
            continue
        is_kept_off = isinstance(unit, PendingGang) or not shapes.fits_in(node, shape)
        if is_kept_off and shapes.fits_in(node.without(held), shape):
            return ledger.residents[held[0]]
        if (tried := tried + 1) >= _MOST_NODES_TRIED:
            break
    return None


def _names(uids: Iterable[str], state: State) -> list[str]:
    return sorted(state.pods[uid].pod.full_name if uid in state.pods else uid for uid in uids)
