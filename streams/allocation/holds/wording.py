"""The clauses about held room in a waiting pod's message. Held room looks free to a user, who would wonder."""

from collections.abc import Iterable, Sequence
from itertools import islice

from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.holds.hold import Hold, Purpose
from streams.model.wording import some_of

_MOST_NODES_TRIED = 8  # of those with enough idle GPUs, in search of a hold to mention


def blockers_of(holds: Sequence[Hold], state: State) -> list[str]:
    """The names of the pods that must still end before these holds are free, or else of the claims that they left."""
    pods = _names({uid for hold in holds for uid in hold.blockers if uid in state.pods}, state)
    claims = (state.ledger.residents[uid].pod for uid in state.releasing_on({hold.grant.node for hold in holds}))
    return pods or sorted(f"the claim {each.full_name}" for each in claims)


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
    names = {hold.grant.node for hold in state.holds} | {pod.node for pod in ledger.reservations.values()}
    asked, nodes = shape.demand.gpu_percent, (ledger.nodes[name] for name in sorted(names))
    roomy = (node for node in nodes if node.room.gpu_percent - node.gpu_percent_allocated() >= asked)
    for node in islice((node for node in roomy if shapes.matches(shape, node.name)), _MOST_NODES_TRIED):
        held = sorted(uid for uid, each in node.residents.items() if each.held and not (each.is_claim or uid in own))
        is_kept_off = held and (isinstance(unit, PendingGang) or not shapes.fits_in(node, shape))
        if is_kept_off and shapes.fits_in(node.without(held), shape):
            return ledger.residents[held[0]]
    return None


def _names(uids: Iterable[str], state: State) -> list[str]:
    return sorted(state.pods[uid].pod.full_name if uid in state.pods else uid for uid in uids)
