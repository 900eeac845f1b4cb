"""Words what keeps a gang from starting."""

from collections import Counter

from streams.allocation import causes
from streams.allocation.gangs.network import Gathering, ranked
from streams.allocation.gangs.planner import Planner, most_in_one_domain
from streams.allocation.gangs.roster import Gang
from streams.allocation.gangs.seating import largest_first, seat_in_turn
from streams.allocation.gangs.teams import teams_of
from streams.allocation.party import Party
from streams.allocation.refusal import Refusal, lowered, some_of
from streams.allocation.trial import Trial
from streams.model.instants import format_time
from streams.model.pod import Pod


def gang_objection(party: Party, gathering: Gathering | str | None, planner: Planner) -> tuple[str, str] | None:
    """The cause and the message, if no room would let it start."""
    if party.objection:
        cause, message = party.objection
        is_short = planner.fitter.table.pool_label and cause.startswith(causes.incomplete(0, None))
        return cause, message + (" All members must name the same pool." if is_short else "")
    if isinstance(gathering, str):
        return causes.INVALID_GANG, f"{party.title} cannot start, since {gathering}."
    if planner.fitter.table.pool_label and len(pools := sorted(set(map(planner.fitter.state.pool_of, party.pods)))) > 1:
        return causes.INVALID_GANG, f"{party.title} cannot start, since it is in several pools: {some_of(pools)}."
    if _team(party, gathering, planner):
        return None
    for pod in party.pods:
        if objection := planner.fitter.objection(pod):
            return objection[0], f"{party.title} waits for its member {pod.full_name}: {lowered(objection[1])}"
    assert gathering, "only a multiple can leave enough members without a team"
    waiting = len(ranked(party.pods))
    why = f"podCountMultiple needs a multiple of {gathering.step} members, and its {waiting} cannot make one"
    return causes.GANG_MULTIPLE, f"{party.title} cannot start, since {why}."


def no_room_for(party: Party, gathering: Gathering | None, planner: Planner) -> Refusal:
    """For a party that has no objection, and that the planner has just refused."""
    fitter, team = planner.fitter, _team(party, gathering, planner)
    everywhere = ~fitter.table.mask(())
    order, counts = largest_first(team), Counter(pod.shape for pod in team)
    for shape, pod in {pod.shape: pod for pod in reversed(order)}.items():
        if (most := most_in_one_domain(None, planner.seats.at_most, shape)) < counts[shape]:
            lack = f"needs room for {counts[shape]} like {pod.full_name} at once, and there is room for at most {most}"
            return _within(f"{party.title} {lack}", fitter.refusal(pod, [(causes.GANG_ROOM, everywhere)]))
    main, cause, region, where = order[0], causes.GANG_ROOM, None, ""
    if gathering:
        layer, domains = gathering.network.layers[gathering.ceiling], gathering.levels[gathering.ceiling]
        room, cause = gathering.room(planner.seats.at_most(main.shape))[gathering.ceiling], causes.ungathered(layer)
        roomiest = domains.names[room.argmax()][-1] if gathering.ceiling and room.any() else ""
        if room.max() < counts[main.shape]:
            lack = f"needs room for {counts[main.shape]}{_in_multiples(gathering)}"
            lack += f" in one {layer}" if gathering.ceiling else ""
            lack += f", and the roomiest, {roomiest}, takes at most {room.max()}" if roomiest else ""
            return _within(f"{party.title} {lack}", fitter.refusal(main, [(cause, everywhere)]))
        if roomiest and not party.placed:
            region, where = domains.of_slot == room.argmax(), f" in the {layer} {roomiest}"
    with Trial(fitter.state.ledger) as trial:
        if (seated := len(seat_in_turn(order, fitter.place, trial, region))) < len(order):
            limits = fitter.limits(stuck := order[seated])
            lack = f"has room{where} for {seated} of the {len(order)} that it needs, but then not for {stuck.full_name}"
            refused = [*(limits.refused if limits else ()), (cause, everywhere)]
            return _within(f"{party.title} {lack}", fitter.refusal(stuck, refused))
    lack = f"has room for its {len(order)} members, but found no way to seat them{_in_multiples(gathering)}"
    return _within(f"{party.title} {lack}", fitter.refusal(main, [(cause, everywhere)]))


def _in_multiples(gathering: Gathering | None) -> str:
    return f" in multiples (podCountMultiple) of {gathering.step}" if gathering and gathering.step > 1 else ""


def overdue(gang: Gang, since: int, nodes: int, why: str) -> Refusal:
    bound = sorted(gang.members[uid].full_name for uid in gang.placed - gang.failing)
    state = f"{len(bound)} of {gang.settings.minimum} members" + (f" ({some_of(bound)})" if bound else "")
    message = f"The gang {gang.name} has had only {state} since {format_time(since)}, which is past its waiting time"
    return Refusal(f"{message}: {lowered(why)}", {causes.GANG_OVERDUE: nodes})


def _team(party: Party, gathering: Gathering | None, planner: Planner) -> list[Pod]:
    """The members that it would start if room were no object."""
    able = [pod for pod in party.pods if not planner.fitter.objection(pod)]
    return next(teams_of(party, able, lambda _: len(able), gathering.step if gathering else 1, in_full=False), [])


def _within(lead: str, refusal: Refusal) -> Refusal:
    return refusal._replace(message=f"{lead}; {lowered(refusal.message)}")
