"""Builds the messages that tell a user why a gang cannot start."""

from collections import Counter
from collections.abc import Sequence

from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.state import State
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.diagnosis import Diagnosis
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.unit import PendingGang, counted_members
from streams.allocation.filters.cause import Cause, Rejection, Unresolvable
from streams.allocation.gangs import causes
from streams.allocation.gangs.gang_placer import GangPlacer, most_in_one_domain
from streams.allocation.gangs.in_order import largest_first, place_in_order
from streams.model import Pod
from streams.model.decision import GANG_NOT_READY
from streams.model.gang import Startup
from streams.model.instants import format_time
from streams.model.wording import lowered, some_of

_MORE_MEMBERS = "Create or release the missing members, or lower the gang's minimum."


def prefilter_gang(gang: PendingGang, gangs: GangPlacer) -> Unresolvable | None:
    """Why the gang could not start even if the cluster were empty."""
    state, pods = gangs.pods.state, gangs.pods
    for name, need in gang.needs.items():
        subject = f"The gang {name}" + ("" if name == gang.name else f", which starts with {gang.name},")
        if found := _check_members(state, name, need, subject, has_pools=bool(pods.table.pool_label)):
            return found
    if found := _check_rivals(gang, gangs):
        return found
    if gang.rules and (why := pods.networks.missing_layer(gang.rules)):
        # A new node may bring the label that is missing, as when a node group is scaled up from zero.
        return causes.invalid_gang(gang.title, why)._replace(reason="")
    if pods.table.pool_label and len(pools := sorted(set(map(state.pool_of, gang.pods)))) > 1:
        return causes.invalid_gang(gang.title, f"it is in several pools: {some_of(pools)}")
    if any(gangs.member_sets(gang, None)):
        return None
    for pod in gang.pods:
        if found := pods.prefilter(pod):
            message = f"{gang.title} waits for its member {pod.full_name}: {lowered(found.message)}"
            return found._replace(message=message)
    # It has enough members and each could start, so only their number can be wrong.
    step, workers = pods.networks.constraint(gang.rules or ()).step, len(pods.state.gangs.workers_of(gang.pods))
    why = f"podCountMultiple needs a multiple of {step} members, and its {workers} cannot make one"
    advice = "Change the number of its members, or podCountMultiple."
    return Unresolvable(causes.GANG_MULTIPLE, f"{gang.title} cannot start, since {why}.", advice, GANG_NOT_READY)


def _check_members(state: State, name: str, need: int, subject: str, has_pools: bool) -> Unresolvable | None:
    gang = state.gangs[name]
    note = " All members must name the same pool." if has_pools else ""
    if not gang.members:
        message = f"{subject} has no members yet.{note}"
        return Unresolvable(causes.GANG_INCOMPLETE, message, _MORE_MEMBERS, GANG_NOT_READY)
    if gang.settings.error:
        return causes.invalid_gang(subject, gang.settings.error)
    waiting = [uid for mode, uids in gang.waiting.items() if mode.together for uid in uids]
    counted = counted_members(gang)
    has, needs, of_task = len(counted) + len(waiting), len(counted) + need, ""
    if lacking := gang.tasks_lack([*counted, *waiting]):
        needs = dict(gang.settings.task_minimums)[task := min(lacking)]
        has, of_task = needs - lacking[task], f" of the task {task}"
    if has >= needs:
        return None
    if (due := state.gangs.progress_of(name).size.settles_at) is not None and (startup := gang.settings.startup):
        note += f" Since {startup.value} may create some only once others run,"
        note += f" it goes on without them at {format_time(due)}."
    absent = len(gang.members) - len(gang.placed) - gang.count_waiting()
    aside = f" ({absent} more are gated, ending, backing off or for another scheduler)" if absent else ""
    message = f"{subject} has {has} of {needs} members{of_task}{aside}, and waits for the rest.{note}"
    return Unresolvable(causes.incomplete(has, needs), message, _MORE_MEMBERS, GANG_NOT_READY)


def _check_rivals(gang: PendingGang, gangs: GangPlacer) -> Unresolvable | None:
    """Two leaders that start ahead of their workers could each take the room that the other's workers need."""
    state, own = gangs.pods.state, gangs.pods.state.gangs[gang.name]
    if own.placed or own.declared.startup is not Startup.LEADER_FIRST or own.settings.minimum == own.declared.minimum:
        return None
    shape, owed = gang.pods[0].shape, {}
    for name, other in state.gangs.by_name.items():
        if (
            other.placed
            and other.declared.startup is Startup.LEADER_FIRST
            and not state.gangs.progress_of(name).started
        ):
            nodes = (each.node for uid in other.placed if (each := state.ledger.residents.get(uid)))
            if any(gangs.pods.shapes.matches(shape, node) for node in nodes):
                owed[name] = other.declared.minimum - len(other.placed)
    # The workers do not exist yet, so they are taken to be like this leader.
    if not owed or gangs.copies.at_most(shape).sum() >= own.declared.minimum + sum(owed.values()):
        return None
    message = f"{gang.title} waits for the workers of {some_of(sorted(owed))}, since there may not be room for all."
    return Unresolvable(causes.GANG_IN_TURN, message, "See why those workers have not started.")


def diagnose_gang(gang: PendingGang, gangs: GangPlacer) -> Diagnosis:
    """For a gang that has passed its prefilter, and for which the gang placer has just found no room."""
    pods, constraint, members = gangs.pods, gangs.constraint(gang), next(gangs.member_sets(gang, None))
    order, counts = largest_first(members), Counter(pod.shape for pod in members)
    step = constraint.step if constraint else 1
    in_multiples = f" in multiples (podCountMultiple) of {step}" if step > 1 else ""

    def diagnosis(lack: str, pod: Pod, cause: Cause, rejected: Sequence[Rejection] = ()) -> Diagnosis:
        """The nodes that would take `pod` by itself are counted under `cause`."""
        of_pod = pods.diagnose(pod, [*rejected, (cause, pods.table.everywhere())])
        return of_pod._replace(message=f"{gang.title} {lack}; {lowered(of_pod.message)}", member=pod.uid)

    if gangs.gave_up:
        return _gave_up(gang, order, pods, in_multiples)
    able = gangs.able(gang)
    if len(able) > len(members) and len({pod.shape for pod in able}) > 1:
        # What one choice of members lacks would not explain it, since there are others.
        lack = f"has no room for any {len(members)} of its {len(able)} members at once{in_multiples}"
        if constraint and constraint.ceiling:
            layer = constraint.network.layers[constraint.ceiling]
            return diagnosis(f"{lack} in one {layer}", order[0], causes.not_gathered(layer))
        return diagnosis(lack, order[0], causes.GANG_ROOM)
    for shape, pod in {pod.shape: pod for pod in reversed(order)}.items():
        if (most := most_in_one_domain(None, gangs.copies.at_most, shape)) < counts[shape]:
            lack = f"needs room for {counts[shape]} like {pod.full_name} at once, and there is room for at most {most}"
            return diagnosis(lack, pod, causes.GANG_ROOM)
    main, cause, region, where = order[0], causes.GANG_ROOM, None, ""
    if constraint:
        level = constraint.ceiling
        layer, domains = constraint.network.layers[level], constraint.levels[level]
        capacity, cause = constraint.capacity(gangs.copies.at_most(main.shape))[level], causes.not_gathered(layer)
        roomiest = domains.names[capacity.argmax()][-1] if level and capacity.any() else ""
        if capacity.max() < counts[main.shape]:
            lack = f"needs room for {counts[main.shape]}{in_multiples}" + (f" in one {layer}" if level else "")
            lack += f", and the roomiest, {roomiest}, takes at most {capacity.max()}" if roomiest else ""
            return diagnosis(lack, main, cause)
        if roomiest and not gang.joins:
            region, where = domains.of_slot == capacity.argmax(), f" in the {layer} {roomiest}"
    with Trial(pods.state.ledger) as trial:
        if (placed := len(place_in_order(order, pods.place, trial, region))) < len(order):
            result = pods.filter(stuck := order[placed])
            lack = f"has room{where} for {placed} of the {len(order)} that it needs, but then not for {stuck.full_name}"
            return diagnosis(lack, stuck, cause, result.rejected if result else ())
    return diagnosis(f"has room for its {len(order)} members, but found no way to seat them{in_multiples}", main, cause)


def _gave_up(gang: PendingGang, order: list[Pod], pods: PodPlacer, in_multiples: str) -> Diagnosis:
    message = f"{gang.title} may fit, but the search gave up before it found places for {len(order)} members"
    message += in_multiples
    with Trial(pods.state.ledger) as trial:
        if (placed := len(place_in_order(order, pods.place, trial))) < len(order):
            result = pods.filter(stuck := order[placed])
            why = some_of(list(pods.diagnose(stuck, result.rejected if result else []).rejections))
            message += f"; with the largest first it placed {placed}, but then not {stuck.full_name} ({why})"
    return Diagnosis(f"{message}.", {causes.GANG_SEARCH_GAVE_UP: pods.table.count()})


def diagnose_overdue(name: str, why: str, state: State, table: NodeTable) -> Diagnosis | None:
    """None unless the gang has been half bound for longer than its waiting time."""
    progress, gang = state.gangs.progress_of(name), state.gangs[name]
    if not progress.overdue or progress.half_bound_since is None or not (gang.placed or progress.started):
        return None
    bound = sorted(gang.members[uid].full_name for uid in gang.placed - gang.failing)
    has = f"{len(bound)} of {gang.settings.minimum} members" + (f" ({some_of(bound)})" if bound else "")
    message = f"The gang {name} has had only {has} since {format_time(progress.half_bound_since)}"
    return Diagnosis(f"{message}, which is past its waiting time: {lowered(why)}", {causes.GANG_OVERDUE: table.count()})
